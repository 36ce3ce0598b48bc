// One route's recent percentiles, with a line for each stage.

/** @import { Latency, Status } from "./types" */
import { byId, control, empty, html, row, show, svg, table } from "./dom.js";
import { age, duration } from "./format.js";

const STAGES = [
  { name: "target_ack", label: "Target ack", tone: "accent", meaning: "From receipt to the target's acceptance" },
  { name: "source_ack", label: "Source ack", tone: "good", meaning: "From receipt to acknowledging the source" },
  { name: "commit", label: "Commit", tone: "warn", meaning: "From the hand-over to the outbox to the end of its sync" },
  { name: "routing", label: "Routing", tone: "violet", meaning: "Deciding where a message goes" },
];
const KEYS = /** @type {const} */ (["p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns"]);
const LABELS = ["p50", "p90", "p99", "p99.9", "max"];
const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [164, 54, 18, 8, 24];

let redraw = () => {};

/** @param {Status} status */
export function update(status) {
  redraw = () => draw(status);
  redraw();
}

/** @param {Status} status */
function draw(status) {
  const route = status.routes.find(({ id }) => id === control("latency-route").value);
  const series = STAGES.flatMap((stage) => (route?.latency[stage.name] ? [{ ...stage, latency: route.latency[stage.name] }] : []));
  show("latency-window", `Last ${age(status.latency_seconds)}`);
  if (!status.records_latency) return show("latency", empty("Latency is not recorded, as the config has `bridge.record_latency: false`."));
  if (!series.length) return show("latency", empty("No message has taken this route lately."));
  const rows = series.map(({ label, tone, meaning, latency }) => row([
    html("span", { title: meaning }, html("span", { class: `dot ${tone}` }), label),
    ...KEYS.map((key) => duration(latency[key])),
  ]));
  show("latency", plot(series), table(["Stage", ...LABELS], rows, { class: "numbers" }));
}

/** The scale is logarithmic, as stages lie powers of ten apart. @param {{ tone: string, latency: Latency }[]} series */
function plot(series) {
  const width = Math.max(280, byId("latency").clientWidth - 1);
  /** @param {number} ns */
  const power = (ns) => Math.log10(Math.max(1, ns));
  const low = Math.floor(Math.min(...series.map(({ latency }) => power(latency.p50_ns))));
  const high = Math.floor(Math.max(...series.map(({ latency }) => power(latency.max_ns)))) + 1;
  /** @param {number} index */
  const x = (index) => LEFT + (index * (width - LEFT - RIGHT)) / (KEYS.length - 1);
  /** @param {number} ns */
  const y = (ns) => TOP + ((high - power(ns)) * (HEIGHT - TOP - BOTTOM)) / (high - low);
  const decades = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return svg("svg", { width, height: HEIGHT, role: "img", "aria-label": "A plot of the table below" },
    ...decades.flatMap((ns) => [
      svg("line", { class: "grid-line", x1: LEFT, x2: width - RIGHT, y1: y(ns), y2: y(ns) }),
      svg("text", { x: LEFT - 10, y: y(ns) + 4, "text-anchor": "end" }, duration(ns)),
    ]),
    ...LABELS.map((label, index) => svg("text", { x: x(index), y: HEIGHT - 7, "text-anchor": "middle" }, label)),
    ...series.map(({ tone, latency }) => svg("g", { class: tone },
      svg("polyline", { points: KEYS.map((key, index) => `${x(index)},${y(latency[key])}`).join(" ") }),
      ...KEYS.map((key, index) => svg("circle", { cx: x(index), cy: y(latency[key]), r: 3 })))));
}

byId("latency-route").addEventListener("change", () => redraw());
