// A plotly chart that is drawn only once it is near the screen.
// Plotly reads markup in text, so it is given numbers alone. Names, the cursor and the zoom are ours.
import { h } from "dom";

export const MARGIN_PIXELS = 62; // on each side, for an axis
export const GRID = "rgba(128,138,152,0.18)";

// How far outside the page, or a scrolling list, a chart is already drawn.
const PAGE_LOOKAHEAD_PIXELS = 300;
const LIST_LOOKAHEAD_PIXELS = 100;

const nearby = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting && target.isConnected) continue;
    nearby.unobserve(target);
    if (target.isConnected) Plotly.react(target, ...target.figure(), { staticPlot: true });
  }
}, { rootMargin: `${PAGE_LOOKAHEAD_PIXELS}px`, scrollMargin: `${LIST_LOOKAHEAD_PIXELS}px` });

export const chart = () => h(".chart", { ariaHidden: true });

/** Draws a chart on the shared time `axis`. `figure` gives the traces and the rest of the layout. */
export function plot(element, axis, height, figure) {
  element.style.height = `${height}px`;
  element.figure = () => {
    const [traces, { pad = 0, ...layout }] = figure();
    return [traces, {
      width: axis.pixels + 2 * MARGIN_PIXELS, height, showlegend: false,
      margin: { l: MARGIN_PIXELS, r: MARGIN_PIXELS, t: pad, b: pad, autoexpand: false },
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { size: 10, family: "system-ui, sans-serif" },
      xaxis: { type: "linear", range: [...axis.range], tickvals: axis.ticks.map((tick) => tick.time), showticklabels: false, zeroline: false, gridcolor: GRID },
      ...layout,
    }];
  };
  nearby.observe(element);
}

export const translucent = (colour, opacity) => `rgba(${colour.match(/\w\w/g).map((part) => parseInt(part, 16))},${opacity})`;

/** The place in sorted `times` that is nearest to `time`. */
export function nearest(times, time) {
  const after = times.findIndex((each) => each >= time);
  if (after < 0) return times.length - 1;
  return after > 0 && time - times[after - 1] < times[after] - time ? after - 1 : after;
}

/** Makes `elements` the children of `parent`, and leaves them be if they already are. */
export function arrange(parent, elements) {
  const isSame = parent.children.length === elements.length && elements.every((element, index) => parent.children[index] === element);
  if (isSame) return;
  const focused = document.activeElement;
  parent.replaceChildren(...elements);
  if (parent.contains(focused)) focused.focus({ preventScroll: true });
}

/** One part for each of `keys`: that in `parts` if there is one, or else a new one. */
export const reused = (parts, keys, make) => new Map(keys.map((key) => [key, parts.get(key) ?? make(key)]));
