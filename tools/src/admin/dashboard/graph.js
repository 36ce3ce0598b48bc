// Which part of the topology is shown, and in which rows. The result is bounded, whatever the config's size.

/** @import { Link, Status, Topology } from "./types" */
import { count, rate, sum } from "./format.js";
import { perSecond } from "./rates.js";

/**
 * @typedef {object} GraphNode
 * @property {number} column Receivers, routes, bindings and senders are 0 to 3.
 * @property {number} row
 * @property {string} id
 * @property {string} note
 * @property {string} tone
 * @property {string | null} [cause]
 * @property {{ action: string, label: string, route: string }} [button]
 */
/** @typedef {{ from: GraphNode, to: GraphNode, flow: number, tone: string }} Edge */
/** @typedef {{ filter: string, page: number, bindingPages: Map<string, number> }} View */

export const ROUTES_MAX = 8;
const BINDINGS_MAX = 16;
const BINDINGS_PER_ROUTE_MIN = 3;
const LINK_STATES_BEST_FIRST = ["standby", "idle", "up", "down", "broken"];

/** @param {Topology} topology @param {Status} status @param {View} view */
export function build(topology, status, view) {
  const routes = matching(topology, status, view.filter);
  const page = Math.max(0, Math.min(view.page, Math.ceil(routes.length / ROUTES_MAX) - 1));
  const shown = routes.slice(page * ROUTES_MAX, (page + 1) * ROUTES_MAX);
  const room = Math.max(BINDINGS_PER_ROUTE_MIN, Math.floor(BINDINGS_MAX / shown.length));
  /** @type {GraphNode[]} */
  const nodes = [];
  /** @type {Edge[]} */
  const edges = [];
  // Each route of a receiver gets every message, so their rates do not add up.
  const [receivers, senders] = [ends(0, "receivers", Math.max), ends(3, "senders", (a, b) => a + b)];
  let rows = 0;

  for (const { route, live, bindings } of shown) {
    const flow = perSecond("route", route.id, "received");
    const { some, others } = choose(bindings, live, room, view.bindingPages.get(route.id) ?? 0);
    const height = Math.max(1, some.length + Math.sign(others.length));
    const [isPaused, isRunning] = [live.state === "paused", live.state === "running"];
    const holdup = live.held_up_by && `held up by ${live.held_up_by}`;
    const node = {
      column: 1, row: rows + (height - 1) / 2, id: route.id, cause: live.stall ?? holdup,
      note: isRunning ? holdup ?? `${rate(flow)}/s` : `${live.state} · ${count(held(live))} held`,
      tone: isPaused || holdup ? "warn" : isRunning ? toneOf(flow) : "bad",
      button: { action: isPaused ? "resume" : "pause", label: isPaused ? "Resume" : "Pause", route: route.id },
    };
    nodes.push(node);
    edges.push({ from: receivers.near(route.receiver_id, node), to: node, flow, tone: isPaused ? "warn" : "" });

    some.forEach(({ id, sender_id, part }, index) => {
      const flow = perSecond("binding", route.id, id);
      const pace = part?.stall ? "stalled" : `${rate(flow)}/s`;
      const note = [pace, part?.path, part?.backlog && `${count(part.backlog)} waiting`].filter(Boolean).join(" · ");
      const tone = part?.stall ? "bad" : "";
      const binding = { column: 2, row: rows + index, id, note, tone: tone || toneOf(flow), cause: part?.stall };
      nodes.push(binding);
      edges.push({ from: node, to: binding, flow, tone }, { from: binding, to: senders.near(sender_id, binding), flow, tone });
    });
    if (others.length) {
      const flow = sum(others.map(({ id }) => perSecond("binding", route.id, id)));
      const stalled = others.filter(({ part }) => part?.stall).length;
      const rest = {
        column: 2, row: rows + some.length, id: `${count(others.length)} more`, tone: stalled ? "bad" : toneOf(flow),
        note: `${rate(flow)}/s${stalled ? ` · ${count(stalled)} stalled` : ""}`,
        button: { action: "turn", label: "Next", route: route.id },
      };
      nodes.push(rest);
      edges.push({ from: node, to: rest, flow, tone: "" });
    }
    rows += height;
  }

  // An end's rate includes the routes and bindings that are not shown.
  for (const route of topology.routes) {
    receivers.add(route.receiver_id, () => perSecond("route", route.id, "received"));
    for (const { id, sender_id } of route.bindings) senders.add(sender_id, () => perSecond("binding", route.id, id));
  }
  const links = worstLinks(status.links);
  nodes.push(...receivers.place(topology, links, rows), ...senders.place(topology, links, rows));
  return { nodes, edges, rows, page, matches: routes.length };
}

/** What waits for a route's bindings, or to be routed. @param {Status["routes"][0]} route */
export const held = (route) => Math.max(route.in_flight, sum(route.bindings.map(({ backlog }) => backlog)));

/** @param {number} flow */
const toneOf = (flow) => (flow > 0 ? "good" : "");

/** The routes and bindings that the filter names. Their order is the config's, so that no button moves. @param {Topology} topology @param {Status} status @param {string} filter */
function matching(topology, status, filter) {
  const lives = new Map(status.routes.map((route) => [route.id, route]));
  const wanted = filter.trim().toLowerCase();
  /** @param {string[]} ids */
  const isNamed = (...ids) => ids.some((id) => id.toLowerCase().includes(wanted));
  return topology.routes.flatMap((route) => {
    const [live, isWhole] = [lives.get(route.id), isNamed(route.id, route.receiver_id)];
    const bindings = isWhole ? route.bindings : route.bindings.filter(({ id, sender_id }) => isNamed(id, sender_id));
    return live && (isWhole || bindings.length) ? [{ route, live, bindings }] : [];
  });
}

/**
 * One page of a route's bindings.
 * @param {Topology["routes"][0]["bindings"]} bindings @param {Status["routes"][0]} live @param {number} room @param {number} page
 */
function choose(bindings, live, room, page) {
  const parts = new Map(live.bindings.map((part) => [part.id, part]));
  const all = bindings.map((binding) => ({ ...binding, part: parts.get(binding.id) }));
  if (all.length <= room + 1) return { some: all, others: [] };
  const some = all.splice((page % Math.ceil(all.length / room)) * room, room);
  return { some, others: all };
}

/** Each link on the shard where it fares worst. @param {Link[]} links */
function worstLinks(links) {
  const ranked = [...links].sort((a, b) => LINK_STATES_BEST_FIRST.indexOf(a.state) - LINK_STATES_BEST_FIRST.indexOf(b.state));
  return new Map(ranked.map((link) => [link.name, link]));
}

/**
 * The column of receivers or of senders, whose nodes are shared.
 * @param {number} column @param {"receivers" | "senders"} kind @param {(a: number, b: number) => number} combine Two rates.
 */
function ends(column, kind, combine) {
  /** @type {Map<string, { node: GraphNode, neighbours: number[], flow: number }>} */
  const known = new Map();
  return {
    /** @param {string} id @param {GraphNode} neighbour */
    near(id, neighbour) {
      const end = known.get(id) ?? { node: { column, row: 0, id, note: "", tone: "" }, neighbours: [], flow: 0 };
      known.set(id, end);
      end.neighbours.push(neighbour.row);
      return end.node;
    },
    /** @param {string} id @param {() => number} flow */
    add(id, flow) {
      const end = known.get(id);
      if (end) end.flow = combine(end.flow, flow());
    },
    /** Puts each level with its neighbours, as far as there is room. @param {Topology} topology @param {Map<string, Link>} links @param {number} rows */
    place(topology, links, rows) {
      const linkNames = new Map(topology.links.flatMap((link) => link[kind].map((id) => [id, link.name])));
      const nodes = [...known.values()].map(({ node, neighbours, flow }) => {
        const { state = "up", cause = null } = links.get(linkNames.get(node.id) ?? "") ?? {};
        const tone = state === "down" || state === "broken" ? "bad" : toneOf(flow);
        const note = `${rate(flow)}/s${state === "up" ? "" : ` · ${state}`}`;
        return Object.assign(node, { row: sum(neighbours) / neighbours.length, note, tone, cause });
      });
      nodes.sort((a, b) => a.row - b.row).forEach((node, index) => {
        node.row = Math.min(Math.max(node.row, (nodes[index - 1]?.row ?? -1) + 1), rows - nodes.length + index);
      });
      return nodes;
    },
  };
}
