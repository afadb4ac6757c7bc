// Keeps a part of the page up to date, and says when it is waiting or has failed.
import { fill, h } from "dom";
import { prose } from "format";
import { report } from "source";

const MIN_PAUSE_MS = 2000;
const MAX_PAUSE_MS = 20000;
const MAX_PRESS_MS = 1500;
const HIDDEN_POLL_MS = 500; // between checks that the tab is in front again
const PAUSE_PER_WAIT = 5; // times the last answer's delay, since the server may share its cores with the job

// A button that is redrawn between press and release loses the click.
let released = Promise.resolve();
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    const done = () => setTimeout(resolve);
    for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, done, { once: true });
    setTimeout(resolve, MAX_PRESS_MS); // a menu keeps its release to itself
  });
});

/** Redrawing would drop a selection of text, so live updates wait while there is one. */
async function deselected(signal) {
  while (!getSelection().isCollapsed && !signal.aborted) {
    document.body.classList.add("paused");
    await new Promise((resolve) => document.addEventListener("selectionchange", resolve, { once: true }));
  }
  document.body.classList.remove("paused");
}

export const empty = (heading, text) => h(".empty", h("strong", heading), text && h("p", prose(text)));

export function problem(error, retry) {
  const sentence = error.message.replace(/^(?!tacho )[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/\w$/, "$&.");
  return h(".problem", { role: "alert" }, h("span", prose(sentence)), retry && h("button", { onclick: retry }, "Try again"));
}

export class Feed {
  /** Polls with `ask`. `show` gets each answer, and returns whether more may come. `signal` ends it all. */
  constructor(signal, ask, show) {
    Object.assign(this, { signal, ask, show });
    this.status = h(".status", h(".loading", { role: "status" }, "Loading…"));
    this.first = Promise.resolve().then(() => this.refresh());
  }

  /** Asks now, and drops the answer to any earlier question. */
  async refresh(isPoll = false) {
    this.latest?.abort();
    this.latest = new AbortController();
    const signal = AbortSignal.any([this.signal, this.latest.signal]);
    // The first answer also waits for scripts and indexes, and so says little about the next.
    const began = this.isLive ? performance.now() : Infinity;
    let waited;
    this.status.ariaBusy = true;
    try {
      const answer = await this.ask(signal);
      waited = performance.now() - began;
      await released;
      if (isPoll) await deselected(signal);
      if (signal.aborted) return;
      fill(this.status);
      this.isLive = this.show(answer) && !report;
    } catch (error) {
      if (signal.aborted) return;
      fill(this.status, problem(error, !report && !error.isClientError && (() => this.refresh())));
      this.onFailure?.(error);
    }
    this.status.ariaBusy = false;
    const again = () => signal.aborted || (document.hidden ? setTimeout(again, HIDDEN_POLL_MS) : this.refresh(true));
    const pause = Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, PAUSE_PER_WAIT * (waited ?? performance.now() - began)));
    if (this.isLive) setTimeout(again, pause);
  }
}

/** Redraws only if `answer` has changed, and keeps the focus on the control with the same `key`. */
export function redraw(element, answer, draw) {
  const state = JSON.stringify(answer);
  if (element.state === state) return;
  const key = element.contains(document.activeElement) && document.activeElement.key;
  element.state = state;
  fill(element, draw(answer));
  if (key) [...element.querySelectorAll("a, button")].find((control) => control.key === key)?.focus({ preventScroll: true });
}
