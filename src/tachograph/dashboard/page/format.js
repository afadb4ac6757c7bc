// Numbers with their units.
import { h, size } from "dom";

export const UNKNOWN = "–";

const pad = (number) => String(number).padStart(2, "0");
const short = (number) => String(Number(number.toPrecision(3)));

/** Text in which `commands` stand between backticks. */
export const prose = (text) => text.split(/`((?:tacho|pip|apt) [^`]*)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const date = (seconds, timeStyle = "short") => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });

export const counted = (number, noun, plural = `${noun}s`) => `${number.toLocaleString()} ${number === 1 ? noun : plural}`;

/** A time into the run, such as "1 h 05 min", with the parts that `step` seconds need. */
export function elapsed(time, step = time < 10 ? 0.1 : time < 600 ? 1 : 60) {
  const decimals = step >= 1 ? 0 : Math.min(3, Math.ceil(-Math.log10(step) - 1e-9));
  const rounded = step >= 60 ? 60 * Math.round(time / 60) : Number(time.toFixed(decimals));
  if (rounded < 60) return `${rounded.toFixed(decimals)} s`;
  const parts = [
    [Math.floor(rounded / 86400), "d", true],
    [Math.floor(rounded / 3600) % 24, "h", step < 86400],
    [Math.floor(rounded / 60) % 60, "min", step < 3600],
    [(rounded % 60).toFixed(decimals), "s", step < 60],
  ];
  const shown = parts.slice(parts.findIndex(([count]) => count > 0)).filter(([, , isNeeded], index) => isNeeded || !index);
  return shown.map(([count, unit], index) => `${index ? pad(count) : count} ${unit}`).join(" ");
}

const TIME_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800,
  ...[1, 2, 3, 6, 12, 24, 48, 168, 720, 8760].map((hours) => hours * 3600)];

export function timeTicks([start, end], pixels) {
  const room = end > 3600 && end - start < 900 ? 135 : 90;
  const step = TIME_STEPS.find((each) => (each / (end - start)) * pixels >= room) ?? end;
  const first = Math.ceil(start / step);
  const times = Array.from({ length: Math.floor(end / step) - first + 1 }, (_, index) => (first + index) * step);
  return times.map((time) => ({ time, label: elapsed(time, step) }));
}

export function amount(value, unit) {
  if (value === null || value === undefined) return UNKNOWN;
  if (unit === "bytes") return size(value);
  if (unit === "percent") return `${value < 10 && value % 1 ? value.toFixed(1) : Math.round(value)}%`;
  if (unit === "microseconds") return value < 1e6 ? `${short(value / 1e3)} ms` : `${short(value / 1e6)} s`;
  if (unit === "cores") return counted(Number(short(value)), "core");
  return Number(value.toFixed(1)).toLocaleString();
}

/** Round values from 0 to about `highest`, no more than `most` above it. */
export function valueTicks(highest, unit, most) {
  const power = unit === "bytes" ? Math.min(4, Math.floor(Math.log2(highest) / 10)) : 0;
  const scale = 1024 ** power;
  const least = highest / scale / (most + 0.99);
  const decade = 10 ** Math.floor(Math.log10(least));
  const round = [1, 2, 2.5, 5, 10].map((each) => each * decade).find((each) => each >= least);
  const step = unit === "count" ? Math.ceil(round) : round;
  const values = Array.from({ length: Math.floor(highest / scale / step + 1e-9) + 1 }, (_, index) => index * step);
  const label = (value) => (unit === "bytes" ? `${short(value)} ${size(scale).split(" ")[1]}` : amount(value, unit));
  return { tickvals: values.map((value) => value * scale), ticktext: values.map((value) => (value ? label(value) : "0")) };
}
