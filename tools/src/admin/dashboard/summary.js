// The top of the page: the instance, and its totals.

/** @import { Status } from "./types" */
import { html, pill, show, svg } from "./dom.js";
import { age, count, rate, sum } from "./format.js";
import { ROUTE_COUNTERS, perSecond } from "./rates.js";

const HISTORY_MAX = 60;
const TILES = {
  received: ["Received by routes", "accent"],
  delivered: ["Delivered", "good"],
  filtered: ["Filtered", ""],
  dead_lettered: ["Dead-lettered", "bad"],
};

/** Each tile's recent values, by its label. @type {Map<string, number[]>} */
const histories = new Map();

/** @param {Status} status */
export function update(status) {
  const { instance, routes } = status;
  const isStalled = routes.some((route) => route.state === "stalled");
  const state = status.readiness === "ready" && isStalled ? "stalled" : status.readiness;
  show("instance",
    html("span", { class: "muted", title: `Instance ${instance.instance_id}` },
      `${instance.bridge_id} · ${instance.version} · up ${age(instance.uptime_seconds)}`),
    pill(state === "ready" ? "good" : "warn", state));
  document.title = `${instance.bridge_id} · Shardbridge`;

  const flows = ROUTE_COUNTERS.map((name) => {
    const [label, tone] = TILES[name];
    const value = sum(routes.map((route) => perSecond("route", route.id, name)));
    const note = name === "dead_lettered" ? `${count(status.in_dlq ?? 0)} in the queue` : `${count(sum(routes.map((route) => route[name])))} since the start`;
    return tile(label, tone, value, "/s", note);
  });
  show("tiles", ...flows, waiting(status));
}

/** All that is undelivered: an outbox counts whole, though only part of it is read at a time. @param {Status} status */
function waiting({ routes, outboxes, in_outbox, cluster }) {
  const stored = new Map(outboxes.map((outbox) => [outbox.binding, outbox.messages]));
  const bindings = routes.flatMap((route) => route.bindings);
  const inMemory = sum(bindings.map(({ id, backlog }) => Math.max(0, backlog - (stored.get(id) ?? 0))));
  const inOutbox = cluster.outbox ? sum(cluster.outbox.backlogs.map(({ messages }) => messages)) : in_outbox;
  const hasMore = bindings.some((binding) => binding.left_at_source) || routes.some((route) => route.held_up_by);
  const note = hasMore ? "and more at the source" : `${count(inOutbox)} in the ${cluster.outbox ? "shared " : ""}outbox`;
  return tile("Waiting", "violet", inMemory + inOutbox, "", note);
}

/** @param {string} label @param {string} tone @param {number} value @param {string} unit @param {string} note */
function tile(label, tone, value, unit, note) {
  const history = Number.isNaN(value) ? [] : [...(histories.get(label) ?? []), value].slice(-HISTORY_MAX);
  histories.set(label, history);
  const top = Math.max(1, ...history) * 1.15;
  const points = history.map((past, index) => `${(index * 100) / Math.max(1, history.length - 1)},${29 - (28 * past) / top}`).join(" ");
  return html("div", { class: `card tile ${tone}`, "data-id": label },
    html("span", { class: "muted" }, label),
    html("b", {}, unit ? rate(value) : count(value), html("small", {}, unit)),
    html("span", { class: "muted" }, note),
    svg("svg", { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
      history.length > 1 && svg("polygon", { points: `0,30 ${points} 100,30` }),
      history.length > 1 && svg("polyline", { points })));
}
