// Starts Studio: signs in, then hands over to the shell. A tab keeps one identity until the person chooses another.
import { get, whenSignInIsLost } from "./lib/api.js";
import { me, restore, signedInNow, signIn, signOut, takeKeyFromAddress, whenAnotherTabSigns } from "./lib/identity.js";
import { showShell } from "./shell.js";
import { refusedPage, signInPage, stalePage } from "./signin.js";
import { toast } from "./ui/states.js";
import { applyTheme } from "./ui/theme.js";

const app = document.getElementById("app");
let visit = new AbortController();
let isInside = false;

function leave() {
  visit.abort();
  visit = new AbortController();
  isInside = false;
  for (const dialog of document.querySelectorAll("dialog")) dialog.remove();
  document.getElementById("toasts").replaceChildren();
}

function enter() {
  leave();
  isInside = true;
  showShell(app, visit.signal, end);
}

function showOutside(title, page) {
  leave();
  document.title = `${title} · Perdure`;
  app.replaceChildren(page);
  app.querySelector("input, h1").focus();
}

const askForKey = (problem) => showOutside("Sign in", signInPage(problem, enter));

async function end() {
  leave();
  try {
    await signOut();
    askForKey();
  } catch {
    askForKey("The server didn't answer, so your sign-in isn't ended yet. Studio ends it when it is next opened.");
  }
}

async function start(key) {
  leave();
  app.replaceChildren();
  let problem = null;
  try {
    if (key) await signIn(key);
  } catch (error) {
    problem = error.message;
  }
  try {
    if (!((key && !problem) || (await restore()))) return askForKey(problem);
    enter();
    if (problem) toast(`${problem.replace(/\.$/, "")}. You are still signed in as ${me.name} of ${me.tenant}.`);
  } catch (error) {
    if (error.status === 401) askForKey(problem);
    else
      showOutside(
        "Not available",
        refusedPage(error.message, () => start(), end),
      );
  }
}

async function explainLoss(error) {
  const was = me;
  leave();
  app.replaceChildren();
  const { signal } = visit;
  const now = error.code === "signin_changed" && (await signedInNow().catch(() => null));
  if (signal.aborted) return;
  if (!now) return askForKey("Your sign-in has ended. Paste your key to go on.");
  const carryOn = () => {
    history.replaceState(null, "", location.pathname + location.search); // the address was of the other key's data
    return start();
  };
  showOutside(
    "Signed in elsewhere",
    stalePage(was, now, carryOn, () => askForKey(), end),
  );
}

applyTheme();
whenSignInIsLost(explainLoss);
whenAnotherTabSigns(() => isInside && get("me").catch(() => {})); // a refusal reaches `explainLoss`
addEventListener("hashchange", () => {
  const key = takeKeyFromAddress();
  if (key) start(key);
});
start(takeKeyFromAddress());
