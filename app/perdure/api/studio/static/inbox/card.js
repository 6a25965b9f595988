// One approval. Its arguments change only when the person asks, and a vote carries those that are on the screen.
import { get, path, post } from "../lib/api.js";
import { h, put, uniqueId } from "../lib/dom.js";
import { ago, duration, oneLine, plural } from "../lib/format.js";
import { may, me } from "../lib/identity.js";
import { asText, same } from "../lib/json.js";
import { changed } from "../lib/live.js";
import { action } from "../ui/controls.js";
import { outcomeBadge } from "../ui/outcome.js";
import { announce, notice } from "../ui/states.js";
import { steadily } from "../ui/steady.js";
import { changesView, exactText, valueView } from "../ui/values.js";
import { conversation } from "./conversation.js";
import { commentForm, decisionForm, reassignForm } from "./forms.js";
import { argumentsLastSeen, noteLooked } from "./looked.js";
import { stagesView, storyView } from "./progress.js";

const RETRY_MS = 5000;
/** @type {Api["OutcomeText"]} */
const VANISHED = {
  code: "deleted",
  label: "No longer here",
  tone: "neutral",
  text: "You can no longer see this request.",
};

export class ApprovalCard {
  #title = h("h2", { id: uniqueId() });
  #status = h("span");
  #left = h("span.left");
  #asked = h("span");
  #arguments = h("div.arguments");
  #stages = h("div");
  #latest = h("span.clip.muted");
  #story = h("div.disclosed");
  #votes = h("p.votes");
  #bar = h("div.buttons", { "data-decides": true, role: "group", "aria-label": "Decision", tabindex: -1 });
  #formHolder = h("div");
  #comment = h("button.small", { onclick: () => this.#openComment() }, "Comment");
  #reassign = action("button.small", {}, () => this.#openReassign(), "Reassign");
  /** @type {import("./forms.js").CardForm | null} */
  #form = null;
  #barState = null;
  #drawnStory = null;
  #wasInView = false;
  /** @type {Api["Approval"]} The version whose arguments are on the screen. */
  #shown;

  /** @param {Api["Approval"]} approval */
  constructor(approval, { withConversation = true } = {}) {
    const { warning, choices } = approval.prompt;
    // A user's token reaches the approvals that name its user, but only that user's runs.
    const seesRun = !me.user_id || me.user_id === approval.user_id;
    const verb = approval.kind === "unknown_outcome" ? " may have called " : " asks to call ";
    this.approval = approval;
    this.element = h(
      "article.card.approval",
      { "aria-labelledby": this.#title.id, "data-id": approval.id },
      h("header", this.#status, this.#left, seesRun && h("a", { href: path`#/runs/${approval.root_id}` }, "View run")),
      this.#title,
      h(
        "p.asked",
        h("strong", approval.agent),
        approval.kind === "input" ? " asks" : [verb, h("code", approval.tool)],
        " · ",
        this.#asked,
      ),
      warning && notice("warning", warning),
      approval.reason && h("p.hint", approval.reason),
      this.#arguments,
      this.#stages,
      withConversation && seesRun && conversation(approval),
      h(
        "details.conversation.activity",
        { open: approval.comments.length > 0 },
        h("summary", h("span", "Activity"), this.#latest),
        this.#story,
      ),
      choices.some((choice) => choice.needs_confirming) && consequences(choices),
      this.#votes,
      this.#formHolder,
      h("footer", this.#bar, h("div.asides", this.#reassign, (may("decide") || may("run")) && this.#comment)),
    );
    this.#review(argumentsLastSeen(approval));
    this.#whenInView(() => {
      this.#wasInView = true;
      if (this.isPending) noteLooked(this.#shown);
    });
  }

  get isPending() {
    return this.approval.status === "pending";
  }

  /**
   * Call it inside `steadily`.
   * @param {Api["Approval"]} approval
   */
  update(approval) {
    const isOlder = approval.story.length < this.approval.story.length;
    if (isOlder || (!this.isPending && approval.status === "pending")) this.#checkOlder();
    else this.#take(approval);
  }

  /** An older version is usually a slow answer. It is the truth if the database has gone back in time. */
  async #checkOlder() {
    const held = this.approval;
    try {
      const approval = await get("approvals/{approval_id}", { approval_id: held.id });
      if (this.approval === held) steadily(() => this.#take(approval));
    } catch (error) {
      if (error.isPassing && this.element.isConnected) setTimeout(() => this.#checkOlder(), RETRY_MS);
    }
  }

  /** @param {Api["Approval"]} approval */
  #take(approval) {
    if (this.isPending && approval.status !== "pending") announce(`${approval.prompt.title}. ${approval.outcome.text}`);
    this.approval = approval;
    // What was approved in the end must not be shown as something else.
    if (this.isPending || this.#isCurrent) this.#draw();
    else this.#review(this.#shown.arguments);
  }

  async refresh() {
    try {
      const approval = await get("approvals/{approval_id}", { approval_id: this.approval.id });
      steadily(() => this.update(approval));
    } catch (error) {
      if (error.status !== 404) throw error;
      steadily(() => this.vanish());
    }
  }

  /** Its run has been erased, or the person no longer stands in for anyone who is asked. */
  vanish() {
    this.update({ ...this.approval, status: "cancelled", outcome: VANISHED });
  }

  showTimes() {
    const { user_id, requested_by, created_at } = this.approval;
    const forWhom = user_id && user_id !== requested_by ? ` for ${user_id}` : "";
    this.#left.textContent = timeLeft(this.approval);
    put(this.#asked, exactText(`started by ${requested_by}${forWhom}, ${ago(created_at)}`));
  }

  get #isCurrent() {
    return same(this.approval.arguments, this.#shown.arguments);
  }

  #whenInView(work) {
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      work();
    });
    observer.observe(this.element);
  }

  /** Shows the current arguments. `lastSeen` are those that the person saw before, if any. */
  #review(lastSeen) {
    const { arguments: given, proposed_arguments: proposed, kind, prompt } = this.approval;
    const isNews = Boolean(lastSeen) && !same(lastSeen, given);
    this.#shown = this.approval;
    if (this.#wasInView) noteLooked(this.approval);
    put(this.#title, exactText(prompt.title));
    this.#arguments.hidden = kind === "input" && given.value === prompt.title;
    if (proposed) {
      const caption = isNews ? "Changed since you last looked" : "Edited since the agent asked";
      put(this.#arguments, h("p.caption", caption), changesView(isNews ? lastSeen : proposed, given));
    } else if (kind === "input") put(this.#arguments, valueView(given.value));
    else put(this.#arguments, Object.keys(given).length ? valueView(given) : h("p.hint", "It takes no arguments."));
    this.#form?.takeIn?.(this.approval);
    this.#draw();
  }

  #draw() {
    const { approval } = this;
    this.element.dataset.status = approval.status;
    put(this.#status, outcomeBadge(approval.outcome));
    put(this.#stages, stagesView(approval));
    put(
      this.#votes,
      exactText(this.isPending ? approval.outcome.text : `Ended ${ago(approval.settled_at ?? Date())}.`),
    );
    this.showTimes();
    this.#drawStory();

    const say = this.isPending && this.#isCurrent ? offer(approval) : null;
    const isOpen = say?.offered.length > 0;
    // What was being typed stays, but can't be sent.
    const isSendable = isOpen || !this.#form?.needsSay;
    this.#formHolder.querySelector("button:not([type=button])")?.toggleAttribute("disabled", !isSendable);
    this.#bar.hidden = Boolean(this.#form) && isSendable && this.isPending && this.#isCurrent;
    this.#comment.hidden = Boolean(this.#form);
    this.#reassign.hidden = Boolean(this.#form) || !say?.offered.some((choice) => choice.decision !== "reject");
    const state = say ?? (this.isPending ? "edited" : approval.outcome);
    if (same(state, this.#barState)) return;
    this.#barState = state;
    const hadFocus = this.#bar.contains(document.activeElement);
    put(this.#bar, say ? this.#buttons(say) : this.isPending ? this.#editedNotice() : ending(approval));
    if (hadFocus) this.#bar.focus({ preventScroll: true });
  }

  /** Closed, it is one line high whatever happens, so that a vote or a comment moves no button. */
  #drawStory() {
    const { story, comments } = this.approval;
    if (same(story, this.#drawnStory)) return;
    this.#drawnStory = story;
    const last = comments.findLast((comment) => comment.text);
    const latest = last
      ? `${plural(comments.length, "comment")} · ${last.principal}: “${last.text}”`
      : story.at(-1).text;
    put(this.#latest, exactText(oneLine(latest)));
    put(this.#story, storyView(story));
  }

  #editedNotice() {
    const review = () => {
      steadily(() => this.#review(this.#shown.arguments));
      this.#focusForm();
    };
    // The button stands clear of where Approve was.
    return [h("p.outcome", "Someone has changed the arguments."), h("button", { onclick: review }, "Show the change")];
  }

  /** @param {ReturnType<typeof offer>} say */
  #buttons({ offered, why }) {
    const buttons = offered.map((choice) => {
      const isOneTap = choice.decision === "approve" && !choice.needs_confirming;
      const send = (body) => this.#decide({ decision: choice.decision, ...body });
      const open = () => this.#open(decisionForm(choice, this.#shown, this.#closing(send), () => this.#close()));
      return action(
        choice.is_suggested ? "button.primary" : "button",
        {},
        isOneTap ? () => send({}) : open,
        choice.label,
      );
    });
    // After a vote, the button that withdraws it must not be where Approve was.
    return [why && h("p.outcome.muted", why), buttons];
  }

  #openComment() {
    const send = async (body) => {
      const approval = await post("approvals/{approval_id}/comments", body, this.#params);
      this.element.querySelector(".activity").setAttribute("open", "");
      this.#accept(approval);
    };
    this.#open(commentForm(this.#closing(send), () => this.#close()));
  }

  async #openReassign() {
    const send = async (body) => this.#accept(await post("approvals/{approval_id}/reassign", body, this.#params));
    this.#open(await reassignForm(this.#closing(send), () => this.#close()));
  }

  get #params() {
    return { params: { approval_id: this.approval.id } };
  }

  #closing(send) {
    return async (body) => {
      await send(body);
      steadily(() => this.#close());
    };
  }

  /** @param {import("./forms.js").CardForm} form */
  #open(form) {
    this.#form = form;
    steadily(() => {
      put(this.#formHolder, form.element);
      this.#draw();
    });
    this.#focusForm();
  }

  #focusForm() {
    this.#formHolder.querySelector("input, textarea, select, [type=button]")?.focus();
  }

  #close() {
    this.#form = null;
    put(this.#formHolder);
    this.#draw();
    this.#bar.focus({ preventScroll: true });
  }

  /** @param {Api["Approval"]} approval */
  #accept(approval) {
    steadily(() => this.update(approval));
    changed("approvals");
  }

  /** @param {Api["DecisionRequest"]} body */
  async #decide(body) {
    // A rejection runs nothing, and must work in a browser that can't send a large number back exactly.
    const view = body.decision === "reject" ? {} : { seen: this.#shown.arguments };
    const hadVoted = this.approval.my_say.has_voted;
    try {
      const approval = await post("approvals/{approval_id}/decision", { ...view, ...body }, this.#params);
      this.#form = null;
      this.element.classList.add("answered");
      this.#accept(approval);
      if (body.decision === "edit" && this.approval.votes.length === approval.votes.length)
        steadily(() => this.#review(null));
      if (this.isPending)
        announce(`Your vote is ${approval.my_say.has_voted ? "in" : "withdrawn"}. ${approval.outcome.text}`);
    } catch (error) {
      if (error.status !== 409) throw error;
      await this.refresh();
      // They have answered by a link or in another tab, or the reply to their first try was lost.
      if (!hadVoted && this.approval.my_say.has_voted)
        throw new Error(`Your earlier answer is the one that counts. ${this.approval.outcome.text}`);
      const why = this.isPending ? `${error.message}.` : this.approval.outcome.text;
      throw new Error(`Your decision was not recorded. ${why}`);
    }
  }
}

/**
 * The choices that the server would take from this person, and why any are missing.
 * @param {Api["Approval"]} approval
 */
function offer({ prompt, my_say }) {
  const choices = prompt.choices.filter((choice) => my_say.decisions.includes(choice.decision));
  return { offered: my_say.has_voted ? choices.map(asWithdrawal) : choices, why: my_say.why_not };
}

/** @param {Api["Choice"]} choice */
const asWithdrawal = (choice) => ({
  ...choice,
  label: "Withdraw my vote",
  help: `If you could still decide this, that also counts as “${choice.label}”. ${choice.help}`,
});

/** @param {Api["Choice"][]} choices */
const consequences = (choices) =>
  h(
    "div.consequences",
    choices.map(({ label, help }) => h("p.hint", h("strong", `${label}: `), help)),
  );

/** @param {Api["Approval"]} approval */
const ending = ({ outcome, message }) =>
  h("p.outcome", exactText(outcome.text), message != null && h("span.muted", " “", exactText(asText(message)), "”"));

/** @param {Api["Approval"]} approval */
function timeLeft({ expires_at, status }) {
  if (!expires_at || status !== "pending") return "";
  const ms = Date.parse(expires_at) - Date.now();
  return ms < 60_000 ? "Under a minute left" : `${duration(ms - (ms % 60_000))} left`;
}
