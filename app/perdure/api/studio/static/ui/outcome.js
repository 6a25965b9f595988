// An outcome as the server words it.
import { h } from "../lib/dom.js";

/** @param {{ code: string, label: string, tone: string }} outcome */
export const outcomeBadge = ({ code, label, tone }) => h("span.badge", { "data-tone": tone, "data-code": code }, label);
