// For a page of your own: <script src="studio/connect.js"></script>, before your scripts.
// It signs in with /#key=CODE, and adds the CSRF token and the page's key id to the page's requests to the API.
(() => {
  const api = new URL("../v1/", /** @type {HTMLScriptElement} */ (document.currentScript).src).href;
  const send = window.fetch.bind(window);
  const keyInAddress = () => new URLSearchParams(location.hash.slice(1)).get("key");
  const key = keyInAddress();
  if (key) history.replaceState(null, "", location.pathname + location.search);

  /** @returns {Promise<Api["Me"] | null>} */
  const ask = (route, options) =>
    send(api + route, options)
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
  const signedIn = key ? ask("signin", { method: "POST", headers: { Authorization: `Bearer ${key}` } }) : null;
  const me = Promise.resolve(signedIn).then((who) => who ?? ask("me"));

  // A link that is pasted into the open tab only changes the fragment. The page starts again, as the new key.
  addEventListener("hashchange", () => keyInAddress() && location.reload());

  window.perdure = { me };
  window.fetch = async (resource, options) => {
    const request = new Request(resource, options);
    const who = request.url.startsWith(api) && !request.headers.has("Authorization") ? await me : null;
    if (!who?.csrf) return send(request);
    // Another tab may have signed in since, and so changed the cookie's token.
    const now = request.method === "GET" ? who : await (await send(`${api}../studio/credential`)).json();
    request.headers.set("X-CSRF-Token", now.csrf ?? "");
    request.headers.set("X-Signed-In-As", who.key_id);
    return send(request);
  };
})();
