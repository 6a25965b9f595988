// An admin's unsaved changes to an agent's settings. They stay in the tab until they are saved or discarded.
import { replace } from "../lib/api.js";
import { me } from "../lib/identity.js";
import { changedParts, editable, equal, parseExactly, readSettings, valueAt, withPart } from "./settings.js";

export class Draft {
  /** @param {Api["AgentSettings"]} saved */
  constructor(saved) {
    const kept = parseExactly(sessionStorage.getItem(storageKey(saved.agent)) ?? "null");
    /** The revision in force. */
    this.saved = saved;
    /** @type {Api["AgentSettings"]} The revision that the changes were made to. */
    this.base = kept?.base ?? saved;
    /** @type {import("./settings.js").Settings} */
    this.settings = kept?.settings ?? editable(saved);
    this.#follow();
  }

  get isChanged() {
    return changedParts(this.base, this.settings).length > 0;
  }

  /** Someone has saved a revision since the changes were begun. */
  get isStale() {
    return this.base.revision !== this.saved.revision;
  }

  /** The parts that both this draft and the newer revision have changed, in different ways. */
  get clashes() {
    const differs = (part, settings) => !equal(valueAt(this.saved, part), valueAt(settings, part));
    return changedParts(this.base, this.settings).filter(
      (part) => differs(part, this.base) && differs(part, this.settings),
    );
  }

  set(part, value) {
    this.settings = withPart(this.settings, part, value);
    this.#follow();
  }

  discard() {
    this.base = this.saved;
    this.settings = editable(this.saved);
    this.#store();
  }

  /** Applies the changes to the newer revision, except for the parts in `dropped`. */
  carryOver(dropped = []) {
    const kept = changedParts(this.base, this.settings).filter((part) => !dropped.some((each) => equal(each, part)));
    const mine = this.settings;
    this.discard();
    for (const part of kept) this.set(part, valueAt(mine, part));
  }

  async refresh() {
    this.accept(await readSettings(this.saved.agent));
  }

  /** Takes this as the revision in force, and returns whether it is a new one. */
  accept(latest) {
    if (latest.revision <= this.saved.revision) return false;
    this.saved = latest;
    this.#follow();
    return true;
  }

  /** The server refuses it with a 412 unless `base` is still in force. */
  async save() {
    await saveOver(this.base, this.settings);
    this.discard();
    await this.refresh();
  }

  /** A draft that has nothing of its own follows the revision in force. */
  #follow() {
    if (!this.isChanged || !changedParts(this.saved, this.settings).length) this.discard();
    else this.#store();
  }

  #store() {
    const key = storageKey(this.saved.agent);
    if (this.isChanged) sessionStorage.setItem(key, JSON.stringify({ base: this.base, settings: this.settings }));
    else sessionStorage.removeItem(key);
  }
}

const storageKey = (agent) => `perdure.policy.${JSON.stringify([me.tenant, me.name, agent])}`;

/** @param {Api["AgentSettings"]} base */
export const saveOver = (base, settings) =>
  replace("agents/{name}/settings", editable(settings), {
    params: { name: base.agent },
    headers: { "If-Match": String(base.revision) },
  });

/** Throws the server's objection to these settings, if it has one. Nothing is saved. */
export const check = (name, settings) =>
  replace("agents/{name}/settings", settings, { params: { name, dry_run: true } });
