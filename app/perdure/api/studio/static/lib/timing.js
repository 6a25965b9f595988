// Waiting and repeating, all of which stops with a signal.

export function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", done);
  });
}

export async function untilVisible(signal) {
  if (!document.hidden || signal.aborted) return;
  await new Promise((resolve) => {
    document.addEventListener("visibilitychange", resolve, { once: true, signal });
    signal.addEventListener("abort", resolve, { once: true });
  });
}

/** Runs `work` again and again while the tab is in view. A failure is left for the next round. */
export async function repeat(ms, signal, work) {
  while (true) {
    await pause(ms, signal);
    await untilVisible(signal);
    if (signal.aborted) return;
    await attempt(work);
  }
}

/** Returns a function that asks for `work`. Rounds never overlap, and many requests make one round. */
export function coalesced(ms, signal, work) {
  let isWanted = false;
  let isBusy = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    while (isWanted && !signal.aborted) {
      isWanted = false;
      const shouldRetry = await attempt(work);
      isWanted ||= shouldRetry;
      await pause(shouldRetry ? 2000 : ms, signal);
    }
    isBusy = false;
  };
}

/** True if it failed in a way that may pass. The stream of changes is what tells of an outage. */
async function attempt(work) {
  try {
    await work();
    return false;
  } catch (error) {
    if (error.status === undefined) reportError(error);
    return Boolean(error.isPassing);
  }
}
