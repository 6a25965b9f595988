// Stored files, shown in place or offered for download.
import { h } from "../lib/dom.js";
import { fileAddress, fileName, kindOf, storedPath } from "../lib/files.js";
import { inputText } from "../lib/format.js";
import { icon } from "./icons.js";

export const downloadLink = (stored) =>
  h("a.file", { href: fileAddress("files", stored), download: true }, icon("download"), h("span", fileName(stored)));

export function fileView(stored, description = fileName(stored)) {
  const [src, kind] = [fileAddress("media", stored), kindOf(stored)];
  const onerror = (event) => event.target.remove(); // the link stays
  const shown =
    kind === "image"
      ? h("img", { src, alt: description, onerror })
      : kind !== "file" && h(kind, { src, controls: true, preload: "metadata", "aria-label": description, onerror });
  return h("span.media", { "data-file": stored }, shown, downloadLink(stored));
}

/** A run's input: its words, then its attachments. */
export function inputView(input) {
  const parts = Array.isArray(input) ? input.filter((part) => part.type !== "text") : [];
  return [h("p.said", { dir: "auto" }, inputText(input)), parts.map(partView)];
}

function partView(part) {
  /** @type {{ url?: string, file_id?: string, file_data?: string }} */
  const given = part[part.type];
  const reference =
    [part[part.type], given?.url, given?.file_id, given?.file_data].find((each) => typeof each === "string") ?? "";
  if (/^data:image\/(png|jpeg|gif|webp);base64,/.test(reference))
    return h("span.media", h("img", { src: reference, alt: "An attached image" }));
  const stored = storedPath(reference);
  return stored ? fileView(stored) : h("span.tag", `${part.type}, not shown`);
}
