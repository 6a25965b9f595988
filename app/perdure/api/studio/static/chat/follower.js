// Keeps a pane scrolled to its end, until its reader scrolls away.

const NEAR_PX = 40;

export class Follower {
  #isFollowing = true;

  constructor(pane) {
    let top = 0;
    this.pane = pane;
    const noteScroll = () => {
      if (pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_PX) this.#isFollowing = true;
      else if (pane.scrollTop < top) this.#isFollowing = false;
      top = pane.scrollTop;
    };
    pane.addEventListener("scroll", noteScroll, { passive: true });
    pane.addEventListener("load", () => this.keepUp(), { capture: true }); // an image has taken its room
    new ResizeObserver(() => this.keepUp()).observe(pane);
  }

  keepUp({ always = false } = {}) {
    this.#isFollowing ||= always;
    if (this.#isFollowing) this.pane.scrollTop = this.pane.scrollHeight;
  }
}
