// A flame graph of one profile, with its largest lines as a table.
import { fill, h, isTyping, size } from "dom";

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 30;
const MAX_PROCESSES_APART = 8; // a crowd of workers reads better merged
const MIN_CHANGE_SHARE = 1 / 4; // as `tacho diff` has it
const TIME_UNITS = [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"]];
const HINT = "Callers are above what they call. Click a bar to zoom, and Esc to go back.";

const place = (frame, file) => (frame.line ? `${file}:${frame.line}` : file);
const duration = (nanoseconds) => {
  const [unit, name] = TIME_UNITS.find(([each]) => nanoseconds >= 2 * each) ?? TIME_UNITS.at(-1);
  return `${(nanoseconds / unit).toFixed(nanoseconds < 10 * unit ? 1 : 0)} ${name}`;
};
const widthOf = (stack) => Math.max(stack.bytes, stack.before ?? 0);
const newNode = (frame, parent) => ({ frame, parent, depth: parent ? parent.depth + 1 : 0, bytes: 0, before: 0, after: 0, children: new Map() });

/** The page of `tacho profile -o flame.html`. */
export function start(data) {
  document.body.append(h("main.alone", h("h1", data.title), new Flame(data).element));
}

export class Flame {
  /** `options` has the first `find`, `own` and `table`; `onChange` hears of later ones. */
  constructor(data, options = {}, onChange = () => {}) {
    this.data = data;
    const isTime = data.unit === "nanoseconds";
    this.format = isTime ? duration : size;
    this.isDifferential = data.stacks.some((stack) => "before" in stack);
    this.total = data.stacks.reduce((sum, stack) => sum + widthOf(stack), 0);
    const processes = new Set(data.stacks.map((stack) => stack.process)).size;
    const box = (name, checked) => h(`input.by-${name}`, { type: "checkbox", checked, onchange: () => this.build() });

    this.search = h("input.find", {
      type: "search", value: options.find ?? "", ariaLabel: "Search the flame graph",
      placeholder: "Search functions, files and source", oninput: () => this.draw(),
    });
    this.own = box("own", Boolean(options.own));
    this.split = box("process", !this.isDifferential && processes <= MAX_PROCESSES_APART);
    this.asTable = box("table", Boolean(options.table) && !this.isDifferential);
    this.reset = h("button.reset", { onclick: () => this.zoom(this.root) }, "Reset zoom");
    this.matched = h("output.matched");
    this.detail = h(".detail", { ariaLive: "polite" });
    this.graph = h(".graph", { onmouseleave: () => this.describe(this.zoomed) });
    this.lines = h("tbody");
    this.changed = () => onChange({ find: this.search.value, own: this.own.checked, table: this.asTable.checked });

    const [largest] = data.lines;
    this.element = h("section.flame", { onkeydown: (event) => this.onKey(event), oninput: this.changed },
      h("p.summary", data.summary),
      largest && h("p.largest", `${this.format(largest.bytes)} of it at ${largest.place}`, largest.source && h("code", largest.source)),
      h(".controls",
        this.search,
        h("label", this.own, "Only my code"),
        h("label", { hidden: processes < 2 }, this.split, "By process"),
        h("label", { hidden: this.isDifferential }, this.asTable, "Table only"),
        this.reset, this.matched,
        this.isDifferential ? h("span.key", h("span.more", "more than before"), h("span.same", "the same"), h("span.less", "less")) :
          h("span.key", h("span.own", "my code"), h("span.library", "libraries"), h("span.native", isTime ? "not running" : "native caller"))),
      this.detail, this.graph,
      h(".remarks", data.remarks.map((remark) => h("p", remark))),
      h("table.lines", { hidden: !largest },
        h("thead", h("tr", h("th.number", isTime ? "Time" : "Size"), h("th.number", "Share"), h("th", isTime ? "Line" : "Allocated at"), h("th", "Source"))),
        this.lines));
    this.build();
    new ResizeObserver(() => this.graph.clientWidth !== this.pixels && requestAnimationFrame(() => this.draw())).observe(this.element);
  }

  share(bytes) {
    return `${((100 * bytes) / (this.total || 1)).toFixed(1)}%`;
  }

  amountOf(node) {
    return this.isDifferential ? `${this.format(node.before)} → ${this.format(node.after)}` : this.format(node.bytes);
  }

  pathOf(stack) {
    let frames = stack.frames.map((number) => this.data.frames[number]);
    const own = frames.filter((frame) => frame.kind === "own");
    if (this.own.checked) frames = own.length ? own : frames.slice(-1);
    return this.split.checked ? [this.data.frames[stack.process], ...frames] : frames;
  }

  build() {
    this.root = newNode({ name: "all", kind: "process" }, null);
    for (const stack of this.data.stacks) {
      const add = (node) => Object.assign(node, { bytes: node.bytes + widthOf(stack), before: node.before + stack.before, after: node.after + stack.bytes });
      let at = add(this.root);
      for (const frame of this.pathOf(stack)) {
        if (!at.children.has(frame)) at.children.set(frame, newNode(frame, at));
        at = add(at.children.get(frame));
      }
    }
    this.zoom(this.root);
  }

  matches(frame) {
    const query = this.search.value.toLowerCase();
    frame.text ??= `${frame.file || ""}:${frame.line || ""} ${frame.name} ${frame.source || ""}`.toLowerCase();
    return query !== "" && frame.text.includes(query);
  }

  describe(node) {
    const { frame } = node;
    const where = frame.file ? `${place(frame, frame.file)} in ${frame.name}` : frame.name;
    fill(this.detail,
      h("span", [this.amountOf(node), !this.isDifferential && this.share(node.bytes), where].filter(Boolean).join("  ·  ")),
      frame.source ? h("code", frame.source) : node === this.root && h("span.faint", HINT));
  }

  zoom(node) {
    this.zoomed = node;
    this.draw();
  }

  drawBar(node, left, width) {
    const { frame } = node;
    const where = frame.file ? `  ${place(frame, frame.file.split("/").pop())}` : `  ${this.amountOf(node)}`;
    const label = frame.name + where + (frame.source ? `   ${frame.source}` : "");
    const describe = () => this.describe(node);
    const change = (node.after - node.before) / Math.max(node.after, node.before, 1);
    const kind = !this.isDifferential ? frame.kind : Math.abs(change) < MIN_CHANGE_SHARE ? "same" : change > 0 ? "more" : "less";
    const bar = h(`button.${kind}`, {
      ariaLabel: `${label}, ${this.amountOf(node)}`,
      tabIndex: node === this.zoomed ? 0 : -1,
      style: { left: `${100 * left}%`, width: `${100 * width}%`, top: `${node.depth * ROW_PIXELS}px` },
      onclick: () => this.zoom(node), onmouseenter: describe, onfocus: describe, node,
    }, width * this.pixels >= NARROWEST_LABEL_PIXELS && label);
    bar.classList.toggle("match", node !== this.root && this.matches(frame));
    bar.classList.toggle("above", node.depth < this.zoomed.depth);
    return this.graph.appendChild(bar);
  }

  draw() {
    const { graph, zoomed } = this;
    graph.hidden = this.detail.hidden = this.asTable.checked;
    this.pixels = graph.clientWidth;
    const hadFocus = graph.contains(document.activeElement);
    graph.replaceChildren();
    for (let above = zoomed.parent; above; above = above.parent) this.drawBar(above, 0, 1);
    let deepest = 0;
    // A queue, since a traced stack can be deeper than this script's own may get.
    const queue = [[zoomed, 0]];
    for (const [node, left] of queue) {
      const bar = this.drawBar(node, left, zoomed.bytes ? node.bytes / zoomed.bytes : 1);
      if (hadFocus && node === zoomed) bar.focus({ preventScroll: true });
      deepest = node.depth;
      let next = left;
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        const width = child.bytes / zoomed.bytes;
        if (width * this.pixels >= NARROWEST_PIXELS) queue.push([child, next]);
        next += width;
      }
    }
    graph.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
    this.reset.disabled = zoomed === this.root;
    const matching = this.data.stacks.filter((stack) => this.pathOf(stack).some((frame) => this.matches(frame)));
    const found = matching.reduce((sum, stack) => sum + stack.bytes, 0);
    this.matched.textContent = this.search.value ? `${this.format(found)} matches (${this.share(found)})` : "";
    this.describe(zoomed);
    this.drawLines();
  }

  drawLines() {
    const query = this.asTable.checked ? this.search.value.toLowerCase() : "";
    const shown = this.data.lines.filter((line) => `${line.search}${line.place} ${line.source ?? ""}`.toLowerCase().includes(query));
    const showInGraph = (line) => {
      this.search.value = line.search;
      this.asTable.checked = false;
      this.zoom(this.root);
      this.search.focus();
      this.changed();
    };
    fill(this.lines, shown.map((line) =>
      h("tr", { onclick: () => showInGraph(line) },
        h("td.number", this.format(line.bytes)), h("td.number", this.share(line.bytes)),
        h("td", h("button.plain", line.place)), h("td", h("code", line.source)))));
  }

  onKey(event) {
    const from = event.target.node;
    if (event.key === "Escape" && this.zoomed !== this.root) this.zoom(this.root);
    else if (event.key === "/" && !isTyping(event)) this.search.focus();
    else if (from && event.key.startsWith("Arrow")) {
      const bars = [...this.graph.children];
      const row = bars.filter((bar) => bar.node.depth === from.depth);
      const neighbours = {
        ArrowUp: bars.find((bar) => bar.node === from.parent),
        ArrowDown: bars.find((bar) => bar.node.parent === from),
        ArrowLeft: row[row.indexOf(event.target) - 1],
        ArrowRight: row[row.indexOf(event.target) + 1],
      };
      neighbours[event.key]?.focus();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
