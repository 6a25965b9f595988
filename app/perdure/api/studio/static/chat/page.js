// Chat: the agents, the conversation and the events, side by side or, on a narrow screen, one at a time.
import { get, getAll } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { own } from "../lib/json.js";
import { field, select, toggle } from "../ui/controls.js";
import { empty, notice } from "../ui/states.js";
import { Conversation } from "./conversation.js";
import { AgentGraph } from "./graph.js";
import { EventLog } from "./log.js";
import { pastChats } from "./past.js";
import { tellSession } from "./presence.js";
import { chatQuery, newChat, save, saved } from "./saved.js";
import { StepTracker } from "./tracker.js";

const PANES = { talk: "Conversation", agents: "Agents", log: "Events" };

/** @param {Place} place */
export async function show(place) {
  if (place.part === "past") return pastChats(place);
  const [pipeline, agents] = await Promise.all([get("pipeline"), getAll("agents")]);
  if (!agents.length)
    return empty("chat", "There is no agent to talk to", "None that your key may start is configured.");
  save({ stateful: pipeline.stateful, improve: pipeline.improvement_enabled, ...saved() });
  const agentNamed = (name) => agents.find((agent) => agent.name === name);
  const usual = agentNamed(pipeline.default_agent) ?? agents[0];
  const latestWith = (name) => own(saved().byAgent, name) ?? newChat(name);
  const panes = h("div.panes", { "data-showing": "talk" });
  const picker = select(
    agents.map(({ name }) => [name, name]),
    null,
    { onchange: () => goTo(latestWith(picker.value)) },
  );
  let current = new AbortController();
  let composer;

  function clearDraft(input) {
    if (!place.signal.aborted) composer.clear(input);
    return !place.signal.aborted;
  }

  /** @param {import("./saved.js").Chat} wanted */
  function open(wanted) {
    current.abort();
    current = new AbortController();
    const agent = agentNamed(wanted.agent) ?? usual;
    const chat = { ...wanted, agent: agent.name };
    save({ open: chat, byAgent: { ...saved().byAgent, [agent.name]: chat } });
    picker.value = agent.name;
    const panels = {
      graph: new AgentGraph(agent.name, pipeline.agents, agents),
      tracker: new StepTracker(),
      log: new EventLog(),
    };
    const conversation = new Conversation(
      chat,
      agent,
      pipeline,
      panels,
      AbortSignal.any([place.signal, current.signal]),
      clearDraft,
    );
    composer = conversation.composer;
    const isGone = wanted.agent !== agent.name;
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
      h(
        "section.talk",
        conversation.thread,
        isGone &&
          notice("warning", `${wanted.agent} can't be started from here, so a new message goes to ${agent.name}.`),
        conversation.composer.element,
      ),
      panels.log.element,
    );
  }

  /** The page stays, so that the picker keeps the focus. The chat that was open is one step back in the history. */
  function goTo(chat) {
    place.setQuery({ app: null, ...chatQuery(saved().open) });
    history.pushState(history.state, "", location.hash);
    place.setQuery({ app: null, ...chatQuery(chat) });
    open(chat);
  }

  function startAfresh() {
    if (saved().spokenIn?.session_id === saved().open.session_id) {
      tellSession("end");
      save({ spokenIn: null });
    }
    goTo(newChat(picker.value));
  }

  const [session_id, agent, app_id] = ["session", "agent", "app"].map((name) => place.query.get(name));
  if (session_id) open({ session_id, agent: agent ?? usual.name, app_id });
  else open(agent ? latestWith(agent) : (saved().open ?? newChat(usual.name)));
  const head = h(
    "header",
    h("h1", "Chat"),
    field("Agent", picker),
    h("a.button", { href: "#/chat/past" }, "Past chats"),
    h("button", { onclick: startAfresh }, "New chat"),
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
