// What the pointer and the keys do to a timeline.

const MIN_DRAG_PIXELS = 5;
const STEPS_ACROSS = 50; // presses of an arrow key
const WHEEL_PIXELS_PER_E = 200; // of scrolling, which zoom by a factor of e
const MAX_WHEEL_EXPONENT = 0.4; // for one event, since a mouse's wheel moves in large steps

export const ZOOM_FACTOR = 2;
export const KEYS = "← → cursor · Shift+← → select, then Enter · + − zoom · 0 whole run · [ ] markers";

export function listen(timeline) {
  const { element } = timeline;
  const timeOf = (event) => timeline.axis.clamp(timeline.axis.timeAt(event.clientX));
  const isOnPlot = (event) =>
    timeline.axis && event.target.closest(".chart, .ruler") && !event.target.closest("button");
  let drag = null;
  let anchor = null; // where a selection by keyboard began

  element.onpointerdown = (event) => {
    if (event.button || !isOnPlot(event)) return;
    drag = { x: event.clientX, time: timeOf(event), row: event.target.closest(".row"), node: event.target.closest(".node, .strip")?.node, isOnStrip: Boolean(event.target.closest(".strip")) };
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    timeline.pointerX = drag || isOnPlot(event) ? event.clientX : null;
    if (drag) timeline.shade(ordered(drag.time, timeOf(event)));
    if (drag || isOnPlot(event)) timeline.point(timeOf(event));
    else if (!event.target.closest(".marker")) timeline.point(null);
  };
  element.onpointerleave = () => {
    timeline.pointerX = null;
    timeline.point(null);
  };
  element.onpointercancel = () => {
    drag = null;
    timeline.shade();
  };
  element.onpointerup = (event) => {
    if (!drag) return;
    const { x, time, row, node, isOnStrip } = drag;
    const stretch = ordered(time, timeOf(event));
    element.onpointercancel();
    if (Math.abs(event.clientX - x) < MIN_DRAG_PIXELS) return isOnStrip && timeline.openNode(node);
    if (timeline.canSelect && timeline.dragSelects !== event.shiftKey) timeline.select(stretch, node, row);
    else timeline.zoom(stretch);
  };
  // The pointer's capture has made the whole timeline the target of a click on a plot.
  element.addEventListener("dblclick", (event) => event.target === element && timeline.zoom(null));
  element.addEventListener("wheel", (event) => {
    if (!isOnPlot(event) || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    scale(timeline, Math.exp(Math.max(-MAX_WHEEL_EXPONENT, Math.min(MAX_WHEEL_EXPONENT, event.deltaY / WHEEL_PIXELS_PER_E))), timeOf(event));
  }, { passive: false });

  timeline.plots.onkeydown = (event) => {
    const { axis, cursor } = timeline;
    if (!axis || event.target !== timeline.plots || event.ctrlKey || event.metaKey || event.altKey) return;
    const here = cursor ?? axis.range[0] + axis.span / 2;
    const move = (time) => {
      anchor = event.shiftKey && timeline.canSelect ? anchor ?? here : null;
      if (!axis.has(time)) timeline.zoom(axis.range.map((edge) => edge + time - axis.clamp(time)));
      timeline.point(timeline.axis.clamp(time));
      timeline.shade(anchor === null ? undefined : ordered(anchor, timeline.cursor));
    };
    const toMarker = (marker) => marker && timeline.point(marker.time, marker);
    const markers = timeline.data.markers.filter((marker) => axis.has(marker.time));
    const at = markers.indexOf(timeline.marker);
    const actions = {
      ArrowLeft: () => move(here - axis.span / STEPS_ACROSS),
      ArrowRight: () => move(here + axis.span / STEPS_ACROSS),
      Home: () => move(axis.range[0]),
      End: () => move(axis.range[1]),
      "+": () => scale(timeline, 1 / ZOOM_FACTOR, here),
      "=": () => scale(timeline, 1 / ZOOM_FACTOR, here),
      "-": () => scale(timeline, ZOOM_FACTOR, here),
      0: () => timeline.zoom(null),
      "]": () => toMarker(at < 0 ? markers.find((marker) => marker.time >= (cursor ?? 0)) : markers[at + 1]),
      "[": () => toMarker(at < 0 ? markers.findLast((marker) => marker.time <= (cursor ?? Infinity)) : markers[at - 1]),
      Enter: () => {
        if (timeline.canSelect) timeline.select(anchor === null ? axis.range : ordered(anchor, here));
        anchor = null;
      },
      Escape: () => {
        anchor = null;
        timeline.select(null);
      },
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    timeline.pointerX = null;
    actions[event.key]();
  };
}

const ordered = (a, b) => [Math.min(a, b), Math.max(a, b)];

export function scale(timeline, factor, around = timeline.axis.range[0] + timeline.axis.span / 2) {
  timeline.zoom(timeline.axis.range.map((edge) => around + (edge - around) * factor));
}
