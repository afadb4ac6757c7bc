// Why the run ended as it did.
import { updateView, view } from "address";
import { h, size } from "dom";
import { prose } from "format";
import { peakMeter, stateOf } from "widgets";

// In a longer list the supporting facts are folded away, so that the timeline starts on the first screen.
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
      h("h2", prose(cause.heading)), facts(cause.rows),
      findings.map((finding) => [h("h3", prose(finding.heading)), facts(finding.rows)]),
      facts(closing.rows)));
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

export function facts(rows) {
  const classes = { main: "", advice: "next", supporting: rows.length > MAX_UNFOLDED_FACTS ? "supporting" : "" };
  return h("dl.facts", rows.map(({ label, paragraphs, source, role }) =>
    h(`.${classes[role]}`, h("dt", label),
      h("dd", paragraphs.map((text) => h("p", prose(text))), source && h("p", h("code.source", source))))));
}
