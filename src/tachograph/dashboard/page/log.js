// The job's output.
import { updateView, view } from "address";
import { h } from "dom";
import { empty, Feed, redraw } from "feed";
import { counted, elapsed } from "format";
import { get, pathOf, report } from "source";
import { chosenNode, nodePicker } from "widgets";

const PAGE_LINES = 1000;
const DEBOUNCE_MS = 200;
const BOTTOM_SLACK_PIXELS = 30; // this near its end, the log follows new lines
const MAX_TENTHS_SECONDS = 60;

export function logTab(run, nodes, signal) {
  const box = h(".log", { tabIndex: 0, role: "region", ariaLabel: "Log" });
  const paging = h("span.controls");
  const number = (name) => (/^[1-9]\d*$/.test(view[name]) ? Number(view[name]) : undefined);
  let hasMoved = true;
  let typing;

  const move = (changes) => {
    updateView({ last: null, line: null, ...changes });
    search.value = view.grep ?? "";
    hasMoved = true;
    feed.refresh();
  };
  const inContext = (line) => move({ grep: null, line: line.number, last: line.number + PAGE_LINES / 2 });
  const ask = async (signal) => {
    const wanted = { node: chosenNode(nodes), search: view.grep, last: number("last"), limit: PAGE_LINES };
    const log = await get(`${pathOf(run)}/log`, wanted, signal);
    return report ? narrowed(log, wanted) : log;
  };
  const feed = new Feed(signal, ask, (log) => {
    const follows = hasMoved || !isBeingRead(box);
    if (follows) {
      redraw(box, [log.lines, view.grep, view.line], () => {
        if (log.lines.length) return log.lines.map((line) => lineOf(line, inContext));
        return empty(view.grep ? "No line has this text" : log.is_running ? "No output yet" : "The job printed nothing");
      });
      const chosen = box.querySelector(".chosen");
      box.scrollTop = chosen ? chosen.offsetTop - box.clientHeight / 2 : box.scrollHeight;
      redraw(paging, [log.has_earlier, log.lines.length, log.lines[0], view], () => [
        h("span.faint", { role: "status" }, counted(log.lines.length, view.grep ? "matching line" : "line"), report && " of those in this report"),
        h("button", { key: "earlier", disabled: !log.has_earlier, onclick: () => move({ last: log.lines[0].number - 1 }) }, "Earlier"),
        h("button", { key: "later", disabled: !view.last || Boolean(view.grep), onclick: () => move({ last: number("last") + PAGE_LINES }) }, "Later"),
        h("button", { key: "latest", disabled: !view.last, onclick: () => move({}) }, "Latest"),
      ]);
    }
    hasMoved = false;
    return (log.is_running || !follows) && !view.last;
  });
  const search = h("input", {
    type: "search", value: view.grep ?? "", placeholder: "Search the log  ( / )", ariaLabel: "Search the log",
    oninput: () => {
      clearTimeout(typing);
      typing = setTimeout(() => move({ grep: search.value }), DEBOUNCE_MS);
    },
  });
  return h(".card.padded", h(".controls.lead", search, nodePicker(nodes, () => move({})), h("span.spacer"), paging), feed.status, box);
}

function isBeingRead(box) {
  const selection = getSelection();
  return box.scrollTop + box.clientHeight < box.scrollHeight - BOTTOM_SLACK_PIXELS || (!selection.isCollapsed && box.contains(selection.anchorNode));
}

/** What the server would answer, from the lines that a report kept. */
function narrowed(log, { search = "", last = Infinity, limit }) {
  const lines = log.lines.filter((line) => line.number <= last && line.text.toLowerCase().includes(search.toLowerCase()));
  return { ...log, has_earlier: lines.length > limit, lines: lines.slice(-limit) };
}

function lineOf(line, inContext) {
  const kind = ["missing", "stdout", "stderr"][line.stream];
  return h(`.line.${kind}.${line.number === Number(view.line) ? "chosen" : ""}`,
    h("button.plain", { title: "Show it among its neighbours", tabIndex: view.grep ? 0 : -1, onclick: () => inContext(line) }, line.number),
    h("span.time", elapsed(line.time, line.time < MAX_TENTHS_SECONDS ? 0.1 : 1)),
    h("span.text", highlighted(line.text, view.grep)));
}

function highlighted(text, search) {
  if (!search) return text;
  const pattern = new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? h("mark", part) : part));
}
