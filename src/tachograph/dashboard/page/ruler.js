// The time axis that all rows share, and the markers above it.
import { fill, h } from "dom";
import { redraw } from "feed";
import { elapsed, timeTicks } from "format";

const PRECEDENCE = ["kill", "xid", "finding", "mark", "exit"]; // for the room to show a label
const LETTER_PIXELS = 6.6;
const MAX_LABEL_CHARACTERS = 28;
const LABEL_PADDING_PIXELS = 12;
const MAX_LANES = 3;
const MIN_AXIS_PIXELS = 50;
const TIME_PRECISION_SHARE = 1 / 300; // of the view, in the cursor's time

export class Axis {
  /** `area` is an element as wide as the charts' plots. */
  constructor(range, area) {
    Object.assign(this, { range, area, pixels: Math.max(MIN_AXIS_PIXELS, area.clientWidth), span: range[1] - range[0] });
    this.ticks = timeTicks(range, this.pixels);
  }

  has(time) { return this.range[0] <= time && time <= this.range[1]; }
  clamp(time) { return Math.min(this.range[1], Math.max(this.range[0], time)); }
  share(time) { return (this.clamp(time) - this.range[0]) / this.span; }
  timeAt(clientX) { return this.range[0] + ((clientX - this.area.getBoundingClientRect().left) / this.pixels) * this.span; }
  at(time) { return { left: `${100 * this.share(time)}%` }; }
  across(start, end) { return { ...this.at(start), width: `${100 * (this.share(end) - this.share(start))}%` }; }
  format(time) { return elapsed(time, this.span * TIME_PRECISION_SHARE); }
}

export const labelOf = (marker) => marker.label + (marker.count > 1 ? ` ×${marker.count}` : "");

export class Ruler {
  /** `onPoint` gets the marker that is pointed at, or null; `onChoose` the one that is pressed. */
  constructor(onPoint, onChoose) {
    Object.assign(this, { onPoint, onChoose });
    this.lanes = h(".lanes");
    this.ticks = h(".ticks");
    this.element = h(".ruler", this.lanes, this.ticks);
  }

  draw(markers, axis) {
    fill(this.ticks, axis.ticks.map(({ time, label }) => h("span", { style: axis.at(time) }, label)));
    const inView = markers.filter((marker) => marker.time <= axis.range[1] && (marker.end ?? marker.time) >= axis.range[0]);
    const stretches = Map.groupBy(inView.filter((marker) => marker.end !== null), (marker) => marker.label);
    const band = (marker) => this.button(marker, "band", axis.across(marker.time, marker.end), labelOf(marker));
    redraw(this.lanes, [inView, axis.range, axis.pixels], () => [
      // The verdict lists every finding; here they must leave room for the rows.
      [...stretches.values()].slice(0, MAX_LANES).map((alike) => h(".lane", alike.map(band))),
      h(".lane", this.flags(inView.filter((marker) => marker.end === null), axis)),
    ]);
  }

  flags(markers, axis) {
    const taken = [];
    const rank = (marker) => PRECEDENCE.indexOf(marker.kind) - (marker.is_fault ? PRECEDENCE.length : 0);
    return markers.toSorted((a, b) => rank(a) - rank(b)).map((marker) => {
      const text = labelOf(marker).length > MAX_LABEL_CHARACTERS ? `${labelOf(marker).slice(0, MAX_LABEL_CHARACTERS - 1)}…` : labelOf(marker);
      const [x, width] = [axis.share(marker.time) * axis.pixels, text.length * LETTER_PIXELS + LABEL_PADDING_PIXELS];
      const isFlipped = x + width > axis.pixels;
      const [left, right] = isFlipped ? [x - width, x] : [x, x + width];
      const hasRoom = taken.every(([from, to]) => right < from || left > to);
      if (hasRoom) taken.push([left, right]);
      return this.button(marker, `flag.${isFlipped ? "flipped" : ""}.${hasRoom ? "labelled" : ""}`, axis.at(marker.time), hasRoom && text);
    });
  }

  button(marker, classes, style, text) {
    return h(`button.marker.${classes}.${marker.kind}.${marker.is_fault ? "fault" : ""}`, {
      style, tabIndex: marker.end === null ? -1 : 0, key: `${marker.node} ${marker.label}`, ariaLabel: marker.text,
      onpointerenter: () => this.onPoint(marker), onpointerleave: () => this.onPoint(null), onclick: () => this.onChoose(marker),
    }, text);
  }
}
