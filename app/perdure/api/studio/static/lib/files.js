// Which addresses name a stored file. Nothing else is ever loaded into the page.
import { withIdentity } from "./api.js";

const STORED = /^(?:\.?\/?v1\/(?:files|media)\/)?((?:uploads|runs)\/[^/]+\/.+)$/s;
const KINDS = {
  image: /\.(png|jpe?g|gif|webp|avif|bmp)$/i,
  audio: /\.(mp3|wav|ogg|oga|m4a|flac|aac|opus)$/i,
  video: /\.(mp4|webm|mov|ogv)$/i,
};

/** The stored path that a reference names, or null. With `runId`, a bare name is in that run's workspace. */
export function storedPath(reference, runId) {
  const isBareName = runId && /^[^:/#?][^:]*$/.test(reference);
  const found = STORED.exec(reference)?.[1] ?? (isBareName ? `runs/${runId}/${reference.replace(/^\.\//, "")}` : null);
  return found?.split("/").every((name) => !["", ".", ".."].includes(name)) ? found : null;
}

export const fileAddress = (route, stored) =>
  withIdentity(`v1/${route}/${stored.toWellFormed().split("/").map(encodeURIComponent).join("/")}`);
export const fileName = (stored) => stored.split("/").at(-1);
export const kindOf = (name) => Object.keys(KINDS).find((kind) => KINDS[kind].test(name)) ?? "file";
