import { listView } from "./list.js";
import { runView } from "./run.js";

export const show = (place) => (place.part ? runView(decodeURIComponent(place.part), place.signal) : listView(place));
