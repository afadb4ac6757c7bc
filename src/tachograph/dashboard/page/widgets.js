// Small parts that several views share.
import { updateView, view } from "address";
import { h, size } from "dom";
import { Flame } from "flame";
import { UNKNOWN } from "format";

const FULL_SHARE = 0.9; // of the limit, past which a meter turns red

// Each key is also a class in app.css.
const STATE_LABELS = {
  "out-of-reach": "Out of reach", "finished-after-a-kill": "Finished after a kill", queued: "Queued", starting: "Starting",
  hung: "Hung", running: "Running", finished: "Finished", stopped: "Stopped", lost: "Lost", failed: "Failed",
};
const STATES_BY_CAUSE = { running: "running", ok: "finished", stopped: "stopped", lost: "lost" };

export function stateOf(run) {
  if (run.out_of_reach) return "out-of-reach";
  if (run.hides_a_kill) return "finished-after-a-kill";
  if (run.queued) return "queued";
  if (run.hung) return "hung";
  return run.cause === "running" && !run.nodes.length ? "starting" : STATES_BY_CAUSE[run.cause] ?? "failed";
}

export const stateLabel = (run) => STATE_LABELS[stateOf(run)];
export const stateBadge = (run) => h(`span.badge.${stateOf(run)}`, stateLabel(run));

export const commandLine = (words) =>
  words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

export function peakMeter({ memory, memory_limit: limit }) {
  if (memory === null) return h("span.faint", UNKNOWN);
  const share = limit ? Math.min(1, memory / limit) : 0;
  return h("span.meter",
    h("span", size(memory), h("span.faint", limit ? ` of ${size(limit)}` : ", no limit seen")),
    limit && h("span.track", h(`span.${share > FULL_SHARE ? "full" : ""}`, { style: { width: `${100 * share}%` } })));
}

/** Buttons of which one is pressed. `options` maps each value to its label. */
export function choice(label, options, chosen, onChoose) {
  const buttons = Object.entries(options).map(([value, text]) =>
    h("button", {
      ariaPressed: value === chosen,
      onclick: (event) => {
        for (const button of buttons) button.ariaPressed = button === event.currentTarget;
        onChoose(value);
      },
    }, text));
  return h("span.choice", { role: "group", ariaLabel: label }, buttons);
}

export const chosenNode = (nodes) => (nodes.find((node) => node.id === view.node) ?? nodes[0])?.id;

export function nodePicker(nodes, onChoose) {
  const isShared = (node) => nodes.some((other) => other !== node && other.name === node.name);
  const onchange = (event) => {
    updateView({ node: event.target.value });
    onChoose();
  };
  const options = nodes.map((node) =>
    h("option", { value: node.id, selected: node.id === chosenNode(nodes) }, node.name, isShared(node) && ` (${node.id})`));
  return nodes.length > 1 && h("label", "Node", h("select", { onchange }, options));
}

export function flameOf(data) {
  if (!data.stacks.length) return h(".empty", h("strong", "No line to show"), h("p", data.summary), data.remarks.map((remark) => h("p", remark)));
  const options = { find: view.find, own: view.frames !== "all", table: view.table };
  return new Flame(data, options, ({ find, own, table }) => updateView({ find, table, frames: !own && "all" })).element;
}
