// Tells people that the database may have gone back in time, so that they know why runs ask about their writes.
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";
import { changed, onChange } from "../lib/live.js";

const DISMISSED = "perdure-dismissed-loss";
const NEWS_MS = 7 * 24 * 3600 * 1000;

/** The notice stays while runs are in doubt, and for a week in any case, since whole runs may be gone. */
export function lossNotice(signal) {
  const place = h("div", { hidden: true });

  async function refresh() {
    const { last_loss: loss, runs_in_doubt: runs } = await get("database");
    const isNews = loss && (runs > 0 || Date.now() - Date.parse(loss.began_at) < NEWS_MS);
    place.hidden = !isNews || localStorage.getItem(DISMISSED) === String(loss.number);
    if (place.hidden) return;
    const dismiss = () => {
      localStorage.setItem(DISMISSED, String(loss.number));
      place.hidden = true;
    };
    const words = h(
      "span",
      h("strong", "The database may have gone back in time"),
      `, because ${loss.reason} (noticed ${moment(loss.began_at)}). Runs and decisions from just before may be gone.`,
      runs > 0 &&
        ` Each write of ${plural(runs, "unfinished run")} is checked first, as it may have been made already.`,
    );
    place.replaceChildren(
      h("div.notice.warning", { role: "alert" }, words, h("button", { onclick: dismiss }, "Dismiss")),
    );
  }

  onChange(["database"], signal, refresh);
  refresh().catch(() => changed("database")); // that tries again until it works
  return place;
}
