// Numbers with their units.
import { h, size } from "dom";

export const UNKNOWN = "–";

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const MAX_TENTHS_SECONDS = 10; // by default, a shorter time has tenths of a second
const MAX_SECONDS_SHOWN = 600; // and a longer one only minutes
const MAX_TENTHS_PERCENT = 10;
const TICK_PIXELS = 90;
const LONG_TICK_PIXELS = 135; // for a label with hours, minutes and seconds
const MAX_LONG_TICK_SPAN_SECONDS = 900; // a wider view has no seconds in its labels
const EPSILON = 1e-9; // against rounding error

const pad = (number) => String(number).padStart(2, "0");
const short = (number) => String(Number(number.toPrecision(3)));

/** Text in which `commands` stand between backticks. */
export const prose = (text) => text.split(/`((?:tacho|pip|apt) [^`]*)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const date = (seconds, timeStyle = "short") => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });

export const counted = (number, noun, plural = `${noun}s`) => `${number.toLocaleString()} ${number === 1 ? noun : plural}`;

/** A time into the run, such as "1 h 05 min", with the parts that `step` seconds need. */
export function elapsed(time, step = time < MAX_TENTHS_SECONDS ? 0.1 : time < MAX_SECONDS_SHOWN ? 1 : 60) {
  const decimals = step >= 1 ? 0 : Math.min(3, Math.ceil(-Math.log10(step) - EPSILON));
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
  const room = end > 3600 && end - start < MAX_LONG_TICK_SPAN_SECONDS ? LONG_TICK_PIXELS : TICK_PIXELS;
  const step = TIME_STEPS.find((each) => (each / (end - start)) * pixels >= room) ?? end;
  const first = Math.ceil(start / step);
  const times = Array.from({ length: Math.floor(end / step) - first + 1 }, (_, index) => (first + index) * step);
  return times.map((time) => ({ time, label: elapsed(time, step) }));
}

export function amount(value, unit) {
  if (value === null || value === undefined) return UNKNOWN;
  if (unit === "bytes") return size(value);
  if (unit === "percent") return `${value < MAX_TENTHS_PERCENT && value % 1 ? value.toFixed(1) : Math.round(value)}%`;
  if (unit === "microseconds") return value < 1e6 ? `${short(value / 1e3)} ms` : `${short(value / 1e6)} s`;
  if (unit === "cores") return counted(Number(short(value)), "core");
  return Number(value.toFixed(1)).toLocaleString();
}

/** Round values from 0 to about `highest`, with no more than `maxTicks` above 0. */
export function valueTicks(highest, unit, maxTicks) {
  const power = unit === "bytes" ? Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log2(highest) / 10)) : 0;
  const scale = 1024 ** power;
  const minStep = highest / scale / (maxTicks + 0.99);
  const decade = 10 ** Math.floor(Math.log10(minStep));
  const round = [1, 2, 2.5, 5, 10].map((each) => each * decade).find((each) => each >= minStep);
  const step = unit === "count" ? Math.ceil(round) : round;
  const values = Array.from({ length: Math.floor(highest / scale / step + EPSILON) + 1 }, (_, index) => index * step);
  const label = (value) => (unit === "bytes" ? `${short(value)} ${SIZE_UNITS[power]}` : amount(value, unit));
  return { tickvals: values.map((value) => value * scale), ticktext: values.map((value) => (value ? label(value) : "0")) };
}
