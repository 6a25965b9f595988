// Markdown as elements. HTML in it stays text, and only stored files are loaded.
import { h } from "../lib/dom.js";
import { fileAddress, storedPath } from "../lib/files.js";
import { readBlocks } from "../lib/markdown-blocks.js";
import { fileView } from "./media.js";

const LONGEST = 100_000; // beyond this it is shown as it was written
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": "\u00a0" };
const WRAPPERS = { paragraph: "p", blockquote: "blockquote", strong: "strong", em: "em", del: "del", list_item: "li" };

export class Markdown {
  element = h("div.markdown", { dir: "auto" });
  #sources = [];

  /** File names in the text are those of this run's workspace. */
  constructor(runId) {
    this.runId = runId;
  }

  /** Blocks that have not changed stay, so that a selection or a playing sound outlasts the stream. */
  show(text) {
    const blocks = text.length <= LONGEST ? readBlocks(text) : [{ type: "plain", raw: text }];
    const sources = blocks.map((block) => block.raw);
    let kept = 0;
    while (kept < sources.length && sources[kept] === this.#sources[kept]) kept++;
    while (this.element.children.length > kept) this.element.lastChild.remove();
    for (const block of blocks.slice(kept)) this.element.append(h("div", this.#node(block)));
    this.#sources = sources;
    return this.element;
  }

  #nodes(tokens) {
    return tokens.map((token) => this.#node(token));
  }

  #node(token) {
    if (Object.hasOwn(WRAPPERS, token.type)) return h(WRAPPERS[token.type], this.#nodes(token.tokens));
    switch (token.type) {
      case "text":
        return token.tokens
          ? this.#nodes(token.tokens)
          : token.text.replace(/&#?\w+;/g, (entity) => ENTITIES[entity] ?? entity);
      case "escape":
        return token.text;
      case "heading":
        return h(`h${Math.min(token.depth + 2, 6)}`, this.#nodes(token.tokens));
      case "list":
        return h(token.ordered ? "ol" : "ul", { start: token.ordered && token.start }, this.#nodes(token.items));
      case "checkbox":
        return token.checked ? "☑ " : "☐ ";
      case "code":
        return h("pre", { tabindex: 0 }, h("code", token.text));
      case "codespan":
        return h("code", token.text);
      case "br":
      case "hr":
        return h(token.type);
      case "table":
        return this.#table(token);
      case "link":
        return this.#link(token.href, this.#nodes(token.tokens));
      case "image": {
        const stored = this.#stored(token.href);
        return stored
          ? fileView(stored, token.text || undefined)
          : this.#link(token.href, `Image not loaded: ${token.text || token.href}`);
      }
      default:
        return h("span.said", token.raw);
    }
  }

  #table({ header, rows }) {
    const cells = (tag, row) =>
      h(
        "tr",
        row.map((cell) => h(tag, { style: cell.align && { "text-align": cell.align } }, this.#nodes(cell.tokens))),
      );
    return h(
      "div.wide",
      { tabindex: 0 },
      h(
        "table",
        h("thead", cells("th", header)),
        h(
          "tbody",
          rows.map((row) => cells("td", row)),
        ),
      ),
    );
  }

  #link(href, content) {
    if (/^(https?:\/\/|mailto:)/i.test(href))
      return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, content);
    const stored = this.#stored(href);
    return stored ? h("a", { href: fileAddress("files", stored), download: true }, content) : content;
  }

  #stored(href) {
    try {
      return storedPath(decodeURIComponent(href), this.runId);
    } catch {
      return storedPath(href, this.runId); // a lone per cent sign
    }
  }
}

export const markdown = (text, runId) => new Markdown(runId).show(text);
