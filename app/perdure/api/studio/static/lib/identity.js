// Who is signed in. The key is sent once, in exchange for a cookie, and is kept nowhere.
import { get, post, remove, setCsrf } from "./api.js";

export let me = null;

export const may = (right) => me.rights.includes(right);

export function takeKeyFromAddress() {
  const key = location.hash.startsWith("#/") ? null : new URLSearchParams(location.hash.slice(1)).get("key");
  if (key !== null) history.replaceState(null, "", location.pathname + location.search);
  return key;
}

function become(who) {
  me = who;
  setCsrf(who?.csrf);
  return who;
}

export async function signIn(pasted) {
  // People paste the whole link, or the whole header, as often as the key.
  const key = pasted.trim().replace(/^(.*#key=|(authorization:\s*)?bearer\s+)/i, "");
  if (!/^[!-~]+$/.test(key)) throw new Error("That doesn't look like a key: a key has no spaces or accents.");
  setCsrf(null);
  return become(await post("signin", undefined, { headers: { Authorization: `Bearer ${key}` } }));
}

export async function restore() {
  const hasCredential = await (await fetch("studio/credential")).json();
  return hasCredential && become(await get("me"));
}

export async function signOut() {
  await remove("signin");
  setCsrf(null);
  sessionStorage.clear();
}
