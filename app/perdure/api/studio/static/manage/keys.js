// The tenant's keys.
import { post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { me, signInLink } from "../lib/identity.js";
import { action, badge, field, form, select } from "../ui/controls.js";
import { confirmed, openDialog } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { announce, empty } from "../ui/states.js";
import { when } from "../ui/values.js";

const ROLES = {
  viewer: "reads",
  approver: "reads and decides",
  runner: "reads, starts and cancels runs",
  admin: "does everything",
};
const STATES = [
  ["", "All"],
  ["true", "Working"],
  ["false", "Revoked or expired"],
];
const LIFETIMES = [
  ["", "When my own key does, if ever"],
  ["1d", "In a day"],
  ["30d", "In 30 days"],
  ["365d", "In a year"],
];

/** @param {Place} place */
export function keysView(place) {
  const keys = list(place, {
    route: "keys",
    noun: "key",
    changes: ["keys"],
    filters: [
      { name: "q", label: "Search", placeholder: "Name or role" },
      { name: "works", label: "Show", options: STATES },
    ],
    query: ({ q, works }) => ({ contains: q, works }),
    row,
    none: () => empty("search", "No keys match", "Names, roles, users and the last four characters are searched."),
    tools: [h("button.primary", { onclick: () => makeKey(keys.reload) }, "New key")],
  });

  /** @param {Api["Key"]} key */
  function row(key) {
    const isMine = key.id === me.key_id;
    const ended = key.revoked_at ? "Revoked" : Date.parse(key.expires_at) < Date.now() && "Expired";
    const revoke = async () => {
      const consequence = isMine
        ? "You signed in with this key, so you will be signed out."
        : "Whoever uses it is locked out at once.";
      if (!(await confirmed(`Revoke the key of ${key.name}?`, `${consequence} This can't be undone.`, "Revoke")))
        return;
      keys.replace(await remove("keys/{key_id}", { key_id: key.id }));
      announce("Revoked");
      await keys.refresh();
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

  return [h("p.muted", "Votes count by a key's name, so give each person their own."), keys.element];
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
    // If the link can't be made, the key is still shown, since there is no second chance to.
    const link = await signInLink(key.key).catch(() => null);
    dialog.close();
    showOnce(key, link);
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

/** @param {Api["NewKey"]} made */
function showOnce({ name, key }, link) {
  const copyable = (label, value, help) =>
    field(label, h("input.code", { readonly: true, value, onfocus: (event) => event.target.select() }), help);
  const copy = (selector, what, value) => {
    const write = () => navigator.clipboard.writeText(value).then(() => button.replaceChildren(`Copied the ${what}`));
    const button = action(selector, {}, write, `Copy ${what}`);
    return button;
  };
  const dialog = openDialog(
    `The key of ${name}`,
    h(
      "div.stack",
      h("p.muted", "Copy it now. It is not shown again."),
      copyable("Key", key),
      link && copyable("Sign-in link", link, "It works once, within seven days. After that, they need the key."),
      navigator.clipboard && h("div.buttons", copy("button.primary", "key", key), link && copy("button", "link", link)),
    ),
  );
  dialog.querySelector("input").focus(); // on Close, a second Enter would lose the key
}
