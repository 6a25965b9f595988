import { h, uniqueId } from "../lib/dom.js";
import { icon } from "./icons.js";

export function openDialog(title, ...content) {
  const id = uniqueId();
  const close = h("button.plain", { "aria-label": "Close", onclick: () => dialog.close() }, icon("close"));
  const dialog = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => dialog.remove() },
    h("header", h("h2", { id }, title), close),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return dialog;
}

/** Resolves to whether the person went ahead. */
export function confirmed(title, consequence, verb) {
  return new Promise((resolve) => {
    const dialog = openDialog(
      title,
      h("p.muted", consequence),
      h(
        "div.buttons",
        h("button.danger", { onclick: () => dialog.close("yes") }, verb),
        h("button", { onclick: () => dialog.close() }, "Go back"),
      ),
    );
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
