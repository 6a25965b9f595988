// "I'm away": who votes in this person's place, and in whose place they vote.
import { replace } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { me } from "../lib/identity.js";
import { same } from "../lib/json.js";
import { changed } from "../lib/live.js";
import { action, field, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { notice } from "../ui/states.js";
import { steadily } from "../ui/steady.js";
import { dayOf, startOf } from "./days.js";
import { directory, personField } from "./people.js";

const UNTIL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {Place} place */
export function absence(place) {
  const notices = h("div.stack.absences", { role: "status" });
  const button = h("button", { onclick: ask }, "I'm away");
  /** @type {Api["Approver"][]} */
  let approvers = [];
  const mine = () => approvers.find(({ name }) => name === me.name)?.away;

  async function read() {
    const before = approvers;
    approvers = await directory();
    if (same(before, approvers)) return;
    const until = (away) => UNTIL.format(new Date(away.until));
    const covered = approvers.filter(({ away }) => away?.substitute === me.name);
    const back = action("button.small", {}, () => save(null).then(() => button.focus()), "I'm back");
    steadily(() => {
      button.textContent = mine() ? "Change my absence" : "I'm away";
      put(
        notices,
        mine() &&
          notice(
            "info",
            h("p", `You are away until ${until(mine())}. ${mine().substitute} can vote in your place.`),
            back,
          ),
        covered.map(({ name, away }) => notice("info", `You stand in for ${name} until ${until(away)}.`)),
      );
    });
  }

  /** @param {Api["Approver"]["away"]} away */
  async function save(away) {
    await replace("approvers/{name}", { away }, { params: { name: me.name } });
    await read();
    changed("approvals");
  }

  function ask() {
    const substitute = personField("Who votes in your place", approvers, mine()?.substitute);
    const tomorrow = dayOf(startOf(dayOf(new Date()), 1));
    const day = h("input", { type: "date", required: true, min: tomorrow, value: mine() && dayOf(mine().until) });
    const submit = async () => {
      await save({ substitute: substitute.read(), until: startOf(day.value) });
      dialog.close();
    };
    const dialog = openDialog(
      "I'm away",
      form(
        { submit },
        substitute.element,
        field("The day you are back", day, "From now until then, they can decide all that you can. You still can too."),
        h("div.buttons", h("button.primary", "Save")),
      ),
    );
    dialog.querySelector("input").focus();
  }

  place.onChange(["approvers"], read);
  return { button, notices, ready: read() };
}
