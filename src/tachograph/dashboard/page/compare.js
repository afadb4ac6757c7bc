// What differs between this run and another.
import { updateView, view } from "address";
import { fill, h } from "dom";
import { empty, Feed } from "feed";
import { date } from "format";
import { get, pathOf } from "source";
import { facts } from "verdict";
import { choice, flameOf, stateLabel } from "widgets";

const MAX_CHOICES = 200;

export function compareTab(run, signal) {
  const picker = h("span");
  const place = h("");
  const ask = async (signal) => {
    const others = candidates(run, (await get("", {}, signal)).runs);
    const chosen = others.find((other) => other.id === view.with) ?? others[0];
    if (!chosen) return null;
    const onchange = (event) => {
      updateView({ with: event.target.value });
      feed.refresh();
    };
    const options = [...new Set([...others.slice(0, MAX_CHOICES), chosen])].map((other) =>
      h("option", { value: other.id, selected: other === chosen }, `${other.name} · ${date(other.started_at)} · ${stateLabel(other)}`));
    if (!picker.firstChild) fill(picker, h("label", "Compare with", h("select", { onchange }, options)));
    return get(`${pathOf(run.id)}/diff`, { before: chosen.id }, signal);
  };
  const feed = new Feed(signal, ask, (answer) => void fill(place, answer ? comparison(answer) : empty("There is no other run to compare with")));
  feed.onFailure = () => fill(place);
  return h(".card.padded.compare", h(".controls.lead", picker), feed.status, place);
}

/** The last run of its name that succeeded comes first, then its other earlier runs, and then the newest. */
function candidates(run, runs) {
  const isEarlier = (other) => other.name === run.name && other.started_at < run.started_at;
  const rank = (other) => (isEarlier(other) ? (other.cause === "ok" ? 0 : 1) : 2);
  return runs.filter((other) => other.id !== run.id).toSorted((a, b) => rank(a) - rank(b));
}

function comparison({ sections: [section], graphs }) {
  const place = h(".flame-place");
  const show = (title) => fill(place, flameOf(graphs.find((graph) => graph.title === title)));
  const titles = graphs.map((graph) => graph.title);
  const first = titles.includes(view.graph) ? view.graph : titles[0];
  if (first) show(first);
  const choose = (graph) => {
    updateView({ graph });
    show(graph);
  };
  return [h(".story.lead", h("h2", section.heading), facts(section.rows)), choice("Measure", Object.fromEntries(titles.map((it) => [it, it])), first, choose), place];
}
