// Chat: the agents, the conversation and the events, side by side or, on a narrow screen, one at a time.
import { get, getAll } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { field, select, toggle } from "../ui/controls.js";
import { Conversation } from "./conversation.js";
import { AgentGraph } from "./graph.js";
import { EventLog } from "./log.js";
import { tellSessions } from "./presence.js";
import { newConversation, save, saved } from "./saved.js";
import { StepTracker } from "./tracker.js";

const PANES = { talk: "Conversation", agents: "Agents", log: "Events" };

export async function show({ signal }) {
  const [pipeline, agents] = await Promise.all([get("pipeline"), getAll("agents")]);
  save({ ...newConversation(), stateful: pipeline.stateful, improve: pipeline.improvement_enabled, ...saved() });
  const agentNamed = (name) => agents.find((agent) => agent.name === name);
  const chosen = () => agentNamed(saved().agent) ?? agentNamed(pipeline.default_agent) ?? agents[0];
  const panes = h("div.panes", { "data-showing": "talk" });
  let current = new AbortController();

  function open() {
    current.abort();
    current = new AbortController();
    const panels = {
      graph: new AgentGraph(chosen().name, pipeline.agents, agents),
      tracker: new StepTracker(),
      log: new EventLog(),
    };
    const conversation = new Conversation(chosen(), pipeline, panels, AbortSignal.any([signal, current.signal]));
    put(
      panes,
      h(
        "section.agents",
        { "aria-label": "Agents and settings" },
        h("h2", "Agents"),
        panels.graph.element,
        panels.tracker.element,
        settings(),
      ),
      h("section.talk", conversation.thread, conversation.composer.element),
      panels.log.element,
    );
  }

  function startAfresh(changes) {
    tellSessions("end");
    save({ ...newConversation(), ...changes });
    open();
  }

  open();
  const picker = select(
    agents.map(({ name }) => [name, name]),
    chosen().name,
    { onchange: () => startAfresh({ agent: picker.value }) },
  );
  const head = h(
    "header",
    h("h1", "Chat"),
    field("Agent", picker),
    h("button", { onclick: () => startAfresh() }, "New chat"),
  );
  return h("div.chat", head, paneButtons(panes), panes);
}

function settings() {
  const setting = (name, label, help) => [
    toggle(label, saved()[name], (isOn) => save({ [name]: isOn })),
    h("p.hint", help),
  ];
  return h(
    "div.settings",
    h("h2", "Session"),
    setting("stateful", "Stateful", "The agent sees earlier messages."),
    setting("improve", "Improvement", "When the chat ends, your corrections become signals to review."),
  );
}

function paneButtons(panes) {
  const buttons = Object.entries(PANES).map(([name, label]) => {
    const onclick = (event) => {
      panes.dataset.showing = name;
      for (const button of buttons) button.ariaPressed = String(button === event.currentTarget);
    };
    return h("button", { "aria-pressed": String(name === "talk"), onclick }, label);
  });
  return h("div.tabs.pane-buttons", { role: "group", "aria-label": "Pane" }, buttons);
}
