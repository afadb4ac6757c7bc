"use strict";
// The job chose every name here, so text reaches the page only through textContent.

const ROW_PIXELS = 24;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 30;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const total = data.stacks.reduce((sum, stack) => sum + stack.bytes, 0);
let root, zoomed;

function add(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power >= 3 && value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const share = (bytes) => `${((100 * bytes) / (total || 1)).toFixed(1)}%`;
const place = (frame, file) => (frame.line ? `${file}:${frame.line}` : file);

function pathOf(stack) {
  let frames = stack.frames.map((number) => data.frames[number]);
  const own = frames.filter((frame) => frame.kind === "own");
  if (byId("own").checked) frames = own.length ? own : frames.slice(-1);
  return byId("split").checked ? [data.frames[stack.process], ...frames] : frames;
}

function build() {
  const node = (frame, parent) => ({ frame, parent, depth: parent ? parent.depth + 1 : 0, bytes: 0, children: new Map() });
  root = zoomed = node({ name: "all", kind: "process" }, null);
  root.bytes = total;
  for (const stack of data.stacks) {
    let at = root;
    for (const frame of pathOf(stack)) {
      if (!at.children.has(frame)) at.children.set(frame, node(frame, at));
      at = at.children.get(frame);
      at.bytes += stack.bytes;
    }
  }
  draw();
}

function matches(frame) {
  const query = byId("search").value.toLowerCase();
  frame.text ??= `${frame.file || ""}:${frame.line || ""} ${frame.name} ${frame.source || ""}`.toLowerCase();
  return query !== "" && frame.text.includes(query);
}

function describe(node) {
  const { frame } = node;
  const where = frame.file ? `${place(frame, frame.file)} in ${frame.name}` : frame.name;
  byId("detail-place").textContent = `${size(node.bytes)}  ·  ${share(node.bytes)}  ·  ${where}`;
  const hint = node === root ? "Callers are above what they call. Click a bar to zoom, and Esc to go back." : "";
  byId("detail-source").textContent = frame.source || hint;
}

function zoom(node) {
  zoomed = node;
  draw();
}

function drawBar(node, left, width, pixels) {
  const { frame } = node;
  const where = frame.file ? `  ${place(frame, frame.file.split("/").pop())}` : `  ${size(node.bytes)}`;
  const label = frame.name + where + (frame.source ? `   ${frame.source}` : "");
  const bar = add(byId("graph"), "button", width * pixels < NARROWEST_LABEL_PIXELS ? "" : label);
  bar.className = frame.kind;
  bar.classList.toggle("match", node !== root && matches(frame));
  bar.classList.toggle("above", node.depth < zoomed.depth);
  bar.setAttribute("aria-label", `${label}, ${size(node.bytes)}`);
  Object.assign(bar.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${node.depth * ROW_PIXELS}px` });
  bar.onclick = () => zoom(node);
  bar.onmouseenter = bar.onfocus = () => describe(node);
  return bar;
}

function draw() {
  const graph = byId("graph");
  const pixels = graph.clientWidth;
  const hadFocus = graph.contains(document.activeElement);
  graph.replaceChildren();
  for (let above = zoomed.parent; above; above = above.parent) drawBar(above, 0, 1, pixels);
  let deepest = 0;
  // A queue, since a traced stack can be deeper than this script's own may get.
  const queue = [[zoomed, 0]];
  for (const [node, left] of queue) {
    const bar = drawBar(node, left, zoomed.bytes ? node.bytes / zoomed.bytes : 1, pixels);
    if (hadFocus && node === zoomed) bar.focus({ preventScroll: true });
    deepest = node.depth;
    let next = left;
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      const width = child.bytes / zoomed.bytes;
      if (width * pixels >= NARROWEST_PIXELS) queue.push([child, next]);
      next += width;
    }
  }
  graph.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
  byId("reset").disabled = zoomed === root;
  const found = data.stacks.reduce((sum, stack) => sum + (pathOf(stack).some(matches) ? stack.bytes : 0), 0);
  byId("matched").textContent = byId("search").value ? `${size(found)} matches (${share(found)})` : "";
  describe(zoomed);
}

byId("title").textContent = data.title;
byId("summary").textContent = data.summary;
for (const remark of data.remarks) add(byId("remarks"), "p", remark);
byId("lines").hidden = data.lines.length === 0;
for (const line of data.lines) {
  const row = add(byId("lines").tBodies[0], "tr", "");
  for (const cell of [size(line.bytes), share(line.bytes), line.place, line.source || ""]) add(row, "td", cell);
  row.onclick = () => {
    byId("search").value = line.search;
    zoom(root);
    byId("search").scrollIntoView({ block: "nearest" });
  };
}

const processes = new Set(data.stacks.map((stack) => stack.process)).size;
// A crowd of workers reads better merged.
byId("split").checked = processes <= 8;
byId("split-label").hidden = processes < 2;
byId("own").onchange = byId("split").onchange = build;
byId("search").oninput = window.onresize = draw;
byId("graph").onmouseleave = () => describe(zoomed);
byId("reset").onclick = () => zoom(root);
document.onkeydown = (event) => {
  if (event.key === "Escape") zoom(root);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};
build();
