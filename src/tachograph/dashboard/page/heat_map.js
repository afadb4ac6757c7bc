// Many nodes at a glance: a strip for each, with a line for each GPU and for its memory.
import { arrange, chart, nearest, plot, reused, translucent } from "chart";
import { fill, h } from "dom";
import { amount, counted } from "format";
import { report } from "source";
import { choice } from "widgets";

const LINE_PIXELS = 4;
const MIN_STRIP_PIXELS = 36;
const GPU_COLOURS = { gpu_utilization: "#14a884", gpu_memory: "#9b6cf0" };
const MEMORY_COLOUR = "#f08c2e";
const MEASURES = { gpu_utilization: "Utilization", gpu_memory: "GPU memory" };
const MIN_OPACITY = 0.1; // so that 0% differs from unknown, which is blank

const isGpu = (row) => row.kind in GPU_COLOURS;

export class HeatMap {
  constructor(measure, onMeasure, onNode) {
    this.onNode = onNode;
    this.heading = h("h2");
    this.pointed = h("span.pointed");
    this.key = h("span.scales");
    this.list = h(".strips", { onpointerleave: () => fill(this.pointed) });
    this.strips = new Map();
    this.element = h("section.heat",
      h(".controls", this.heading, !report && choice("What the GPUs' lines show", MEASURES, measure, onMeasure), this.pointed, h("span.spacer"), this.key),
      this.list);
  }

  draw({ heat_map: map, gpu_count: gpus }, shown, axis) {
    const scale = (label, colour) => [label, " 0%", h("span.scale", { style: { background: `linear-gradient(90deg, ${translucent(colour, MIN_OPACITY)}, ${colour})` } }), "100%"];
    fill(this.heading, `${counted(gpus, "GPU")} on ${counted(map.nodes.length, "node")}`, h("span.faint", "outliers first"));
    fill(this.key, gpus > 0 && h("span", scale("GPUs", GPU_COLOURS[map.measure])), h("span", scale("Host and container memory", MEMORY_COLOUR)));
    this.strips = reused(this.strips, map.nodes.map((node) => node.id), (id) => this.strip(id));
    arrange(this.list, [...this.strips.values()]);
    for (const node of map.nodes) {
      const strip = this.strips.get(node.id);
      const [button, drawing] = strip.children;
      button.ariaPressed = shown.includes(node.id);
      fill(button, h("strong", node.name), node.reason && h("span.reason", { title: node.reason }, node.reason));
      strip.onpointermove = (event) => {
        const box = drawing.getBoundingClientRect();
        const row = node.rows[Math.floor(((event.clientY - box.top) / box.height) * node.rows.length)];
        const time = axis.timeAt(event.clientX);
        fill(this.pointed, row && axis.has(time) && `${node.name}, ${row.label}: ${amount(row.values[nearest(map.times, time)], "percent")}`);
      };
      plot(drawing, axis, Math.max(MIN_STRIP_PIXELS, node.rows.length * LINE_PIXELS), () => figure(node.rows, map));
    }
  }

  strip(id) {
    return h(".strip", { node: id }, h("button.plain.side", { onclick: () => this.onNode(id) }), chart());
  }
}

function figure(rows, { times, measure }) {
  const trace = (colour, isWanted) => ({
    type: "heatmap", x: times, z: rows.map((row) => (isWanted(row) ? row.values : times.map(() => null))),
    zmin: 0, zmax: 100, showscale: false, colorscale: [[0, translucent(colour, MIN_OPACITY)], [1, translucent(colour, 1)]],
  });
  const traces = [trace(GPU_COLOURS[measure], isGpu), trace(MEMORY_COLOUR, (row) => !isGpu(row))];
  return [traces, { yaxis: { visible: false, range: [rows.length - 0.5, -0.5] } }];
}
