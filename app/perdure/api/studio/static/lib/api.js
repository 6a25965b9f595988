// Requests to the public API. Addresses are relative to the page, so any root path works.
// A route is written as in the OpenAPI document, without /v1/, and types.d.ts gives it its types.
import { parse, stringify } from "./json.js";

const PATIENCE_MS = 30_000;
const PATH_PARAMETER = /\{(\w+)\}/g;

/** @type {Api["Me"] | null} */
let caller = null;
let bearer = null;
let signInLost = (_error) => {};

export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** Asking again later may work. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/**
 * Tabs share the cookie, so each request names this tab's key, and the server refuses it if the cookie is another's.
 * @param {Api["Me"] | null} who
 */
export function actAs(who) {
  caller = who;
}

/** For the operator's key, which no cookie can stand for. It goes with every later request of this page. */
export function sendKey(key) {
  bearer = key;
}

/** `listener` gets the error with which the server refused this tab's sign-in. */
export function whenSignInIsLost(listener) {
  signInLost = listener;
}

/** As a tag, it keeps each value within one segment of a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @type {(route: string, params?: Record<string, any>) => string} */
function locate(route, params = {}) {
  const rest = { ...params };
  const filled = route.replace(PATH_PARAMETER, (_, name) => {
    delete rest[name];
    return encodeURIComponent(params[name]);
  });
  const pairs = Object.entries(rest).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return `v1/${filled}${query && `?${query}`}`;
}

/** A link or an image can't send a header, so its address names this tab's key. */
export const withIdentity = (url) =>
  caller?.key_id ? `${url}${url.includes("?") ? "&" : "?"}signed_in_as=${caller.key_id}` : url;

/** @type {<R extends Route<"get">>(route: R, params?: Params<R, "get">) => string} */
export const address = /** @type {any} */ ((route, params) => withIdentity(locate(route, params)));

const unreachable = () => new ApiError(0, "unreachable", "The server can't be reached. Check your connection.");

/**
 * What the browser holds now, which another tab may have changed.
 * @returns {Promise<{ is_sent: boolean, csrf: string | null }>}
 */
export async function credential() {
  const response = await fetch("studio/credential").catch(() => null);
  if (!response?.ok) throw unreachable();
  return response.json();
}

/**
 * @param {string} method
 * @param {string} route
 * @param {RequestOptions<object> & { body?: unknown }} [options]
 * @returns {Promise<Response>}
 */
export async function send(method, route, options = {}) {
  const { params, body, headers, signal, keepalive } = options;
  const who = headers?.Authorization ? null : caller;
  const isForm = body instanceof FormData;
  const response = await fetch(locate(route, params), {
    method,
    keepalive,
    cache: "no-store",
    signal: signal ?? (isForm ? undefined : AbortSignal.timeout(PATIENCE_MS)),
    body: isForm ? body : body === undefined ? null : stringify(body),
    headers: {
      ...(who?.key_id && { "X-Signed-In-As": who.key_id }),
      ...(who?.csrf && method !== "GET" && { "X-CSRF-Token": who.csrf }),
      ...(bearer && { Authorization: `Bearer ${bearer}` }),
      ...headers,
    },
  }).catch((error) => {
    throw signal?.aborted ? error : unreachable();
  });
  if (response.ok) return response;
  /** @type {Partial<Api["ErrorResponse"]>} */
  const { error } = await response.json().catch(() => ({}));
  const failure = new ApiError(
    response.status,
    error?.code,
    error?.message ?? `The server answered ${response.status}.`,
  );
  if (!who || who !== caller) throw failure;
  if (failure.code === "csrf_failed") {
    // The same key has signed in again in another tab. Nothing was applied, so the request can be sent again.
    const { csrf } = await credential();
    if (csrf !== who.csrf && who === caller) {
      who.csrf = csrf;
      return send(method, route, options);
    }
  }
  if (failure.status === 401 || failure.code === "signin_changed") {
    caller = null;
    signInLost(failure);
  }
  throw failure;
}

async function request(method, route, options) {
  const text = await (await send(method, route, options)).text();
  return text ? parse(text) : null;
}

/** @type {Read<"get">} */
export const get = (route, params) => request("GET", route, { params });
/** @type {Read<"delete">} */
export const remove = (route, params) => request("DELETE", route, { params });
/** @type {Write<"post">} */
export const post = (route, body, options) => request("POST", route, { body, ...options });
/** @type {Write<"put">} */
export const replace = (route, body, options) => request("PUT", route, { body, ...options });
/** @type {Write<"patch">} */
export const patch = (route, body, options) => request("PATCH", route, { body, ...options });

/**
 * The first `count` items of a list. The server ends a page of large items early, so this may take several requests.
 * @returns {Promise<ListPage>}
 */
export async function getSome(route, params, count) {
  /** @type {ListPage} */
  let page = { data: [], next_cursor: params.cursor };
  do {
    const limit = Math.min(count - page.data.length, 1000);
    const next = await request("GET", route, { params: { ...params, limit, cursor: page.next_cursor } });
    page = { ...next, data: [...page.data, ...next.data] };
  } while (page.next_cursor && page.data.length < count);
  return page;
}

/** @type {<R extends ListRoute>(route: R, params?: Params<R, "get">) => Promise<Item<R>[]>} */
export const getAll = /** @type {any} */ (async (route, params) => (await getSome(route, params ?? {}, Infinity)).data);
