// Starts Studio: signs in, then hands over to the shell.
import { whenSignedOut } from "./lib/api.js";
import { restore, signIn, takeKeyFromAddress } from "./lib/identity.js";
import { showShell } from "./shell.js";
import { signInPage } from "./signin.js";
import { applyTheme } from "./ui/theme.js";

const app = document.getElementById("app");
let visit = new AbortController();

function leave() {
  visit.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.remove();
}

function enter() {
  leave();
  showShell(app, visit.signal, () => askForKey());
}

function askForKey(problem) {
  leave();
  document.title = "Sign in · Perdure";
  app.replaceChildren(signInPage(problem, enter));
  app.querySelector("input").focus();
}

async function start(key) {
  leave();
  try {
    if (await (key ? signIn(key) : restore())) enter();
    else askForKey();
  } catch (error) {
    askForKey(error.status === 401 && !key ? null : error.message);
  }
}

applyTheme();
whenSignedOut(() => askForKey("Your sign-in has ended. Paste your key to go on."));
addEventListener("hashchange", () => {
  const key = takeKeyFromAddress();
  if (key) start(key);
});
start(takeKeyFromAddress());
