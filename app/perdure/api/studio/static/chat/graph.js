// The chosen agent and those that it can call, each with its skills and what it is doing now.
import { h, put } from "../lib/dom.js";
import { own } from "../lib/json.js";
import { badge } from "../ui/controls.js";

const STATES = {
  "run.queued": ["queued", "Queued"],
  "run.started": ["running", "Working"],
  "model.started": ["running", "Thinking"],
  "model.finished": ["running", "Working"],
  "model.retrying": ["waiting", "Retrying"],
  "tool.started": ["running", "Working"],
  "run.completed": ["completed", "Done"],
  "run.failed": ["failed", "Failed"],
  "run.cancelled": ["cancelled", "Stopped"],
};

export class AgentGraph {
  #nodes = new Map();

  /**
   * @param {Api["Pipeline"]["agents"]} agents
   * @param {Api["Agent"][]} described
   */
  constructor(root, agents, described) {
    this.agents = agents;
    this.described = described;
    this.element = h("ul.graph", { "aria-label": "Agents" }, this.#node(root));
  }

  rest() {
    for (const status of this.#nodes.values()) put(status, badge("idle"));
  }

  /** @param {Api["RunEvent"]} event */
  take(event) {
    const state =
      event.type === "run.waiting"
        ? event.for.includes("approval")
          ? ["pending", "Needs a decision"]
          : ["waiting", "Waiting"]
        : STATES[event.type];
    if (!state) return;
    // A plugin's private sub-agent is known only once it runs.
    if (!this.#nodes.has(event.agent)) this.element.querySelector("ul").append(this.#node(event.agent));
    put(this.#nodes.get(event.agent), badge(state[0], state[1]));
  }

  #node(name) {
    if (this.#nodes.has(name)) return h("li", h("div.node.hint", `${name}, as above`));
    /** @type {Partial<Api["PipelineAgent"]>} */
    const agent = own(this.agents, name) ?? { skills: [], mcps: [], sub_agents: [] };
    const tools =
      this.described.find((each) => each.name === name)?.tools.filter((tool) => tool.name !== "call_agent") ?? [];
    const skills = new Set(agent.skills.map((id) => id.split(".").at(-1))); // by name, without the plugin
    const status = h("span", badge("idle"));
    this.#nodes.set(name, status);
    return h(
      "li",
      h(
        "div.node",
        { "data-agent": name },
        h("header", h("strong.clip", name), status),
        agent.model && h("p.hint.clip", agent.model),
        h(
          "p.tags",
          [...skills].map((skill) => h("span.tag.skill", h("span.unseen", "Skill "), skill)),
          tools.slice(0, 6).map((tool) => h("span.tag", tool.name)),
          tools.length > 6 && h("span.tag", `+${tools.length - 6}`),
        ),
      ),
      h(
        "ul",
        agent.sub_agents.map((each) => this.#node(each)),
      ),
    );
  }
}
