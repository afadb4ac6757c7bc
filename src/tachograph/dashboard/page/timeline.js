// Every node's rows on one axis, with one cursor, one zoom and one selection.
import { stretchAt, updateView, view } from "address";
import { arrange, MARGIN_PIXELS, reused } from "chart";
import { fill, h } from "dom";
import { empty, Feed } from "feed";
import { date } from "format";
import { KEYS, listen, scale, ZOOM_FACTOR } from "gestures";
import { HeatMap } from "heat_map";
import { Lanes } from "lanes";
import { stretchDrawer } from "memory";
import { NodeRows } from "rows";
import { Axis, labelOf, Ruler } from "ruler";
import { get, loadPlotly, pathOf, report } from "source";
import { choice } from "widgets";

const MIN_SPAN_SECONDS = 0.1;
const MIN_QUERY_PIXELS = 200;
const MAX_QUERY_PIXELS = 4000;
const DEBOUNCE_MS = 150;
const GESTURE_MS = 300;

const rounded = (stretch) => stretch?.map((time) => Number(time.toFixed(3)));

export class Timeline {
  /** Findings are asked for only once `hasVerdict`, so that a slow verdict does not hold up the rows. */
  constructor(run, signal, hasVerdict = () => true) {
    Object.assign(this, { run, signal, cursor: null, pointerX: null, nodes: new Map(), canSelect: !report });
    const inView = () => {
      const [start, end] = stretchAt("zoom") ?? [];
      return { start, end, pixels: Math.min(MAX_QUERY_PIXELS, Math.max(MIN_QUERY_PIXELS, this.area.clientWidth)) };
    };
    const ask = async (signal) => {
      const node = view.rows || this.firstOpen;
      const wanted = { ...inView(), node, measure: view.heat, findings: hasVerdict() };
      const [data] = await Promise.all([get(`${pathOf(run)}/timeline`, wanted, signal), loadPlotly()]);
      return data;
    };
    this.feed = new Feed(signal, ask, (data) => {
      const isFirst = !this.data;
      this.data = data;
      // The outlier changes with the zoom and over time, and the open node must not.
      if (data.heat_map) this.firstOpen ??= data.nodes[0]?.id;
      this.draw();
      if (isFirst && stretchAt("grew")) this.select(stretchAt("grew"));
      return data.is_running;
    });
    // They read every rank's stacks, and so must not hold up the rows.
    const askLanes = (signal) => this.feed.first.then(() => get(`${pathOf(run)}/lanes`, inView(), signal));
    this.lanes = new Lanes();
    this.lanesFeed = new Feed(signal, askLanes, (data) => {
      if (this.axis) this.lanes.draw(data, this.axis);
      this.point(this.cursor, this.marker);
      return data.is_running;
    });
    this.ruler = new Ruler((marker) => this.point(marker && marker.end === null ? marker.time : null, marker), (marker) => this.choose(marker));
    this.heat = new HeatMap(view.heat ?? "gpu_utilization", (heat) => this.change({ heat }), (id) => this.openNode(id));
    this.when = h(".when");
    this.markerInfo = h("span.marker-info", { role: "status" });
    this.line = h(".cursor", { hidden: true });
    this.selection = h(".selection", { hidden: true });
    this.area = h(".over", this.selection, this.line);
    this.sections = h("");
    this.plots = h(".plots", { tabIndex: 0, role: "group", ariaLabel: `Timeline. ${KEYS}` }, this.sections, this.area);
    this.drawer = h("");
    this.element = h(".timeline",
      h(".card", h(".head", this.toolbar(), h(".axis", this.when, this.ruler.element), this.feed.status), this.plots), this.drawer);
    this.element.style.setProperty("--margin", `${MARGIN_PIXELS}px`);
    listen(this);
    this.plots.onfocus = this.plots.onblur = () => this.point(this.cursor);
    new ResizeObserver(() => {
      if (this.axis && this.element.isConnected && this.area.clientWidth !== this.axis.pixels) requestAnimationFrame(() => this.change({}));
    }).observe(this.plots);
  }

  toolbar() {
    const step = (text, ariaLabel, factor) => h("button", { ariaLabel, title: ariaLabel, onclick: () => this.axis && scale(this, factor) }, text);
    this.whole = h("button", { onclick: () => this.zoom(null) }, "Whole run");
    const modes = { zoom: "Drag to zoom", grew: "Drag to see what grew", time: "Drag to see where the time went" };
    const mode = view.drag === "grew" ? view.show === "time" ? "time" : "grew" : "zoom";
    const onMode = (chosen) => updateView({ drag: chosen !== "zoom" && "grew", ...(chosen !== "zoom" && { show: chosen === "time" && chosen }) });
    return h(".controls",
      this.canSelect && choice("What a drag does; Shift swaps them", modes, mode, onMode),
      h("span.choice", step("−", "Zoom out", ZOOM_FACTOR), step("+", "Zoom in", 1 / ZOOM_FACTOR), this.whole),
      this.markerInfo);
  }

  get dragSelects() {
    return view.drag === "grew";
  }

  draw() {
    const { data } = this;
    this.axis = new Axis(stretchAt("zoom") ?? [0, Math.max(data.duration, MIN_SPAN_SECONDS)], this.area);
    this.whole.disabled = !stretchAt("zoom");
    // A report holds the rows of a few nodes, and shows one at a time beside a heat map.
    const asked = data.nodes.find((node) => node.id === view.rows);
    const shown = data.heat_map ? [asked ?? data.nodes[0]] : data.nodes;
    const hasSamples = data.heat_map || stretchAt("zoom") || shown.some((node) => node.times.length);
    this.nodes = reused(this.nodes, hasSamples ? shown.map((node) => node.id) : [], (id) => new NodeRows(id));
    const nothing = !hasSamples && empty("No samples", data.is_running || !data.nodes.length ? "None has been recorded so far." : "The job did not start, ended too soon, or was run with --no-record.");
    arrange(this.sections, [this.lanes.element, data.heat_map && this.heat.element, ...[...this.nodes.values()].map((rows) => rows.element), nothing].filter(Boolean));
    if (data.heat_map) this.heat.draw(data, [...this.nodes.keys()], this.axis);
    for (const node of shown) this.nodes.get(node.id)?.draw(node, data.markers, this.axis);
    this.lanes.draw(this.lanes.data, this.axis);
    this.element.classList.toggle("blank", !hasSamples);
    this.ruler.draw(data.markers, this.axis);
    this.shade(this.dragged);
    const cursor = this.pointerX === null ? this.cursor : this.axis.clamp(this.axis.timeAt(this.pointerX));
    this.point(cursor !== null && this.axis.has(cursor) ? cursor : null, this.marker);
    this.element.style.setProperty("--head", `${this.element.querySelector(".head").offsetHeight}px`);
    if (this.nodes.has(this.opening)) {
      this.nodes.get(this.opening).element.scrollIntoView({ block: "start" });
      this.opening = null;
    }
  }

  /** Draws at once with the points at hand, and asks for the right ones once the changes pause. */
  change(changes) {
    // A turn of the wheel is many changes, and one step for the Back button.
    const step = "zoom" in changes && !(performance.now() - this.zoomedAt < GESTURE_MS);
    if ("zoom" in changes) this.zoomedAt = performance.now();
    updateView(changes, { step });
    if (this.data) this.draw();
    clearTimeout(this.debounce);
    if (!report) this.debounce = setTimeout(() => [this.feed, this.lanesFeed].forEach((feed) => feed.refresh()), DEBOUNCE_MS);
  }

  zoom(stretch) {
    const duration = this.data?.duration ?? 0;
    const span = stretch ? Math.max(MIN_SPAN_SECONDS, stretch[1] - stretch[0]) : duration;
    const start = stretch && Math.max(0, Math.min(stretch[0], duration - span));
    this.change({ zoom: span < duration && rounded([start, start + span]) });
  }

  openNode(id) {
    if (report && !this.data.nodes.some((node) => node.id === id)) return fill(this.markerInfo, "This report has the rows of the first few nodes only.");
    this.opening = id;
    this.change({ rows: id, node: id });
  }

  point(time, marker = null) {
    const { axis, data } = this;
    if (!axis) return;
    Object.assign(this, { cursor: time, marker });
    this.line.hidden = time === null;
    if (time !== null) Object.assign(this.line.style, axis.at(time));
    fill(this.when, time === null ? h("span.faint", "Highest sample in view") : [h("strong", axis.format(time)), h("span.faint", date(data.started_at + time, "medium"))]);
    const where = marker && this.nameOf(marker.node);
    const hint = this.plots.matches(":focus-visible") && h("span.faint", KEYS);
    fill(this.markerInfo, marker ? [h("strong", labelOf(marker)), ` at ${axis.format(marker.time)}`, where && ` on ${where}`, marker.kind !== "mark" && `: ${marker.text}`] : hint);
    for (const rows of this.nodes.values()) rows.read(time, axis);
    this.lanes.read(time, axis);
  }

  /** A node's name, if the run has several. */
  nameOf(id) {
    const nodes = this.data.heat_map?.nodes ?? this.data.nodes;
    return nodes.length > 1 && nodes.find((node) => node.id === id)?.name;
  }

  choose(marker) {
    if (marker.end !== null) updateView({ show: marker.shows !== "growth" && marker.shows });
    if (marker.end !== null) this.select([marker.time, marker.end], marker.node);
    else if (this.data.heat_map) this.openNode(marker.node);
  }

  /** Shades a stretch that is being dragged out; or with none, the selected one. */
  shade(dragged) {
    this.dragged = dragged;
    const stretch = dragged ?? stretchAt("grew");
    this.selection.hidden = !stretch || stretch[1] < this.axis.range[0] || stretch[0] > this.axis.range[1];
    if (stretch) Object.assign(this.selection.style, this.axis.across(...stretch));
  }

  /** Opens the flame graph of a stretch, and keeps `row` in sight above it. */
  select(stretch, node = view.node, row = null) {
    updateView({ grew: rounded(stretch), node: this.nameOf(node) && node });
    this.shade();
    this.showDrawer();
    if (!stretch) return;
    this.drawer.firstChild.focus({ preventScroll: true });
    (row ?? this.nodes.get(node)?.memory ?? [...this.nodes.values()][0]?.memory)?.scrollIntoView({ block: "nearest" });
  }

  showDrawer() {
    const stretch = stretchAt("grew");
    const id = this.nameOf(view.node) ? view.node : this.data.nodes[0]?.id;
    const hasTensors = this.data.nodes.some((node) => node.id === id && node.rows.some((row) => row.series.some((series) => series.id.endsWith(":reserved"))));
    const onClose = () => {
      this.select(null);
      this.plots.focus({ preventScroll: true });
    };
    const onSwitch = (shown) => {
      updateView({ show: shown !== "growth" && shown });
      this.select(stretch);
    };
    fill(this.drawer, stretch && stretchDrawer(this.run, stretch, { id, name: this.nameOf(id), hasTensors }, this.signal, { onZoom: () => this.zoom(stretch), onClose, onSwitch }));
  }
}
