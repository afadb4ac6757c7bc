// A row's series as plotly traces. An unknown value breaks a line, and is never drawn as 0.
import { translucent } from "chart";

const MIN_OUTLINED_SHARE = 0.005; // of the stack; a line would make a thinner layer look larger than it is

const isKnown = (value) => value !== null && value !== undefined;

/** The series' traces, and the highest value that they draw. */
export function tracesOf(series, times, yaxis) {
  const layers = series.filter((each) => each.style === "stack");
  let floor = times.map((_, at) => (layers.some((layer) => isKnown(layer.values[at])) ? 0 : null));
  const traces = [];
  for (const { values, colour } of layers) {
    const top = floor.map((base, at) => (base === null ? null : base + (values[at] ?? 0)));
    const edge = top.map((value, at) => (values[at] > MIN_OUTLINED_SHARE * value ? value : null));
    traces.push(area(times, floor, top, translucent(colour, 0.55)), line(times, edge, colour, 1));
    floor = top;
  }
  if (layers.length) traces.push(...dots(times, floor, layers[0].colour));
  for (const { style, values, low, high, colour, isShaded } of series.toReversed()) {
    if (style === "limit") traces.push(line(times, values, colour, 1.3, "5px,4px"));
    if (style !== "line") continue;
    if (isShaded) traces.push(area(times, times.map(() => 0), low ?? values, translucent(colour, 0.12)));
    // Outlined, or a spike of one sample would be too thin to see.
    if (high) traces.push(area(times, low, high, translucent(colour, 0.25), translucent(colour, 0.45)));
    traces.push(line(times, values, colour, 1.4), ...dots(times, values, colour));
  }
  const highest = Math.max(0, ...traces.map((trace) => trace.y.reduce((most, value) => Math.max(most, value), 0)));
  return { traces: traces.map((trace) => ({ ...trace, yaxis })), highest };
}

const line = (x, y, color, width, dash = "solid") => ({ x, y, mode: "lines", line: { color, width, dash } });

/** Dots for samples with a gap on both sides, which make neither a line nor an area. */
function dots(x, y, color) {
  const lone = [...y.keys()].filter((at) => isKnown(y[at]) && !isKnown(y[at - 1]) && !isKnown(y[at + 1]));
  return lone.length ? [{ x: lone.map((at) => x[at]), y: lone.map((at) => y[at]), mode: "markers", marker: { color, size: 4 } }] : [];
}

/** A closed shape for each unbroken stretch, since plotly's own fills bridge gaps. */
function area(times, lower, upper, fillcolor, outline = null) {
  const [x, y] = [[], []];
  let stretch = [];
  for (let at = 0; at <= times.length; at++) {
    if (isKnown(upper[at])) {
      stretch.push(at);
    } else if (stretch.length) {
      const back = stretch.toReversed();
      x.push(...stretch.map((each) => times[each]), ...back.map((each) => times[each]), null);
      y.push(...stretch.map((each) => upper[each]), ...back.map((each) => lower[each]), null);
      stretch = [];
    }
  }
  return { x, y, mode: "lines", fill: "toself", fillcolor, line: { width: outline ? 0.7 : 0, color: outline ?? fillcolor } };
}
