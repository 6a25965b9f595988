import { svg } from "../lib/dom.js";

const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  runs: "M4 6h8M8 12h9M13 18h7",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  manage: "M4 7h9m4 0h3M4 17h3m4 0h9M13 7a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
  policy: "M12 3l7 3v5c0 4.5-2.8 8.2-7 10-4.2-1.8-7-5.5-7-10V6zM9 12l2.2 2.2L15 10",
  leave: "M10 4H5v16h5M10 12h10m-4-4l4 4-4 4",
  theme: `${RING}M12 3v18M12 8l4-4M12 14l7.5-7M12 20l9-8.5`,
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  alert: "M12 4l9 16H3zM12 10v4m0 3v.1",
  clock: `${RING}M12 7v5l3 2`,
  model: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  tool: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  agent: "M5 4v7a3 3 0 0 0 3 3h11m-4-4l4 4-4 4",
  parallel: "M8 5v14M16 5v14",
  attach: "M19 11l-7.5 7.5a4.5 4.5 0 0 1-6.4-6.4L13 4.3a3 3 0 0 1 4.3 4.3L9.5 16.3a1.4 1.4 0 0 1-2-2L14 8",
  download: "M12 4v11m-4-4l4 4 4-4M5 20h14",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  next: "M9 6l6 6-6 6",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
