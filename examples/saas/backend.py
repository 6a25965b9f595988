"""A small SaaS backend in front of Perdure: it signs up customers, runs the agent for their users, hears of
approvals by webhook, and decides them on a user's behalf. From the repository's root:

export PERDURE_OPERATOR_KEY=$(openssl rand -hex 16) PERDURE_SECRET_KEY=$(openssl rand -hex 16)
PERDURE_WEBHOOK_NETWORKS=127.0.0.1/32 perdure serve --config examples/demo/perdure.yaml &
python examples/saas/backend.py &

curl -X POST localhost:9000/acme
curl localhost:9000/acme/users/ann/requests -d 'Refund 40 on order A-1'
curl localhost:9000/acme/inbox
curl -X POST localhost:9000/acme/users/bob/approvals/APPROVAL_ID

A real backend signs its users in, takes their names and roles from its own records, and keeps `customers` in its
database. This one believes the URL.
"""

import os
from dataclasses import dataclass, field

import httpx
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from standardwebhooks import Webhook
from standardwebhooks.webhooks import WebhookVerificationError

PORT = int(os.environ.get("PORT", "9000"))
perdure = httpx.AsyncClient(base_url=os.environ.get("PERDURE_URL", "http://127.0.0.1:8000"), trust_env=False)
app = FastAPI()


@dataclass
class Customer:
    key: str
    webhook_secret: str
    inbox: dict = field(default_factory=dict)
    settled: set = field(default_factory=set)


customers = {}


async def post(path, key, body, **headers):
    response = await perdure.post(f"/v1{path}", json=body, headers={"Authorization": f"Bearer {key}", **headers})
    if response.is_error:
        raise HTTPException(response.status_code, response.json()["error"]["message"])
    return response.json()


def customer_named(name):
    if name not in customers:
        raise HTTPException(404, "No such customer")
    return customers[name]


@app.post("/{name}")
async def sign_up(name: str):
    operator = os.environ["PERDURE_OPERATOR_KEY"]
    await post("/operator/tenants", operator, {"name": name, "ceilings": {"max_running": 5}})
    # `delegate` lets the backend say which of its users decided.
    made = await post(f"/operator/tenants/{name}/keys", operator, {"name": "backend", "roles": ["admin", "delegate"]})
    hook = await post(
        "/webhooks", made["key"], {"url": f"http://127.0.0.1:{PORT}/{name}/hook", "events": ["approval.*"]}
    )
    customers[name] = Customer(made["key"], hook["secret"])
    return {"customer": name}


@app.post("/{name}/users/{user}/requests")
async def ask_the_agent(name: str, user: str, request: Request):
    body = {"agent": "support", "input": (await request.body()).decode(), "user_id": user}
    return {"run": (await post("/runs", customer_named(name).key, body))["id"]}


@app.post("/{name}/hook")
async def hear(name: str, request: Request):
    customer = customer_named(name)
    try:
        event = Webhook(customer.webhook_secret).verify(await request.body(), dict(request.headers))
    except WebhookVerificationError:
        raise HTTPException(401, "The signature is wrong") from None
    # Events may come twice, or out of order.
    approval = event["data"]
    if approval["status"] == "pending":
        customer.inbox[approval["approval_id"]] = {key: approval[key] for key in ("user_id", "tool", "arguments")}
    else:
        customer.settled.add(approval["approval_id"])


@app.get("/{name}/inbox")
async def inbox(name: str):
    customer = customer_named(name)
    return {approval_id: call for approval_id, call in customer.inbox.items() if approval_id not in customer.settled}


@app.post("/{name}/users/{user}/approvals/{approval_id}")
async def approve(name: str, user: str, approval_id: str):
    if not (shown := (await inbox(name)).get(approval_id)):
        raise HTTPException(404, "Nothing like that is waiting")
    decision = {"decision": "approve", "arguments": shown["arguments"], "on_behalf_of": {"user_id": user}}
    approval = await post(f"/approvals/{approval_id}/decision", customer_named(name).key, decision)
    return {"status": approval["status"], "by": [(vote["principal"], vote["via"]) for vote in approval["votes"]]}


if __name__ == "__main__":
    uvicorn.run(app, port=PORT, log_level="warning")
