// Why the run ended as it did.
import { updateView, view } from "address";
import { h, size } from "dom";
import { prose } from "format";
import { peakMeter, stateOf } from "widgets";

// Folded away from a long list of facts, so that the timeline starts on the first screen.
const SUPPORTING = ["job", "full", "grower", "callers", "heap", "source"];
const MAX_UNFOLDED_FACTS = 4;

export function verdictCard({ run, summary }, explained) {
  const selector = `.card.verdict.${stateOf(run)}`;
  if (!explained) return h(selector, h(".story", h("h2", prose(summary)), h("p.faint", "Reading the evidence…")));
  const { verdict, sections } = explained;
  const [cause, ...findings] = sections;
  const closing = findings.pop();
  const figures = {
    "Peak memory": verdict.peak.memory !== null && peakMeter(verdict.peak),
    "Peak GPU memory": verdict.peak.gpu_memory > 0 && size(verdict.peak.gpu_memory),
    "Exit code": verdict.exit_code !== null && String(verdict.exit_code),
  };
  const card = h(selector,
    h(".story",
      h("h2", prose(cause.heading)), facts(cause.facts),
      findings.map((finding) => [h("h3", prose(finding.heading)), facts(finding.facts)]),
      facts(closing.facts)));
  const unfold = (isOpen) => {
    card.classList.toggle("folded", !isOpen);
    Object.assign(toggle, { ariaExpanded: isOpen, textContent: isOpen ? "Less evidence" : "All the evidence" });
    updateView({ evidence: isOpen && "all" });
  };
  const toggle = h("button", { key: "evidence", hidden: !card.querySelector(".supporting"), onclick: () => unfold(!view.evidence) });
  unfold(Boolean(view.evidence));
  card.append(h(".aside", h("dl.figures", Object.entries(figures).map(([label, value]) => value && h("", h("dt", label), h("dd", value)))), toggle));
  return card;
}

function facts(given) {
  // An indented line is a line of source.
  const paragraph = (text) => h("p", text.startsWith("  ") ? h("code.source", text.trim()) : prose(text));
  const entries = Object.entries(given);
  const weight = (label) => (label === "next" ? "next" : entries.length > MAX_UNFOLDED_FACTS && SUPPORTING.includes(label) ? "supporting" : "");
  return h("dl.facts", entries.map(([label, text]) =>
    h(`.${weight(label)}`, h("dt", label === "gpu" ? "GPU" : label), h("dd", text.split("\n").map(paragraph)))));
}
