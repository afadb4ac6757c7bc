// The process table.
import { Captures } from "captures";
import { h } from "dom";
import { empty, Feed, redraw } from "feed";
import { amount, elapsed, UNKNOWN } from "format";
import { get, pathOf, report } from "source";
import { chosenNode, nodePicker } from "widgets";

const STATES = { R: "running", S: "sleeping", D: "waiting for I/O", T: "suspended", t: "traced", Z: "zombie", I: "idle" };
const LIVE_COLUMNS = { CPU: ["cpu_percent", "percent"], Memory: ["memory", "bytes"], Threads: ["threads", "count"], "Open files": ["open_files", "count"] };

export function processesTab(run, nodes, signal) {
  const captures = new Captures(run, signal);
  const place = h(".process-table");
  const feed = new Feed(signal, (signal) => get(`${pathOf(run)}/processes`, { node: chosenNode(nodes) }, signal), (answer) => {
    const node = chosenNode(nodes);
    redraw(place, [answer, node], () => (answer.count ? table(answer, node, captures) : empty("No process was recorded")));
    return answer.is_running;
  });
  const picker = nodePicker(nodes, () => feed.refresh());
  return [h(".card", picker && h(".controls.padded", picker), feed.status, place), captures.element];
}

function table({ rows, count, is_running: isRunning }, node, captures) {
  const live = isRunning ? Object.entries(LIVE_COLUMNS) : [];
  const actions = (row) => [
    h("button", { key: `profile ${row.pid}`, onclick: () => captures.openProfileDialog(node, row) }, "Profile memory"), " ",
    h("button", { key: `stacks ${row.pid}`, onclick: () => captures.take("stacks", { node, pid: row.pid }) }, "Stacks"),
  ];
  const canAct = isRunning && !report;
  const line = (row) =>
    h(`tr.${isRunning && !row.is_live ? "faint" : ""}`,
      h("td.number", row.pid),
      h("td", h("strong", row.name), " ", h("span.faint", [row.script, row.role].filter(Boolean).join(", "))),
      h("td", row.is_live ? STATES[row.state] ?? row.state ?? UNKNOWN : row.state ? `ended: ${row.state}` : "ended",
        row.killed_holding !== null && h("p.faint.killed", `Killed for memory with ${amount(row.killed_holding, "bytes")} resident, which includes pages shared with other processes.`)),
      h("td.number", row.started < 0 ? "earlier" : elapsed(row.started)), // than `tacho watch`
      h("td.number", row.ended === null ? UNKNOWN : elapsed(row.ended)),
      live.map(([, [field, unit]]) => h("td.number", amount(row[field], unit))),
      h("td.number", amount(row.highest_memory, "bytes")),
      canAct && h("td.number", row.is_live && actions(row)));
  const numbers = ["Started", "Ended", ...live.map(([label]) => label), "Most own memory sampled"];
  return [
    h("table",
      h("thead", h("tr", h("th.number", "PID"), h("th", "Process"), h("th", "State"), numbers.map((label) => h("th.number", label)), canAct && h("th.number", "Look inside"))),
      h("tbody", rows.map(line))),
    count > rows.length && h("p.faint.padded", `${rows.length} of ${count} processes: the live ones first, and then the largest.`),
  ];
}
