// The view, kept in the address's fragment so that it can be shared and survives a reload.

// A notebook shows the page in a frame that has no address of its own.
const hasAddress = location.protocol !== "about:";

export let view = {};

export function readAddress() {
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Changes the view, and drops its empty values. A `step` is one that the Back button undoes. */
export function updateView(changes, { step = false } = {}) {
  const entries = Object.entries({ ...view, ...changes }).filter(([, value]) => value || value === 0);
  view = Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
  const fragment = `#${new URLSearchParams(view)}`.replaceAll("%2C", ",");
  if (hasAddress && fragment !== location.hash) history[step ? "pushState" : "replaceState"](null, "", fragment);
}

/** A stretch of time from the view, such as `zoom=10,25.5`; or null. */
export function stretchAt(name) {
  const [start, end] = (view[name] ?? "").split(",").map(Number);
  return start >= 0 && end > start && Number.isFinite(end) ? [start, end] : null;
}
