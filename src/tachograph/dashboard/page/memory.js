// Flame graphs from the record: of the whole run, and of a stretch selected on the timeline.
import { updateView, view } from "address";
import { fill, h } from "dom";
import { Feed } from "feed";
import { elapsed } from "format";
import { get, pathOf, report } from "source";
import { choice, chosenNode, flameOf, nodePicker } from "widgets";

const MOMENTS = { peak: "At the peak", end: "At the end", growth: "Growth in the second half", "gpu-held": "GPU memory", time: "Where the time went" };
const QUESTIONS = { growth: "What grew", "gpu-growth": "What grew on the GPU", time: "Where the time went" };
const TIME_PRECISION_SHARE = 1 / 50; // of a stretch, in its heading

function flameFeed(signal, ask) {
  const place = h(".flame-place");
  const feed = new Feed(signal, ask, (data) => void fill(place, flameOf(data)));
  feed.onFailure = () => fill(place);
  return [feed, place];
}

export function memoryTab(run, overview, signal) {
  const moment = () => (Object.hasOwn(MOMENTS, view.at) ? view.at : "peak");
  const [feed, place] = flameFeed(signal, (signal) => {
    const node = chosenNode(overview.nodes);
    if (["peak", "end"].includes(moment())) return get(`${pathOf(run)}/held`, { node, at: moment() }, signal);
    if (moment() === "gpu-held") return get(`${pathOf(run)}/gpu-held`, { node }, signal);
    return get(`${pathOf(run)}/${moment()}`, { node, start: null, end: null }, signal);
  });
  const labels = overview.run.cause === "running" ? { ...MOMENTS, end: "Latest" } : MOMENTS;
  const choose = (at) => {
    updateView({ at });
    feed.refresh();
  };
  return h(".card.padded",
    h(".controls.lead",
      choice("Moment", labels, moment(), choose),
      nodePicker(overview.nodes, () => feed.refresh()),
      !report && h("span.faint", "For any other stretch, select it on the timeline.")),
    feed.status, place);
}

/** A stretch's flame graph. `node` has an id, and a name if that is worth saying. */
export function stretchDrawer(run, [start, end], node, signal, { onZoom, onClose, onSwitch }) {
  const shown = Object.hasOwn(QUESTIONS, view.show) ? view.show : "growth";
  const others = Object.keys(QUESTIONS).filter((each) => !report && each !== shown && (node.hasTensors || each !== "gpu-growth"));
  const [feed, place] = flameFeed(signal, (signal) => get(`${pathOf(run)}/${shown}`, { node: node.id, start, end }, signal));
  const step = (end - start) * TIME_PRECISION_SHARE;
  return h("aside.drawer", { ariaLabel: QUESTIONS[shown], tabIndex: -1, onkeydown: (event) => event.key === "Escape" && onClose() },
    h(".controls.lead",
      h("h2", `${QUESTIONS[shown]} from ${elapsed(start, step)} to ${elapsed(end, step)}`, node.name && ` on ${node.name}`),
      others.map((other) => h("button", { onclick: () => onSwitch(other) }, QUESTIONS[other])),
      h("span.spacer"),
      h("label", h("input.taller", { type: "checkbox" }), "Taller"),
      h("button", { onclick: onZoom }, "Zoom to this stretch"),
      h("button", { onclick: onClose }, "Close")),
    h(".scroll", feed.status, place));
}
