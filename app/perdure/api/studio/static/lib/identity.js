// Who is signed in. The key is sent once, in exchange for a cookie, and is kept nowhere.
import { actAs, credential, get, post, send } from "./api.js";

const SIGNING_OUT = `perdure.signing-out:${location.pathname}`;
const otherTabs = new BroadcastChannel(`perdure.signin:${location.pathname}`);

/** @type {Api["Me"]} */
export let me = null;

/** @param {Api["Me"]["rights"][0]} right */
export const may = (right) => me.rights.includes(right);

export function takeKeyFromAddress() {
  const key = location.hash.startsWith("#/") ? null : new URLSearchParams(location.hash.slice(1)).get("key");
  if (key !== null) history.replaceState(null, "", location.pathname + location.search);
  return key;
}

/** @param {Api["Me"]} who */
function become(who) {
  me = who;
  actAs(who);
  return who;
}

export async function signIn(pasted) {
  // People paste the whole link, or the whole header, as often as the key.
  const key = pasted.trim().replace(/^(.*#key=|(authorization:\s*)?bearer\s+)/i, "");
  if (!/^[!-~]+$/.test(key)) throw new Error("That doesn't look like a key: a key has no spaces or accents.");
  actAs(null);
  const who = await post("signin", undefined, { headers: { Authorization: `Bearer ${key}` } });
  localStorage.removeItem(SIGNING_OUT);
  otherTabs.postMessage("changed");
  return become(who);
}

/** Makes an address that signs one browser in as this key. */
export async function signInLink(key) {
  const { code } = await post("signin/links", undefined, { headers: { Authorization: `Bearer ${key}` } });
  return `${location.origin}${location.pathname}#key=${code}`;
}

/** Whom the browser's cookie stands for now, which may not be this tab's `me`. Null if it has none. */
export async function signedInNow() {
  actAs(null);
  if (localStorage.getItem(SIGNING_OUT)) await signOut();
  return (await credential()).is_sent ? get("me") : null;
}

export async function restore() {
  const who = await signedInNow();
  return who && become(who);
}

/** It ends whatever sign-in the browser has. If the server is out of reach, the next visit finishes that. */
export async function signOut() {
  actAs(null);
  sessionStorage.clear();
  localStorage.setItem(SIGNING_OUT, "yes");
  try {
    const { csrf } = await credential();
    if (csrf) await send("DELETE", "signin", { headers: { "X-CSRF-Token": csrf } });
    localStorage.removeItem(SIGNING_OUT);
  } finally {
    otherTabs.postMessage("changed");
  }
}

/** `listener` runs when another tab has signed in or out. */
export function whenAnotherTabSigns(listener) {
  otherTabs.onmessage = listener;
}
