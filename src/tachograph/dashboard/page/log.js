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
    hasMoved = true;
    feed.refresh();
  };
  const open = (line) => move({ line, last: line + PAGE_LINES / 2 });
  const ask = async (signal) => {
    const wanted = { node: chosenNode(nodes), search: view.grep, last: number("last"), around: number("line"), limit: PAGE_LINES };
    const log = await get(`${pathOf(run)}/log`, wanted, signal);
    return report ? narrowed(log, wanted) : log;
  };
  const button = (label, isEnabled, onclick) => h("button", { key: label, disabled: !isEnabled, onclick }, label);
  const controls = (log) => [
    h("span.faint", { role: "status" }, view.grep ? counted(log.matches, "match", "matches") : counted(log.lines.length, "line"), report && " of those in this report"),
    view.grep && view.line ? [
      button("Previous match", log.previous, () => open(log.previous)),
      button("Next match", log.next, () => open(log.next)),
      button("All matches", true, () => move({})),
    ] : [
      button("Earlier", log.has_earlier, () => move({ last: log.lines[0].number - 1 })),
      button("Later", view.last && !view.grep, () => move({ last: number("last") + PAGE_LINES })),
      button("Latest", view.last, () => move({})),
    ],
  ];
  const feed = new Feed(signal, ask, (log) => {
    const follows = hasMoved || box.scrollTop + box.clientHeight >= box.scrollHeight - BOTTOM_SLACK_PIXELS;
    if (follows) {
      redraw(box, [log.lines, view.grep, view.line], () => {
        if (log.lines.length) return log.lines.map((line) => lineOf(line, open));
        return empty(view.grep ? "No line has this text" : log.is_running ? "No output yet" : "The job printed nothing");
      });
      const chosen = box.querySelector(".chosen");
      box.scrollTop = chosen ? chosen.offsetTop - box.clientHeight / 2 : box.scrollHeight;
      redraw(paging, [{ ...log, lines: [log.lines.length, log.lines[0]] }, view], () => controls(log));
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

/** What the server would answer, from the lines that a report kept. */
function narrowed(log, { search = "", last = Infinity, around, limit }) {
  const countIn = (text) => (search ? text.toLowerCase().split(search.toLowerCase()).length - 1 : 0);
  const all = log.lines.map((line) => ({ ...line, overwritten: line.overwritten.filter(countIn) }));
  const count = (line) => [line.text, ...line.overwritten].reduce((sum, text) => sum + countIn(text), 0);
  const matching = all.filter(count);
  const lines = (search && !around ? matching : all).filter((line) => line.number <= last);
  return {
    ...log, has_earlier: lines.length > limit, lines: lines.slice(-limit),
    matches: matching.reduce((sum, line) => sum + count(line), 0),
    previous: matching.findLast((line) => line.number < around)?.number, next: matching.find((line) => line.number > around)?.number,
  };
}

function lineOf(line, open) {
  const kind = ["missing", "stdout", "stderr"][line.stream];
  const overwritten = line.overwritten.map((text) => h(".overwritten", highlighted(text, view.grep), h("span.faint", "  (then written over)")));
  return h(`.line.${kind}.${line.number === Number(view.line) ? "chosen" : ""}`,
    h("button.plain", { key: `line ${line.number}`, title: "Show it among its neighbours", tabIndex: view.grep && !view.line ? 0 : -1, onclick: () => open(line.number) }, line.number),
    h("span.time", elapsed(line.time, line.time < MAX_TENTHS_SECONDS ? 0.1 : 1)),
    h("span.text", overwritten, highlighted(line.text, view.grep)));
}

function highlighted(text, search) {
  if (!search) return text;
  const pattern = new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? h("mark", part) : part));
}
