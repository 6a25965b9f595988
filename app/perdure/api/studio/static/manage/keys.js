// The tenant's keys.
import { path, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { me } from "../lib/identity.js";
import { action, badge, field, form, select } from "../ui/controls.js";
import { confirmed, openDialog } from "../ui/dialog.js";
import { pagedList } from "../ui/paged.js";
import { empty } from "../ui/states.js";
import { when } from "../ui/values.js";

const ROLES = {
  viewer: "reads",
  approver: "reads and decides",
  runner: "reads, starts and cancels runs",
  admin: "does everything",
};
const LIFETIMES = [
  ["", "As late as my own key"],
  ["1d", "In a day"],
  ["30d", "In 30 days"],
  ["365d", "In a year"],
];

export function keysView() {
  const list = pagedList("keys", { row, none: () => empty("lock", "No keys", "Make one for each person or program.") });

  function row(key) {
    const isMine = key.id === me.key_id;
    const ended = key.revoked_at ? "Revoked" : Date.parse(key.expires_at) < Date.now() && "Expired";
    const revoke = async () => {
      const consequence = isMine
        ? "You signed in with this key, so you will be signed out."
        : "Whoever uses it is locked out at once.";
      if (!(await confirmed(`Revoke the key of ${key.name}?`, `${consequence} This can't be undone.`, "Revoke")))
        return;
      await remove(path`keys/${key.id}`);
      await list.load();
    };
    return h(
      "li.item",
      h(
        "div",
        h(
          "p.tags",
          h("strong", key.name),
          isMine && h("span.tag.skill", "yours"),
          key.roles.map((role) => h("span.tag", role)),
        ),
        h(
          "p.hint",
          h("code", `…${key.hint}`),
          " · made ",
          when(key.created_at),
          key.user_id && ` · only for ${key.user_id}`,
          !ended && key.expires_at && ` · ends ${moment(key.expires_at)}`,
        ),
      ),
      ended
        ? badge("cancelled", ended)
        : action("button.small", { "aria-label": `Revoke the key of ${key.name}` }, revoke, "Revoke"),
    );
  }

  list.load();
  const make = h("button.primary", { onclick: () => makeKey(list.load) }, "New key");
  return [
    h("div.toolbar", h("p.muted", "Votes count by a key's name, so give each person their own."), make),
    list.element,
  ];
}

function makeKey(made) {
  const [name, ownRoles, user, lifetime] = [
    h("input", { required: true }),
    h("input"),
    h("input", { value: me.user_id }),
    select(LIFETIMES),
  ];
  const boxes = Object.keys(ROLES).map((role) =>
    h("input", { type: "checkbox", value: role, checked: role === "approver" }),
  );
  const submit = async () => {
    const roles = [
      ...boxes.filter((box) => box.checked).map((box) => box.value),
      ...ownRoles.value.split(/[\s,;]+/).filter(Boolean),
    ];
    if (!roles.length) throw new Error("Choose at least one role.");
    const key = await post("keys", {
      name: name.value.trim(),
      roles,
      user_id: user.value.trim() || null,
      expires_in: lifetime.value || null,
    });
    dialog.close();
    showOnce(key);
    await made();
  };
  const dialog = openDialog(
    "New key",
    form(
      { submit },
      field("Name", name),
      h(
        "fieldset",
        h("legend", "Roles"),
        boxes.map((box) => h("label.check", box, box.value, h("span.hint", ROLES[box.value]))),
      ),
      field("Your own roles", ownRoles, "Those that approval policies name, such as finance."),
      field("Limit to one user", user, "Optional. It then sees only this user's data."),
      field("Ends", lifetime),
      h("button.primary", "Make key"),
    ),
  );
  name.focus();
}

function showOnce({ name, key }) {
  const copyable = (label, value) =>
    field(label, h("input.code", { readonly: true, value, onfocus: (event) => event.target.select() }));
  const link = `${location.origin}${location.pathname}#key=${key}`;
  const copy = action(
    "button.primary",
    {},
    () => navigator.clipboard.writeText(key).then(() => copy.replaceChildren("Copied")),
    "Copy key",
  );
  openDialog(
    `The key of ${name}`,
    h(
      "div.stack",
      h("p.muted", "Copy it now. It is not shown again."),
      copyable("Key", key),
      copyable("Sign-in link", link),
      navigator.clipboard && copy,
    ),
  );
}
