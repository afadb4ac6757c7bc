// Why the run ended as it did.
import { h, size } from "dom";
import { elapsed, prose } from "format";
import { peakMeter, stateOf } from "widgets";

export function verdictCard(run, { verdict, sections }) {
  const [cause, ...others] = sections;
  const closing = others.pop();
  const figures = {
    "Peak memory": verdict.peak.memory !== null && peakMeter(verdict.peak),
    "Peak GPU memory": verdict.peak.gpu_memory && size(verdict.peak.gpu_memory),
    Duration: elapsed(verdict.duration),
    "Exit code": verdict.exit_code !== null && String(verdict.exit_code),
  };
  return h(`.card.verdict.${stateOf(run).toLowerCase()}`,
    h(".story",
      h("h2", prose(cause.heading)), facts(cause.facts),
      others.map((finding) => [h("h3", prose(finding.heading)), facts(finding.facts)]),
      facts(closing.facts)),
    h("dl.figures", Object.entries(figures).map(([label, value]) => value && h("", h("dt", label), h("dd", value)))));
}

function facts(given) {
  // An indented line is a line of source.
  const paragraph = (text) => h("p", text.startsWith("  ") ? h("code.source", text.trim()) : prose(text));
  return h("dl.facts", Object.entries(given).map(([label, text]) =>
    [h("dt", label === "gpu" ? "GPU" : label), h(`dd.${label === "next" ? "next" : ""}`, text.split("\n").map(paragraph))]));
}
