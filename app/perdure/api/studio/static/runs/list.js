// Runs, newest first. The filters are in the address, so that a view can be shared or come back to.
import { getAll, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cost, count, duration, inputText, oneLine, sentence, tokens } from "../lib/format.js";
import { action, badge, field, heading, select } from "../ui/controls.js";
import { filters, pagedList } from "../ui/paged.js";
import { empty } from "../ui/states.js";
import { when } from "../ui/values.js";

const STATUSES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const COLUMNS = ["Status", "Request", "Started", "Took", "Tokens", "Cost"];

export async function listView({ query }) {
  const agents = new Set([...(await getAll("agents")).map((agent) => agent.name), ...query.getAll("agent")]);
  const list = pagedList("runs", {
    row,
    none,
    header: h(
      "div.run-row.columns",
      { "aria-hidden": "true" },
      COLUMNS.map((name) => h("span", name)),
    ),
  });
  const changed = (values) => {
    history.replaceState(null, "", `#/runs?${new URLSearchParams(values)}`);
    list.load(values);
  };
  const chosen = filters(
    changed,
    field(
      "Status",
      select([["", "Any"], ...STATUSES.map((status) => [status, sentence(status)])], query.get("status"), {
        name: "status",
      }),
    ),
    field(
      "Agent",
      select([["", "Any"], ...[...agents].map((name) => [name, name])], query.get("agent"), { name: "agent" }),
    ),
    field("User", h("input", { name: "user_id", type: "search", value: query.get("user_id") })),
    field("Session", h("input", { name: "session_id", type: "search", value: query.get("session_id") })),
  );
  const refresh = () => list.load(chosen.values());
  refresh();
  return h("div.page", heading("Runs", action("button", {}, refresh, "Refresh")), chosen.element, list.element);
}

function none(query) {
  if (Object.keys(query).length)
    return empty("search", "No runs match", "A user or a session must be written in full.");
  return empty("runs", "No runs yet", "Start one in Chat, or with ", h("code", "POST /v1/runs"), ".");
}

function row(run) {
  const took = run.finished_at ? duration(Date.parse(run.finished_at) - Date.parse(run.created_at)) : "–";
  return h(
    "li",
    h(
      "a.run-row",
      { href: path`#/runs/${run.id}` },
      h("span", run.approvals.length ? badge("pending", "Needs approval") : badge(run.status)),
      h(
        "span.request",
        h("span.clip", oneLine(inputText(run.input)) || "Attachments"),
        h("span.clip.hint", [run.agent, run.user_id, run.error?.code].filter(Boolean).join(" · ")),
      ),
      h("span.muted", when(run.created_at)),
      h("span.muted", took),
      h("span.muted", count(tokens(run.usage)), h("span.unseen", " tokens")),
      h("span.muted", cost(run.usage)),
    ),
  );
}
