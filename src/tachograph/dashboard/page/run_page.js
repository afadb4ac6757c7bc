// One run: the verdict, and then its views.
import { updateView, view } from "address";
import { compareTab } from "compare";
import { fill, h } from "dom";
import { Feed, redraw } from "feed";
import { date } from "format";
import { logTab } from "log";
import { memoryTab } from "memory";
import { processesTab } from "processes";
import { get, pathOf, report } from "source";
import { Timeline } from "timeline";
import { verdictCard } from "verdict";
import { choice, commandLine, stateBadge } from "widgets";

const MAX_QUICK_VERDICT_NODES = 4;

export function runPage(id, signal) {
  const title = h(".title");
  const card = h("section.verdict-place", { ariaLabel: "Verdict" });
  const tabs = h("nav.tabs");
  const body = h(".tab");
  let overview, explained, timeline;
  let controller = new AbortController();

  const views = {
    timeline: ["Timeline", (signal) => (timeline = new Timeline(id, signal, () => Boolean(explained))).element],
    memory: ["Flame graphs", (signal) => memoryTab(id, overview, signal)],
    processes: ["Processes", (signal) => processesTab(id, overview.nodes, signal)],
    log: ["Log", (signal) => logTab(id, overview.nodes, signal)],
    compare: ["Compare", (signal) => compareTab(overview.run, signal)],
  };
  if (report) delete views.compare;
  if (report && !report.has_logs) delete views.log;
  const open = (name) => {
    controller.abort();
    controller = new AbortController();
    timeline = null;
    fill(body, views[name][1](AbortSignal.any([signal, controller.signal])));
  };
  const showTabs = () => {
    const first = Object.hasOwn(views, view.tab) ? view.tab : "timeline";
    const labels = Object.fromEntries(Object.entries(views).map(([name, [label]]) => [name, label]));
    fill(tabs, choice("Views", labels, first, (tab) => {
      updateView({ tab: tab !== "timeline" && tab }, { step: true });
      open(tab);
    }));
    open(first);
  };
  // The verdict is asked for less often, and must not go on saying that an ended run runs.
  const isOutdated = () => explained?.verdict.cause === "running" && overview.run.cause !== "running";
  const showVerdict = () => overview && redraw(card, [overview, explained], () => verdictCard(overview, !isOutdated() && explained));

  const about = new Feed(signal, (signal) => get(pathOf(id), {}, signal), (answer) => {
    overview = answer;
    document.title = `${answer.run.name} · Tachograph`;
    redraw(title, { ...answer.run, duration: null, peak: null }, heading);
    if (!tabs.firstChild && answer.nodes.length) showTabs();
    if (isOutdated()) verdict.refresh();
    showVerdict();
    return answer.run.cause === "running" || !answer.nodes.length; // a target may be yet to start it
  });
  // Its target may be out of reach for now, with nothing of the run here.
  about.onFailure = (error) => (about.isLive = !report && !error.isMissing);
  const askVerdict = async (signal) => {
    await about.first;
    // Of a large run it takes long, and would hold up the rows.
    if (overview?.nodes.length > MAX_QUICK_VERDICT_NODES) await timeline?.feed.first;
    return get(`${pathOf(id)}/verdict`, {}, signal);
  };
  const verdict = new Feed(signal, askVerdict, (answer) => {
    const kinds = (each) => String(each?.verdict.findings.map((finding) => finding.kind) ?? []);
    const hasChanged = kinds(answer) !== kinds(explained);
    explained = answer;
    showVerdict();
    if (hasChanged) timeline?.feed.refresh();
    return answer.verdict.cause === "running" || answer.verdict.node === null;
  });
  verdict.onFailure = (error) => (verdict.isLive = !report && !error.isMissing);
  return [title, h(".first-status", about.status, verdict.status), card, tabs, body];
}

function heading(run) {
  const command = commandLine(run.command);
  return [
    h("h1", run.name), stateBadge(run),
    h("code.command", { title: command }, command),
    h("span.spacer"),
    h("span.faint", [run.target, date(run.started_at), run.id].join("  ·  ")),
  ];
}
