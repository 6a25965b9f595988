// A page's address and lifetime. A page that asks to be kept stays alive after it is left, so that Back finds it as it was.
import { changed, onChange } from "./live.js";

export class Place extends EventTarget {
  #life = new AbortController();
  #missed = new Map();
  signal = this.#life.signal;
  isKept = false;
  isShown = true;

  /** `address` is like `#/runs/ID?status=failed`. */
  constructor(address) {
    super();
    const [path, ...query] = address.slice(2).split("?");
    const [name, ...parts] = path.split("/");
    this.address = address;
    this.name = name;
    this.parts = parts;
    this.part = parts[0];
    this.query = new URLSearchParams(query.join("?"));
  }

  /** Puts these values in the address, without a new entry in the history. A value of null removes its name. */
  setQuery(values) {
    for (const [name, value] of Object.entries(values)) {
      if (value == null) this.query.delete(name);
      else this.query.set(name, value);
    }
    const isCurrent = this.isShown && location.hash === this.address;
    this.address = `${this.address.split("?")[0]}${this.query.size ? `?${this.query}` : ""}`;
    if (isCurrent) history.replaceState(history.state, "", this.address);
  }

  /** Runs `work` after a change of one of these kinds. While the page is out of sight, that waits for its return. */
  onChange(kinds, work) {
    onChange(kinds, this.signal, () => (this.isShown ? work() : this.#missed.set(work, kinds)));
  }

  keep() {
    this.isKept = true;
  }

  /** It is shown again. If that is by a link and not by Back, the event `revisit` follows. */
  async resume(isBack) {
    this.isShown = true;
    const missed = [...this.#missed];
    this.#missed.clear();
    await Promise.all(missed.map(([work, kinds]) => Promise.resolve(work()).catch(() => changed(...kinds))));
    if (!isBack) this.dispatchEvent(new Event("revisit"));
  }

  close() {
    this.isShown = false;
    this.#life.abort();
  }
}
