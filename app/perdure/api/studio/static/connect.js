// For a page of your own: <script src="studio/connect.js"></script>, before your scripts.
// It signs in with /#key=KEY, and adds the CSRF token to the page's requests to the API.
(() => {
  const api = new URL("../v1/", document.currentScript.src).href;
  const send = window.fetch.bind(window);
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) history.replaceState(null, "", location.pathname + location.search);

  const asked = key
    ? send(`${api}signin`, { method: "POST", headers: { Authorization: `Bearer ${key}` } })
    : send(`${api}me`);
  const me = asked.then((response) => (response.ok ? response.json() : null)).catch(() => null);

  window.perdure = { me };
  window.fetch = async (resource, options) => {
    const request = new Request(resource, options);
    const csrf = request.url.startsWith(api) && (await me)?.csrf;
    if (csrf) request.headers.set("X-CSRF-Token", csrf);
    return send(request);
  };
})();
