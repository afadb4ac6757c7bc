// One node's rows: for each, its legend with the values under the cursor, and its chart.
import { arrange, chart, GRID, nearest, plot, reused } from "chart";
import { fill, h } from "dom";
import { amount, counted, valueTicks } from "format";
import { tracesOf } from "traces";

// Mid tones, which read on both themes.
const [BLUE, ORANGE, GREEN, PURPLE, GREY, RED] = ["#3b82f6", "#f08c2e", "#14a884", "#9b6cf0", "#8b96a6", "#e5484d"];
const COLOURS = { gpu_utilization: [GREEN], host_memory: [ORANGE, BLUE], metric: [BLUE] };
const CONTAINER_COLOURS = { "container:held/anonymous": BLUE, "container:held/shared": ORANGE, "container:held/cache": GREY };
const PROCESS_COLOURS = [BLUE, ORANGE, GREEN, PURPLE, "#e0569b", "#17a9c9", "#c2a118", "#6d78e8", "#77ab2f", "#c9704f", "#b45fc4", "#4f9a9a"];
const HEIGHT_PIXELS = { gpu_utilization: 48, host_memory: 84, container_memory: 132, processes: 132, metric: 48 };
const DEFAULT_HEIGHT_PIXELS = 64;
const EMPTY_HEIGHT_PIXELS = 40;
const LEGEND_LINE_PIXELS = 17;
const LEGEND_PADDING_PIXELS = 10;
const TICKS_BY_HEIGHT = [[100, 4], [60, 2], [0, 1]]; // a chart taller than the first has the second
const MIN_AXIS_TOPS = { percent: 100, bytes: 1024, microseconds: 1000 }; // so that a flat 0 still has an axis
// The cursor may be this far beyond the first or last sample, and still read it.
const CURSOR_SLACK_PIXELS = 3;
const MIN_CURSOR_SLACK_SECONDS = 1;
// Short, to share one line. A GPU's total is on its axis instead.
const GPU_LABELS = { utilization: "Busy", memory_used: "Mem", job_memory: "Job", reserved: "Reserved", high: "Allocated" };
const GPU_ENTRIES_IN_FIRST_LINE = 3;
const GPU_MEMORY_COLOURS = { memory_used: PURPLE, job_memory: BLUE, reserved: GREY, high: ORANGE };
const OWN_MEMORY = "The size of a victim in the verdict is larger, since it has in full the pages that it shared.";
const columnOf = (series) => series.id.split(":").at(-1);
const METRIC_TITLES = {
  cgroup_memory_current: "Charged to the container",
  cgroup_memory_percent: "Share of the memory limit",
  cgroup_oom_kill: "OOM kills",
  cgroup_cpu_throttled_usec: "CPU throttled, in all",
  shm_percent: "/dev/shm used",
  proc_children_state_d: "Children waiting for I/O",
};

export class NodeRows {
  constructor(id) {
    this.heading = h("h2.node-name");
    this.body = h("");
    this.over = h(".over");
    this.element = h("section.node", { node: id }, this.heading, this.body, this.over);
    this.rows = new Map();
    this.colours = new Map(); // of processes, which keep theirs from one zoom to the next
  }

  draw(node, markers, axis) {
    this.node = node;
    // A GPU's two rows share a chart, so that eight GPUs and the host's memory fit one screen.
    const groups = Map.groupBy(node.rows, (row) => (row.gpu === null ? row.id : row.gpu));
    const gpus = new Set(node.rows.map((row) => row.gpu).filter((gpu) => gpu !== null)).size;
    fill(this.heading, node.name, h("span.faint", gpus ? counted(gpus, "GPU") : "no GPU recorded"));
    this.rows = reused(this.rows, [...groups.keys()], () => new Row());
    arrange(this.body, [...this.rows.values()].map((row) => row.element));
    for (const [key, rows] of groups) this.rows.get(key).draw(rows.map((row) => this.coloured(row)), node.times, axis);
    fill(this.over,
      node.gaps.map((gap) => h(".gap", { style: axis.across(gap.start, gap.end) }, h("span", "no samples"))),
      node.queue && h(".queue", { style: axis.across(node.queue.start, node.queue.end) }, h("span", "queued")),
      markers.filter((marker) => marker.node === node.id && axis.has(marker.time) && marker.kind !== "finding")
        .map((marker) => h(`.moment.${marker.kind}.${marker.is_fault ? "fault" : ""}`, { style: axis.at(marker.time) })));
  }

  get memory() {
    return this.rows.get("processes")?.element;
  }

  coloured(row) {
    const colourOf = (series, index) => {
      if (series.style === "limit") return row.kind === "container_memory" ? RED : GREY;
      if (row.kind === "container_memory") return CONTAINER_COLOURS[series.id] ?? PURPLE;
      if (row.kind === "gpu_memory") return GPU_MEMORY_COLOURS[columnOf(series)];
      if (row.kind !== "processes") return COLOURS[row.kind]?.[index] ?? GREY;
      if (series.pid === null) return GREY;
      if (!this.colours.has(series.id)) this.colours.set(series.id, PROCESS_COLOURS[this.colours.size % PROCESS_COLOURS.length]);
      return this.colours.get(series.id);
    };
    const isShaded = (index) => !index && row.kind !== "gpu_memory" && row.kind !== "container_memory";
    return { ...row, series: row.series.map((series, index) => ({ ...series, colour: colourOf(series, index), isShaded: isShaded(index) })) };
  }

  /** Shows the values at `time` in the legends; or with none, the highest values in view. */
  read(time, axis) {
    const { times, gaps } = this.node;
    const within = [...times.keys()].filter((at) => axis.has(times[at]));
    const at = nearest(times, time);
    const slack = Math.max(MIN_CURSOR_SLACK_SECONDS, (CURSOR_SLACK_PIXELS * (axis.range[1] - axis.range[0])) / axis.pixels);
    const isSampled = time >= times[0] - slack && time <= times.at(-1) + slack && !gaps.some((gap) => gap.start < time && time < gap.end);
    for (const row of this.rows.values()) row.read(time === null ? within : isSampled ? [at] : []);
  }
}

export class Row {
  constructor() {
    this.side = h(".side");
    this.chart = chart();
    this.note = h(".unknown");
    this.element = h(".row", { role: "group" }, this.side, this.chart, this.note);
  }

  draw(rows, times, axis) {
    const [{ id, kind, gpu, detail, gpu_name: model, title: name }] = rows;
    const title = gpu === null ? METRIC_TITLES[id] ?? name : name.replace(/ utilization$/, "");
    const entry = (series, row) => {
      const label = gpu === null ? series.label : GPU_LABELS[columnOf(series)];
      const value = h("span.value");
      const swatch = h(`span.swatch.${series.style}`, { style: { color: series.colour } });
      const text = kind === "metric" ? h("code.name", label) : h("span.name", { title: gpu === null ? label : `${row.title}: ${series.label}` }, label);
      return { series, value, unit: row.unit, element: label && h(".entry", swatch, text, value) };
    };
    const isStacked = rows[0].series.some((series) => series.style === "stack");
    this.entries = rows.flatMap((row) => (isStacked ? row.series.toReversed() : row.series).map((series) => entry(series, row))).filter((each) => each.element);
    Object.assign(this.element, { className: `row ${kind}`, ariaLabel: title });
    fill(this.side, h("h3", { title: detail ?? title }, title, model && h("span.faint", model), kind === "processes" && h("span.faint", { title: OWN_MEMORY }, "shared pages count once")), h(".entries", this.entries.map((each) => each.element)));
    this.note.textContent = this.entries.length ? "" : "Not recorded in this stretch";
    const lines = gpu === null ? this.entries.length : 1 + Math.max(0, this.entries.length - GPU_ENTRIES_IN_FIRST_LINE);
    const height = Math.max(lines ? HEIGHT_PIXELS[kind] ?? DEFAULT_HEIGHT_PIXELS : EMPTY_HEIGHT_PIXELS, (lines + 1) * LEGEND_LINE_PIXELS + LEGEND_PADDING_PIXELS);
    plot(this.chart, axis, height, () => figure(rows, times, height));
  }

  /** Shows each series' highest value at these places. */
  read(places) {
    for (const { series, value, unit } of this.entries) {
      const known = places.map((at) => (series.high ?? series.values)[at]).filter((each) => each !== null);
      const most = amount(known.length ? Math.max(...known) : null, unit);
      // A thinned point stands for many samples, and a busy GPU's may lie far apart.
      const least = unit === "percent" && series.low && places.length === 1 ? amount(series.low[places[0]], unit) : most;
      value.textContent = least === most ? most : `${least.replace("%", "")}–${most}`;
    }
  }
}

function figure(rows, times, height) {
  const layout = { pad: 7 };
  const [, maxTicks] = TICKS_BY_HEIGHT.find(([pixels]) => height > pixels);
  const all = rows.flatMap((row, index) => {
    const series = row.series.filter((each) => row.kind !== "gpu_memory" || each.style !== "limit");
    const { traces, highest } = tracesOf(series, times, index ? "y2" : "y");
    const total = row.series.find((each) => each.style === "limit")?.values.findLast(Boolean) ?? 0;
    const top = Math.max(highest, total, MIN_AXIS_TOPS[row.unit] ?? 1);
    layout[index ? "yaxis2" : "yaxis"] = {
      type: "linear", range: [-0.02 * top, 1.03 * top], ...valueTicks(top, row.unit, maxTicks),
      visible: series.length > 0, zeroline: false, gridcolor: GRID, showgrid: !index, ticklabelstandoff: 5, ticklabeloverflow: "allow",
      ...(index && { overlaying: "y", side: "right" }),
      ...(index && total && { tickvals: [0, total], ticktext: ["0", amount(total, "bytes")] }),
    };
    return traces;
  });
  return [all, layout];
}
