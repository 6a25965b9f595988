// The message being written, and its attachments. Both outlast a reload.
import { post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { fileAddress, fileName, kindOf } from "../lib/files.js";
import { inputText } from "../lib/format.js";
import { action, form } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { toast } from "../ui/states.js";
import { save, saved } from "./saved.js";

const LARGEST_FILE = 25 * 2 ** 20;

export class Composer {
  #text = h("textarea", { rows: 1, "aria-label": "Message", dir: "auto" }, saved().draft);
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #tray = h("ul.tray", { "aria-label": "Attachments" });
  #send = h("button.primary", "Send");
  #attached = saved().attached ?? [];
  #uploading = new Set();

  /**
   * `send(input)` starts a run, and `stop()` cancels it.
   * @param {Api["Agent"]} agent
   */
  constructor(agent, { send, stop }) {
    this.agentName = agent.name;
    this.accepted = agent.accepted_inputs;
    this.stopButton = action("button", { hidden: true }, stop, "Stop");
    const attach = h(
      "button.plain",
      { type: "button", "aria-label": "Attach files", title: "Attach files", onclick: () => this.#picker.click() },
      icon("attach"),
    );
    this.element = form(
      { class: "composer", submit: () => this.#submit(send) },
      this.#tray,
      h("div.entry-line", attach, this.#picker, this.#text, this.#send, this.stopButton),
    );
    this.#text.placeholder = agent.kind === "model" ? `Message ${agent.name}` : "Text, or a JSON object";
    this.#listen();
    this.#drawTray();
  }

  write(input) {
    this.#text.value = inputText(input);
    save({ draft: this.#text.value });
    this.#text.focus();
  }

  set isBusy(isBusy) {
    if (isBusy === this.#send.hidden) return;
    const hadFocus = [this.#send, this.stopButton].includes(document.activeElement);
    this.#send.hidden = isBusy;
    this.stopButton.hidden = !isBusy;
    if (hadFocus) this.#text.focus();
  }

  /** Takes out what was sent, and leaves whatever has been added since. */
  clear(input) {
    const parts = typeof input === "string" ? [{ type: "text", text: input }] : input;
    const said = parts.find((part) => part.type === "text")?.text ?? "";
    if (this.#text.value.startsWith(said)) this.#text.value = this.#text.value.slice(said.length);
    save({ draft: this.#text.value });
    const sent = parts.map((part) => storedOf(part));
    this.#setAttached(this.#attached.filter((stored) => !sent.includes(stored)));
  }

  #listen() {
    const takeFiles = (event, files) => {
      if (!files.length) return;
      event.preventDefault();
      for (const file of files) this.#upload(file).catch((error) => toast(`${file.name}: ${error.message}`));
    };
    this.#text.addEventListener("input", () => save({ draft: this.#text.value }));
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches)
        return;
      event.preventDefault();
      this.element.requestSubmit();
    });
    this.#text.addEventListener(
      "paste",
      (event) => event.clipboardData.getData("text") || takeFiles(event, event.clipboardData.files),
    );
    this.element.addEventListener("dragover", (event) => event.preventDefault());
    this.element.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer.files));
    this.#picker.addEventListener("change", (event) => {
      takeFiles(event, [...this.#picker.files]);
      this.#picker.value = "";
    });
  }

  async #submit(send) {
    const text = this.#text.value;
    if (this.#uploading.size) throw new Error("Wait for the upload to finish.");
    if (this.#send.hidden || !(text.trim() || this.#attached.length)) return;
    const words = text.trim() ? [{ type: "text", text }] : [];
    await send(this.#attached.length ? [...words, ...this.#attached.map(contentPart)] : text);
  }

  async #upload(file) {
    const kind = kindOf(file.name);
    if (kind !== "file" && !this.accepted.some((each) => each === kind))
      throw new Error(`${this.agentName} takes no ${kind} files. Its accepted_inputs would have to name them.`);
    if (file.size > LARGEST_FILE) throw new Error("a file may hold 25 MiB.");
    const body = new FormData();
    body.set("file", file);
    this.#uploading.add(file);
    this.#drawTray();
    try {
      const { path } = await post("files/upload", body);
      this.#setAttached([...this.#attached, path]);
    } finally {
      this.#uploading.delete(file);
      this.#drawTray();
    }
  }

  #setAttached(attached) {
    this.#attached = attached;
    save({ attached });
    this.#drawTray();
  }

  #drawTray() {
    const chip = (stored) => {
      const remove = () => this.#setAttached(this.#attached.filter((each) => each !== stored));
      const thumbnail =
        kindOf(stored) === "image" ? h("img", { src: fileAddress("media", stored), alt: "" }) : icon("attach");
      return h(
        "li",
        thumbnail,
        h("span.clip", fileName(stored)),
        h(
          "button.plain.small",
          { type: "button", "aria-label": `Remove ${fileName(stored)}`, onclick: remove },
          icon("close"),
        ),
      );
    };
    put(
      this.#tray,
      this.#attached.map(chip),
      [...this.#uploading].map((file) => h("li.muted", h("span.clip", `Uploading ${file.name}…`))),
    );
  }
}

const storedOf = (part) => Object.values(part[part.type])[0];

function contentPart(stored) {
  const kind = kindOf(stored);
  return kind === "file"
    ? { type: "file", file: { file_id: stored } }
    : { type: `${kind}_url`, [`${kind}_url`]: { url: stored } };
}
