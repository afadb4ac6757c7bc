// A lane for each rank, which shows what its main thread did; and the rate of the job's steps.
import { arrange, MARGIN_PIXELS, nearest } from "chart";
import { fill, h } from "dom";
import { counted } from "format";
import { Row } from "rows";

const PHASES = {
  computing: ["Computing", "#14a884"], gpu: ["Waiting for the GPU", "#3b82f6"], data: ["Waiting for data", "#f08c2e"],
  peers: ["Waiting for peers", "#9b6cf0"], other: ["Starting, asleep or without a core", "#8b96a6"],
};
const SHORT_NAMES = { computing: "computing", gpu: "GPU", data: "data", peers: "peers", other: "other" };
const SOURCES = { output: "its output", marks: "its marks", collectives: "its collectives" };
const LANE_PIXELS = 24;
const PHASES_IN_LEGEND = 2;
const RATE_COLOUR = "#3b82f6";

export class Lanes {
  constructor() {
    this.heading = h("h2");
    this.key = h("span.scales");
    this.list = h(".lanes");
    this.rate = new Row();
    this.element = h("section.ranks", { hidden: true }, h(".controls", this.heading, h("span.spacer"), this.key), this.list, this.rate.element);
    this.lanes = [];
  }

  draw(data, axis) {
    this.data = data;
    this.element.hidden = !data?.lanes.length && !data?.steps;
    if (this.element.hidden) return;
    const more = data.left_out > 0 && h("span.faint", `those that waited least, without ${counted(data.left_out, "other")}`);
    fill(this.heading, "Main threads", more);
    const seen = Object.entries(PHASES).filter(([phase]) => data.lanes.some((lane) => lane.percents[phase].some(Boolean)));
    fill(this.key, seen.map(([, [label, color]]) => h("span.entry", h("span.swatch.stack", { style: { color } }), label)));
    this.lanes = data.lanes.map((lane) => ({ lane, value: h("span.faint") }));
    arrange(this.list, this.lanes.map(({ lane, value }) =>
      h(".strip.rank", { node: lane.node }, h(".side", h("strong", { title: lane.label }, lane.label), value), h(".chart", { ariaHidden: true }, picture(lane, axis)))));
    this.rate.element.hidden = !data.steps;
    if (!data.steps) return;
    // Slow steps are counted by the minute, or their rate would read as 0.
    const [unit, factor] = Math.max(...data.steps.values) < 1 ? ["minute", 60] : ["second", 1];
    const series = { id: "steps", label: `from ${SOURCES[data.steps.source]}`, style: "line", values: data.steps.values.map((each) => each * factor), colour: RATE_COLOUR, isShaded: true };
    this.rate.draw([{ id: "steps", kind: "steps", gpu: null, title: `Steps a ${unit}`, unit: "count", series: [series] }], data.steps.times, axis);
  }

  /** Shows the largest shares at `time`; or with none, over all that is in view. */
  read(time, axis) {
    if (this.element.hidden) return;
    const [from, to] = time === null ? axis.range : [time, time];
    for (const { lane, value } of this.lanes) {
      const places = [...lane.starts.keys()].filter((at) => lane.starts[at] <= to && from <= lane.ends[at]);
      const sum = (amountAt) => places.reduce((total, at) => total + amountAt(at) * (lane.ends[at] - lane.starts[at]), 0);
      const shares = Object.keys(PHASES).map((phase) => [phase, Math.round(sum((at) => lane.percents[phase][at]) / sum(() => 1))]);
      const largest = shares.filter(([, share]) => share > 0).sort((a, b) => b[1] - a[1]).slice(0, PHASES_IN_LEGEND);
      value.textContent = largest.map(([phase, share]) => `${share}% ${SHORT_NAMES[phase]}`).join(", ");
    }
    const times = this.data.steps?.times ?? [];
    const at = time >= times[0] && time <= times.at(-1) ? [nearest(times, time)] : [];
    if (times.length) this.rate.read(time === null ? [...times.keys()] : at);
  }
}

function picture(lane, { pixels, range: [start, end] }) {
  const [width, height] = [pixels, LANE_PIXELS].map((each) => Math.round(each * devicePixelRatio));
  const style = { display: "block", width: `${pixels}px`, height: `${LANE_PIXELS}px`, marginLeft: `${MARGIN_PIXELS}px` };
  const canvas = h("canvas", { width, height, style });
  const context = canvas.getContext("2d");
  const x = (time) => Math.round(((time - start) / (end - start)) * width);
  for (const [at, from] of lane.starts.entries()) {
    let bottom = height;
    for (const [phase, [, colour]] of Object.entries(PHASES)) {
      const part = (lane.percents[phase][at] / 100) * height;
      context.fillStyle = colour;
      context.fillRect(x(from), (bottom -= part), x(lane.ends[at]) - x(from), part);
    }
  }
  return canvas;
}
