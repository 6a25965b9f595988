"""Examples for the OpenAPI document, by schema name. A test checks each against its schema."""

from perdure.text import Json

_RUN_ID = "run_19b5c2f0a1d3e4f5a6b7c8d9e"
_OWNER = {"app_id": None, "user_id": "u1", "session_id": "ses_19b5c2f0a1d07c41be9a2d316"}
_VERSION = "5f0c1d7be2a94c6e8d3b7a1f9e24c058"
_AT = "2026-01-05T09:30:00Z"
_ARGUMENTS = {"order": "A-1", "amount": 40}
_PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}

_APPROVAL: Json = {
    "id": "apr_19b5c2f0a4e80b12c7d95f3a6",
    "run_id": _RUN_ID,
    "root_id": _RUN_ID,
    "step": 2,
    "agent": "support",
    "kind": "tool_call",
    "tool": "refund",
    "arguments": _ARGUMENTS,
    "parameters": _PARAMETERS,
    "status": "pending",
    "decisions": ["approve", "edit", "reject", "respond"],
    "gates": [{"roles": ["finance"], "quorum": 1}],
    "votes": [],
    "progress": [
        {"name": None, "stage": 1, "status": "open", "quorum": 1, "approved_by": [], "escalates_at": None}
        | {"roles": ["finance"], "users": []}
    ],
    "can_vote": {"anyone": False, "roles": ["finance"], "users": [], "excluded": []},
    "my_say": {
        "decisions": [],
        "has_voted": False,
        "why_not": "Only someone with the role finance can decide this now.",
    },
    "prompt": {
        "label": "Needs approval",
        "title": "Refund",
        "warning": None,
        "choices": [
            {"decision": "approve", "label": "Approve", "help": "The call runs with these arguments."}
            | {"is_suggested": True, "needs_confirming": False}
        ],
    },
    "outcome": {"code": "pending", "label": "Needs approval", "tone": "warning", "text": "It needs 1 vote."},
    "story": [
        {"type": "requested", "at": _AT, "actor": None, "text": "support asked to call refund."}
        | {"quote": None, "voided": False}
    ],
    "reassignments": [],
    "comments": [],
    "requested_by": "backend",
    **_OWNER,
    "created_at": _AT,
    **dict.fromkeys(["proposed_arguments", "summary", "reason", "decision", "message"]),
    **dict.fromkeys(["expires_at", "escalated_at", "settled_at"]),
}

EXAMPLES: dict[str, Json] = {
    "Approval": _APPROVAL,
    "Run": {
        "id": _RUN_ID,
        "agent": "support",
        "status": "waiting",
        "input": "Refund order A-1",
        "approvals": [_APPROVAL],
        "waiting_for": [
            {
                "kind": "approval",
                "run_id": _RUN_ID,
                "approval_id": _APPROVAL["id"],
                "signal": None,
                "service": None,
                "until": None,
            }
        ],
        "usage": {"input_tokens": 212, "output_tokens": 19, "cost_usd": 0.00072, "unpriced_calls": 0},
        **_OWNER,
        "metadata": {},
        "root_id": _RUN_ID,
        "version": _VERSION,
        "started_by": "backend",
        "created_at": _AT,
        "started_at": _AT,
        **dict.fromkeys(["output", "parsed", "error", "parent_id", "start_at", "finished_at"]),
        **dict.fromkeys(["rollback_of", "rolled_back_by", "forked_from", "variant"]),
    },
    "Step": {
        "seq": 2,
        "kind": "tool",
        "name": "refund",
        "status": "finished",
        "turn": 1,
        "arguments": _ARGUMENTS,
        "result": "Refunded 40 for A-1",
        "is_error": False,
        "outcome": {"code": "finished", "label": "Finished", "tone": "success", "text": ""},
        "approval_id": _APPROVAL["id"],
        "started_at": _AT,
        "finished_at": _AT,
        **dict.fromkeys(["message", "usage", "error", "waiting_for", "child_run_id", "child_usage"]),
    },
    "Agent": {
        "name": "support",
        "description": "Handles refunds.",
        "kind": "model",
        "model": "openai/gpt-4o",
        "version": _VERSION,
        "tools": [{"name": "refund", "description": "Pay money back.", "parameters": _PARAMETERS, "effect": "write"}],
        "approvals": {"refund": {"roles": ["finance"], "quorum": 1}},
        "agents": [],
        "accepted_inputs": ["text"],
        "output_format": "text",
    },
    "Me": {
        "tenant": "acme",
        "name": "backend",
        "roles": ["runner"],
        "rights": ["read", "run"],
        "credential": "key",
        "key_id": "key_19b5c2f0a1d3e4f5a6b7c8d9e",
        **dict.fromkeys(["user_id", "expires_at", "csrf"]),
    },
    "Upload": {"path": "uploads/9c1e5b7a3d2f48e6b0a4c8d17f35e920/receipt.png", "filename": "receipt.png"},
    "RunFile": {
        "name": "report.md",
        "path": f"runs/{_RUN_ID}/report.md",
        "size": 1840,
        "media_type": "text/markdown",
        "written_at": _AT,
    },
}
