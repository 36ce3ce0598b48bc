// The top of the page: the instance, its totals, and what needs attention.

/** @import { Route, Status, Stranded } from "./types" */
import { html, pill, show, svg } from "./dom.js";
import { age, count, counted, rate, sum } from "./format.js";
import { held } from "./graph.js";
import { ROUTE_COUNTERS, perSecond } from "./rates.js";

const HISTORY_MAX = 60;
const PROBLEMS_MAX = 5;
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
    return tile(label, tone, value, "/s", `${count(sum(routes.map((route) => route[name])))} in all`);
  });
  const inFlight = sum(routes.map((route) => route.in_flight));
  show("tiles", ...flows, tile("In flight", "violet", inFlight, "", `${count(status.in_outbox)} in the outbox`));

  const found = problems(status);
  show("problems",
    ...found.slice(0, PROBLEMS_MAX).map(([tone, title, cause]) => html("li", { class: tone }, html("b", {}, title), cause)),
    found.length > PROBLEMS_MAX && html("li", {}, `And ${count(found.length - PROBLEMS_MAX)} more, which \`shardbridge status\` lists.`));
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

/** @param {Status} status @returns {string[][]} A tone, a title and a cause each, the worst first. */
function problems({ routes, links, outboxes, cluster }) {
  const faulty = new Map(links.filter(({ state }) => state === "down" || state === "broken").map((link) => [link.name, link]));
  const dropping = new Map(links.filter((link) => link.broker_drops).map((link) => [link.name, link.broker_drops ?? 0]));
  return [
    ...(cluster.store_error ? [["bad", "The lease store does not answer", cluster.store_error]] : []),
    ...[...faulty.values()].map((link) => ["bad", `Link ${link.name} is ${link.state}`, link.cause ?? ""]),
    ...routes.filter((route) => route.state === "stalled").map(stall),
    ...[...dropping].map(([name, drops]) =>
      ["bad", `The broker of ${name} has dropped ${counted(drops, "message")}`, "For this client or others, since the link opened. Raise its queue limit"]),
    ...cluster.stranded.map(stranded),
    ...outboxes.filter((outbox) => outbox.orphaned)
      .map((outbox) => ["warn", `No route delivers to ${outbox.binding}`, `${counted(outbox.messages, "message")} in its outbox`]),
    ...routes.filter((route) => route.state === "paused")
      .map((route) => ["warn", `Route ${route.id} is paused`, `${count(held(route))} waiting`]),
  ];
}

/** @param {Route} route */
function stall(route) {
  const rest = route.bindings.some((binding) => binding.left_at_source) ? ", and the rest at the source" : "";
  return ["bad", `Route ${route.id} is stalled`, `${count(held(route))} waiting${rest}; ${route.stall}`];
}

/** @param {Stranded} backlog */
function stranded({ instance_id, data_dir, messages, bindings, as_of }) {
  const parts = bindings.map((binding) => `${count(binding.messages)} for ${binding.id}`).join(", ");
  return ["bad", `${counted(messages, "message")} stranded on replica ${instance_id}`,
    `${parts}, as of ${as_of}. Start a replica on ${data_dir}, or if that is gone for good, run \`shardbridge forget-backlog\``];
}
