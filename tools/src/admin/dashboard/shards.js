// How the work is spread over the shards.

/** @import { Status } from "./types" */
import { byId, control, html, pill, row, show, svg, table } from "./dom.js";
import { percent, rate, sum } from "./format.js";
import { perSecond } from "./rates.js";

/** Uneven shares are by design, as one shard reads each connection. Only a shard near a full core is a limit. */
const BUSY_CPU = 0.85;

let redraw = () => {};

/** @param {Status} status */
export function update(status) {
  redraw = () => draw(status);
  redraw();
}

/** @param {Status} status */
function draw({ shards }) {
  const route = control("shards-route").value;
  const routed = shards.map((_, number) => (route ? perSecond("route", route, `shard ${number}`) : perSecond("shard", number, "routed")));
  const cpus = shards.map((_, number) => perSecond("shard", number, "cpu_seconds"));
  const [total, busiest] = [sum(routed), Math.max(...cpus)];
  show("balance", busiest > BUSY_CPU && pill("warn", `Shard ${cpus.indexOf(busiest)} is near its limit`));
  const rows = routed.map((flow, number) => row([
    String(number),
    meter(flow / total, "accent"),
    meter(cpus[number], cpus[number] > BUSY_CPU ? "bad" : "violet"),
    rate(perSecond("shard", number, "received")),
    rate(perSecond("shard", number, "delivered")),
  ]));
  show("shards", table(["Shard", route ? "Share of route" : "Share of routing", "CPU", "In/s", "Out/s"], rows, { class: "numbers" }));
}

/** @param {number} fraction @param {string} tone */
function meter(fraction, tone) {
  const bar = svg("rect", { width: `${Math.min(1, fraction || 0) * 100}%`, height: "100%" });
  return html("div", { class: `meter ${tone}` }, svg("svg", { "aria-hidden": "true" }, bar), html("span", {}, percent(fraction)));
}

byId("shards-route").addEventListener("change", () => redraw());
