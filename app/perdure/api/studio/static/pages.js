// Studio's pages, in the order of the navigation. `styles` names files in styles/, which are loaded with the page.

/** @type {Record<string, { title: string, right: Api["Me"]["rights"][0], load: () => Promise<any>, icon?: string, styles?: string[], wholeTenant?: boolean }>} */
export const PAGES = {
  inbox: { title: "Inbox", right: "read", load: () => import("./inbox/page.js") },
  runs: { title: "Runs", right: "read", load: () => import("./runs/page.js") },
  chat: { title: "Chat", right: "run", load: () => import("./chat/page.js") },
  policy: {
    title: "Policy",
    right: "read",
    wholeTenant: true,
    load: () => import("./policy/page.js"),
    styles: ["policy"],
  },
  manage: { title: "Manage", right: "read", load: () => import("./manage/page.js") },
};
