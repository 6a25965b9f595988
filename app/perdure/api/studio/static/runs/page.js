import { BATCHES, batchesView } from "./batches.js";
import { listView } from "./list.js";
import { runView } from "./run.js";

/** @param {Place} place */
export function show(place) {
  if (place.address.startsWith(BATCHES)) return batchesView(place);
  return place.part ? runView(place, decodeURIComponent(place.part)) : listView(place);
}
