// What needs attention, with those things together that have one cause.

/** @import { Route, Status, Stranded } from "./types" */
import { html, onActions, show } from "./dom.js";
import { count, counted, sum } from "./format.js";
import { held } from "./graph.js";
import { find } from "./topology.js";

const PROBLEMS_MAX = 50;
const NAMES_MAX = 20;

/** @typedef {{ tone: string, title: string, cause: string, names?: string[], areRoutes?: boolean }} Problem */

/** @param {Status} status */
export function update(status) {
  const found = problems(status);
  show("problems",
    !found.length && html("li", { class: "good" }, "Nothing needs attention."),
    ...found.slice(0, PROBLEMS_MAX).map(item),
    found.length > PROBLEMS_MAX && html("li", {}, `And ${count(found.length - PROBLEMS_MAX)} more, which \`shardbridge status\` lists.`));
}

/** @param {Problem} problem */
function item({ tone, title, cause, names = [], areRoutes }) {
  /** @param {string} name */
  const mention = (name) => (areRoutes ? html("button", { class: "link", "data-action": "find", "data-id": name }, name) : html("code", {}, name));
  return html("li", { class: tone }, html("b", {}, title), cause, ...names.slice(0, NAMES_MAX).map(mention),
    names.length > NAMES_MAX && ` and ${count(names.length - NAMES_MAX)} more`);
}

/** @param {Status} status @returns {Problem[]} The worst first. */
function problems({ routes, links, outboxes, cluster }) {
  const faulty = new Map(links.filter(({ state }) => state === "down" || state === "broken").map((link) => [link.name, link]));
  const dropping = new Map(links.filter((link) => link.broker_drops).map((link) => [link.name, link.broker_drops ?? 0]));
  /** @param {string} title @param {string | null | undefined} cause */
  const outage = (title, cause) => (cause ? [{ tone: "bad", title, cause }] : []);
  return [
    ...outage("The lease store does not answer", cluster.store_error),
    ...outage("The outbox's database does not answer", cluster.outbox?.error),
    ...grouped(routes.filter((route) => route.state === "stalled"), (route) => root(route.stall)).map(([cause, group]) =>
      ofRoutes("bad", group, "stalled", `${waiting(group)}; ${group.length === 1 ? group[0].stall : cause}`)),
    ...grouped([...faulty.values()], (link) => root(link.cause)).map(([cause, group]) => (group.length === 1
      ? { tone: "bad", title: `Link ${group[0].name} is ${group[0].state}`, cause: group[0].cause ?? "" }
      : { tone: "bad", title: `${count(group.length)} links are down`, cause, names: group.map((link) => link.name) })),
    ...grouped(routes.filter((route) => route.held_up_by), (route) => route.held_up_by ?? "").map(([culprit, group]) =>
      ofRoutes("warn", group, `held up by ${culprit}`, "That route cannot store its messages, so the source that they share waits")),
    ...[...dropping].map(([name, drops]) => ({
      tone: "bad", title: `The broker of ${name} has dropped ${counted(drops, "message")}`,
      cause: "For this client or others, since the link opened. Raise its queue limit",
    })),
    ...cluster.stranded.map(stranded),
    ...outboxes.filter((outbox) => outbox.orphaned)
      .map((outbox) => ({ tone: "warn", title: `No route delivers to ${outbox.binding}`, cause: `${counted(outbox.messages, "message")} in its outbox` })),
    ...grouped(routes.filter((route) => route.state === "paused"), () => "")
      .map(([, group]) => ofRoutes("warn", group, "paused", `${waiting(group)}; what it does not store stays at the source`)),
  ];
}

/** @template T @param {T[]} items @param {(item: T) => string} keyOf @returns {[string, T[]][]} */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return [...groups];
}

/** A cause without the names and addresses that lead up to it. @param {string | null} cause */
const root = (cause) => (cause ?? "").split(": ").at(-1) ?? "";

/** @param {string} tone @param {Route[]} group @param {string} state @param {string} cause @returns {Problem} */
function ofRoutes(tone, group, state, cause) {
  const title = group.length === 1 ? `Route ${group[0].id} is ${state}` : `${count(group.length)} routes are ${state}`;
  return { tone, title, cause, names: group.map((route) => route.id), areRoutes: true };
}

/** @param {Route[]} group */
function waiting(group) {
  const hasRest = group.some((route) => route.bindings.some((binding) => binding.left_at_source));
  // Routes that share a binding each report all of its outbox.
  const backlogs = new Map();
  for (const { id, backlog } of group.flatMap((route) => route.bindings)) backlogs.set(id, Math.max(backlog, backlogs.get(id) ?? 0));
  const total = group.length === 1 ? held(group[0]) : Math.max(sum([...backlogs.values()]), sum(group.map((route) => route.in_flight)));
  return `${count(total)} waiting${hasRest ? ", and the rest at the source" : ""}`;
}

/** @param {Stranded} backlog @returns {Problem} */
function stranded({ instance_id, data_dir, messages, bindings, as_of }) {
  const parts = bindings.map((binding) => `${count(binding.messages)} for ${binding.id}`).join(", ");
  return {
    tone: "bad", title: `${counted(messages, "message")} stranded on replica ${instance_id}`,
    cause: `${parts}, as of ${as_of}. Start a replica on ${data_dir}, or if that is gone for good, run \`shardbridge forget-backlog\``,
  };
}

onActions("problems", { find });
