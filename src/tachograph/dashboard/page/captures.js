// Profiles and stacks of live processes: taking them, and those kept with the run.
import { updateView, view } from "address";
import { h } from "dom";
import { Feed, problem, redraw } from "feed";
import { elapsed } from "format";
import { get, pathOf, post } from "source";
import { flameOf } from "widgets";

const DEFAULT_PROFILE_SECONDS = 10;
const MAX_PROFILE_SECONDS = 300; // as the server has it

// By run. A profile that is being taken outlasts a change of tab.
const pendingOf = new Map();

export class Captures {
  constructor(run, signal) {
    Object.assign(this, { path: pathOf(run), signal });
    if (!pendingOf.has(run)) pendingOf.set(run, h(".pending"));
    this.pending = Object.assign(pendingOf.get(run), { shownBy: this });
    this.list = h(".kept");
    this.result = h(".result");
    const ask = async (signal) => {
      const notes = await get(`${this.path}/captures`, {}, signal);
      const key = (notes.find((note) => note.id === view.capture) ?? notes[0])?.id;
      return [notes, key && (await get(`${this.path}/captures/${key}`, {}, signal))];
    };
    this.feed = new Feed(signal, ask, ([notes, capture]) => this.show(notes, capture));
    this.card = h("section.card.captures", { hidden: true, ariaLabel: "Profiles and stacks kept with this run" }, this.list, this.result);
    this.element = h("", this.pending, this.feed.status, this.card);
  }

  show(notes, capture) {
    this.card.hidden = !capture;
    if (!capture) return;
    const entry = (note) =>
      h("button.plain", { key: note.id, ariaPressed: note.id === capture.note.id, onclick: () => this.open(note.id) },
        h("strong", `${note.kind === "stacks" ? "Stacks" : "Memory"} of pid ${note.pid}, ${elapsed(note.time, 1)} in`),
        h("span.faint", `${note.summary} On ${note.node}.`));
    redraw(this.list, [notes, capture.note], () => [h("h2", "Kept with this run"), notes.map(entry)]);
    redraw(this.result, capture.note, () => (capture.flame ? flameOf(capture.flame) : capture.stacks.map(stacksOf)));
  }

  open(capture) {
    updateView({ capture });
    return this.feed.refresh();
  }

  async take(kind, request) {
    const what = kind === "stacks" ? `Reading the stacks of pid ${request.pid}…` : `Watching pid ${request.pid} for ${elapsed(request.seconds, 1)}…`;
    const waiting = h(".card.padded.waiting", { role: "status" }, what, h("span.track", h("span", { style: { animationDuration: `${request.seconds ?? 1}s` } })));
    for (const old of this.pending.querySelectorAll(".problem")) old.remove();
    this.pending.append(waiting);
    waiting.scrollIntoView({ block: "nearest" });
    try {
      const capture = await post(`${this.path}/${kind}`, request);
      const { shownBy } = this.pending;
      if (!shownBy.signal.aborted) {
        if (request.native) updateView({ frames: "all" });
        await shownBy.open(capture.note.id);
        shownBy.card.scrollIntoView({ block: "nearest" });
      }
      waiting.remove();
    } catch (error) {
      waiting.replaceWith(problem(error));
    }
  }

  openProfileDialog(node, process) {
    const seconds = h("input", { type: "number", value: DEFAULT_PROFILE_SECONDS, min: 1, max: MAX_PROFILE_SECONDS, required: true });
    const leaks = h("input", { type: "checkbox", checked: true });
    const native = h("input", { type: "checkbox", disabled: true });
    const exact = h("input", { type: "checkbox", onchange: () => Object.assign(native, { disabled: !exact.checked, checked: false }) });
    const option = (box, label, text) => h("", h("label", box, label), h("p.faint", text));
    const onsubmit = (event) => {
      event.preventDefault();
      dialog.close();
      this.take("profile", { node, pid: process.pid, seconds: seconds.valueAsNumber, leaks: leaks.checked, exact: exact.checked, native: native.checked });
    };
    const dialog = h("dialog.card", { ariaLabel: "Profile memory", onclose: () => dialog.remove() },
      h("form", { onsubmit },
        h("h2", `Profile the memory of pid ${process.pid}, ${process.name}`),
        h("label", "Duration", seconds, "seconds"),
        option(leaks, "Leaks", "Only what is allocated in that time and not freed."),
        option(exact, "Exact", "Traces every allocation with memray. That slows the process, and attaching can hang it."),
        option(native, "Native", "C and C++ frames too. Needs Exact."),
        h(".controls", h("span.spacer"), h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), h("button.primary", "Start"))));
    this.element.append(dialog);
    dialog.showModal();
  }
}

function stacksOf(dump) {
  const frame = (at) =>
    h(`li.${at.own ? "mine" : ""}`, h("code", at.function), " ", h("span.faint", at.line ? `${at.file}:${at.line}` : at.file), at.source && h("p", h("code.source", at.source)));
  return h(".stacks",
    h("h2", dump.label),
    h("p.faint", dump.error ?? (dump.threads.length ? "Innermost call first." : "No thread is running Python code."),
      dump.time !== null && ` The process could not be reached: this was recorded ${elapsed(dump.time)} in.`),
    dump.threads.map((thread) => [h("h3", thread.name ?? "Unnamed thread", thread.waits && h("span.faint", `waiting ${thread.waits}`)), h("ol", thread.stack.map(frame))]));
}
