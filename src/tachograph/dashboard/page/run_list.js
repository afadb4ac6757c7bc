// The list of runs, with search and sort.
import { updateView, view } from "address";
import { h } from "dom";
import { empty, Feed, redraw } from "feed";
import { counted, date, elapsed, UNKNOWN } from "format";
import { get } from "source";
import { commandLine, peakMeter, stateBadge, stateLabel } from "widgets";

const INITIAL_ROWS = 200;
const linkTo = (run) => `#${new URLSearchParams({ run: run.id })}`;
const causeOf = (run) => (["ok", "running"].includes(run.cause) ? "" : run.cause);
const aboutOf = (run) => ["", run.user, run.attempt > 1 && `attempt ${run.attempt}`, ...run.tags].filter((each) => each !== false).join(" · ");

const COLUMNS = {
  name: ["Run", (run) => run.name, (run) => [h("a", { href: linkTo(run), key: run.id }, run.name), h("span.faint", aboutOf(run)), h("code.command", commandLine(run.command))]],
  state: ["State", stateLabel, stateBadge],
  cause: ["Cause", causeOf, (run) => (causeOf(run) ? [h("code", run.cause), " ", run.exit_code !== null && h("span.faint.whole", `exit ${run.exit_code}`)] : h("span.faint", UNKNOWN))],
  started: ["Started", (run) => run.started_at, (run) => date(run.started_at)],
  duration: ["Duration", (run) => run.duration, (run) => h("span.whole", elapsed(run.duration))],
  target: ["Target", (run) => run.target, (run) => [run.target, run.nodes.length > 1 && h("span.faint", ` · ${counted(run.nodes.length, "node")}`)]],
  peak: ["Peak memory", (run) => run.peak.memory ?? -1, (run) => peakMeter(run.peak)],
};

export function runList(signal) {
  document.title = "Runs · Tachograph";
  const list = h(".card.runs");
  const count = h("span.faint", { role: "status" });
  const skipped = h(".faint.skipped");
  let all = null;
  let maxRows = INITIAL_ROWS;

  const change = (changes) => {
    updateView(changes);
    if (all) draw();
  };
  const draw = () => {
    const [, isDescending, column] = new RegExp(`^(-?)(${Object.keys(COLUMNS).join("|")})$`).exec(view.sort) ?? [, "-", "started"];
    const runs = sorted(matching(all, view.search ?? ""), COLUMNS[column][1], isDescending);
    count.textContent = (runs.length < all.length ? `${runs.length} of ` : "") + counted(all.length, "run");
    const heading = (name) =>
      h("th", { ariaSort: name === column ? (isDescending ? "descending" : "ascending") : undefined },
        h("button.plain", { key: name, onclick: () => change({ sort: name === column && !isDescending ? `-${name}` : name }) }, COLUMNS[name][0]));
    redraw(list, [runs, view.sort, maxRows, all.length], () => {
      if (!all.length) return empty("No runs yet", "Start one with `tacho run -- python train.py`, or try `tacho demo`. It will appear here.");
      if (!runs.length) return empty("No run matches", "The search covers names, ids, states, causes, verdicts, exit codes, users, tags, targets, nodes and commands.");
      return [
        h("table", h("thead", h("tr", Object.keys(COLUMNS).map(heading))), h("tbody", runs.slice(0, maxRows).map(row))),
        runs.length > maxRows && h("button.more", { onclick: () => { maxRows *= 2; draw(); } }, "Show more"),
      ];
    });
  };
  const feed = new Feed(signal, (signal) => get("", {}, signal), (answer) => {
    all = answer.runs;
    redraw(skipped, answer.skipped, (reasons) => reasons.map((reason) => h("p", `Skipped a run: ${reason}`)));
    draw();
    return true;
  });
  const search = h("input", {
    type: "search", value: view.search ?? "", placeholder: "Search runs  ( / )", ariaLabel: "Search runs",
    oninput: () => change({ search: search.value }),
  });
  return [h(".title", h("h1", "Runs"), count, h("span.spacer"), search), feed.status, list, skipped];
}

function matching(runs, search) {
  const words = search.toLowerCase().split(/\s+/);
  return runs.filter((run) => {
    const text = [run.id, run.name, stateLabel(run), run.cause, run.summary, run.exit_code, run.user, run.target, ...run.tags, ...run.nodes, ...run.command].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

function sorted(runs, valueOf, isDescending) {
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
  return runs.toSorted((a, b) => compare(valueOf(a), valueOf(b)) * (isDescending ? -1 : 1));
}

function row(run) {
  const onclick = (event) => event.target.closest("a") || (location.hash = linkTo(run));
  return h("tr", { onclick }, Object.values(COLUMNS).map(([, , cell]) => h("td", cell(run))));
}
