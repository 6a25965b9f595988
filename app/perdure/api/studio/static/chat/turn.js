// One message and all that follows from it, built from its run's events. So a reload only has to replay them.
import { ApprovalCard } from "../inbox/card.js";
import { steadily } from "../inbox/steady.js";
import { get, getAll, path } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { inputText, oneLine } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { coalesced } from "../lib/timing.js";
import { action } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { Markdown } from "../ui/markdown.js";
import { fileView, inputView } from "../ui/media.js";
import { announce, notice } from "../ui/states.js";
import { ToolCard } from "./tool-card.js";

export class Turn {
  #work = h("div.work");
  #files = h("div.files");
  #ending = h("div", h("p.working", "Working"));
  #places = new Map();
  #replies = new Map();
  #changed = new Set();
  #tools = new Map();
  #cards = new Map();
  #unsure = new Set();
  #lastText = null;

  /** `chat` has the page's `signal`, `grew()`, `resume(turn)` and `seenFiles`. */
  constructor(run, chat) {
    this.run = run;
    this.chat = chat;
    this.#places.set(run.id, this.#work);
    this.lookUpApprovals = coalesced(0, chat.signal, () => this.#lookUpApprovals());
    const byline = h("p.byline", h("strong", run.agent), h("a", { href: path`#/runs/${run.id}` }, "View run"));
    this.element = h(
      "div.turn",
      h("div.mine", h("span.unseen", "You said: "), inputView(run.input)),
      byline,
      this.#work,
      this.#files,
      this.#ending,
    );
  }

  take(events) {
    for (const event of events) this.#take(event);
    for (const reply of this.#changed) reply.view.show(reply.text);
    this.#changed.clear();
    if (this.#unsure.size) this.lookUpApprovals();
  }

  /** Only a session's latest run can go on. */
  supersede() {
    this.#ending.querySelector("button")?.remove();
  }

  /** Redraws the time that approvals have left. */
  tick() {
    for (const { card } of this.#cards.values()) if (card?.isPending) steadily(() => card.update(card.approval));
  }

  async showFiles() {
    const { seenFiles } = this.chat;
    const shown = [...this.element.querySelectorAll("[data-file]")].map((element) => element.dataset.file);
    for (const file of await getAll(path`runs/${this.run.id}/files`)) {
      const identity = `${this.run.session_id}/${file.name}/${file.size}`; // a session's runs inherit its files
      if (!seenFiles.has(identity) && !shown.includes(file.path) && !file.name.startsWith("handoffs/"))
        this.#files.append(fileView(file.path));
      seenFiles.add(identity);
    }
    this.chat.grew();
  }

  #take(event) {
    const place = this.#places.get(event.run_id) ?? this.#work;
    const key = `${event.run_id}/${event.step}`;
    if (event.type === "model.started") this.#say(key, place, () => "");
    else if (event.type === "model.delta") this.#say(key, place, (text) => text + event.text);
    else if (event.type === "model.finished") this.#say(key, place, () => event.text ?? "");
    else if (event.type === "tool.started" && event.child_run_id) this.#handOff(event, place);
    else if (["tool.started", "tool.finished"].includes(event.type)) this.#useTool(key, event, place);
    else if (event.type.startsWith("approval.")) this.#ask(event.approval_id, place);
    else if (event.type.startsWith("run.") && event.run_id === this.run.id) this.#progress(event);
    if (event.type === "model.finished" && event.run_id === this.run.id) this.#lastText = event.text;
  }

  #say(key, place, change) {
    const reply = this.#replies.get(key) ?? { text: "", view: new Markdown(this.run.id) };
    this.#replies.set(key, reply);
    reply.text = change(reply.text);
    if (reply.text && !reply.view.element.parentNode) place.append(reply.view.element);
    this.#changed.add(reply);
  }

  #handOff(event, place) {
    if (this.#places.has(event.child_run_id)) return;
    const work = h("div.work");
    this.#places.set(event.child_run_id, work);
    this.#tools.set(`${event.run_id}/${event.step}`, null);
    const { agent = event.tool, prompt } = event.arguments; // a plugin's sub-agent has a tool of its own
    place.append(
      h(
        "section.handoff",
        h("p", icon("agent"), h("span", `${event.agent} hands off to `, h("strong", String(agent)))),
        prompt && h("p.hint", oneLine(inputText(prompt), 300)),
        work,
      ),
    );
  }

  #useTool(key, event, place) {
    if (this.#tools.get(key) === null && !event.is_error) return; // a hand-off, whose answer is there already
    if (!this.#tools.get(key)) place.append(this.#tools.set(key, new ToolCard(event)).get(key).element);
    this.#tools.get(key).take(event);
  }

  #ask(id, place) {
    if (!this.#cards.has(id)) this.#cards.set(id, { slot: place.appendChild(h("div")) });
    this.#unsure.add(id);
  }

  async #lookUpApprovals() {
    for (const id of [...this.#unsure]) {
      this.#unsure.delete(id);
      const approval = await get(path`approvals/${id}`).catch((error) => {
        this.#unsure.add(id);
        throw error;
      });
      const entry = this.#cards.get(id);
      steadily(() => {
        if (entry.card) return entry.card.update(approval);
        entry.card = new ApprovalCard(approval, { withConversation: false });
        entry.slot.append(entry.card.element);
        if (entry.card.isPending) announce(`${approval.agent} needs a decision.`);
        this.chat.grew();
      });
    }
  }

  #progress(event) {
    const offer = (tone, text, verb) =>
      put(
        this.#ending,
        notice(
          tone,
          h("span", text),
          action("button.small", {}, () => this.chat.resume(this), verb),
        ),
      );
    if (event.type === "run.completed") {
      put(this.#ending);
      if (event.output != null && event.output !== this.#lastText)
        this.#say("output", this.#work, () => asText(event.output));
      announce(`${event.agent} says: ${oneLine(event.output ?? "", 500)}`);
    } else if (event.type === "run.cancelled") offer("plain", "Stopped.", "Resume");
    else if (event.error?.code === "max_iterations")
      offer("warning", `${event.agent} has used all its turns, and has not finished.`, "Continue");
    else if (event.type === "run.failed") offer("danger", event.error.message, "Try again");
    else put(this.#ending, h("p.working", event.type === "run.waiting" ? "Waiting" : "Working"));

    if (!["run.cancelled", "run.failed"].includes(event.type)) return;
    announce(this.#ending.textContent);
    for (const card of this.#tools.values()) card?.stop();
  }
}
