// Draws the graph, and acts on its buttons.

/** @import { Status, Topology } from "./types" */
/** @import { Edge, GraphNode, View } from "./graph.js" */
import { describe, postToRoute } from "./api.js";
import { byId, control, empty, html, onActions, pager, show, svg } from "./dom.js";
import { count, counted } from "./format.js";
import { ROUTES_MAX, build } from "./graph.js";
import { report } from "./notices.js";

const HEADINGS = ["Receivers", "Routes", "Bindings", "Senders"];
/** Where each column starts and ends, as parts of the width. */
const COLUMNS = [[0, 0.15], [0.22, 0.45], [0.52, 0.78], [0.85, 1]];
const [GRAPH_WIDTH_MIN, TOP, ROW_GAP, NODE_HEIGHT] = [820, 26, 9, 47];
/** Names are never cut, so a node is as high as the page's longest needs. These follow `.node` in the style sheet. */
const [LETTER_WIDTH, LINE_HEIGHT, NODE_PADDING, BUTTON_WIDTH] = [7.6, 17, 40, 72];

/** @typedef {{ width: number, nodeHeight: number }} Frame */

/** @type {View} */
const view = { filter: "", page: 0, bindingPages: new Map() };
let redraw = () => {};

/** @param {Topology} topology @param {Status} status */
export function update(topology, status) {
  redraw = () => draw(topology, status);
  redraw();
}

/** @param {Topology} topology @param {Status} status */
function draw(topology, status) {
  const { nodes, edges, rows, page, matches } = build(topology, status, view);
  const bindings = new Set(topology.routes.flatMap((route) => route.bindings.map(({ id }) => id)));
  view.page = page;
  show("topology-size", `${counted(topology.routes.length, "route")}, ${counted(bindings.size, "binding")}`);
  if (!matches) return show("topology", empty(view.filter ? "Nothing has such a name." : "The config has no routes."));

  const width = byId("topology").clientWidth - 1;
  const [first, last] = [page * ROUTES_MAX + 1, Math.min(matches, (page + 1) * ROUTES_MAX)];
  show("topology",
    width < GRAPH_WIDTH_MIN ? drawList(nodes) : drawGraph(nodes, edges, rows, width),
    pager(`Routes ${count(first)} to ${count(last)} of ${count(matches)}`, page > 0, last < matches));
}

/** For a narrow screen: each route, and below it its bindings. @param {GraphNode[]} nodes */
const drawList = (nodes) => html("div", { class: "route-list" }, ...nodes.filter(({ column }) => column === 1 || column === 2).map(card));

/** @param {GraphNode[]} nodes @param {Edge[]} edges @param {number} rows @param {number} width */
function drawGraph(nodes, edges, rows, width) {
  /** @param {GraphNode} node */
  const nameLines = ({ id, column, button }) => {
    const room = (COLUMNS[column][1] - COLUMNS[column][0]) * width - NODE_PADDING - (button ? BUTTON_WIDTH : 0);
    // A letter outside ASCII may be twice as wide.
    return Math.ceil(id.replace(/[^\0-\x7f]/g, "ww").length / Math.floor(room / LETTER_WIDTH));
  };
  const frame = { width, nodeHeight: NODE_HEIGHT + (Math.max(...nodes.map(nameLines)) - 1) * LINE_HEIGHT };
  const busiest = Math.max(1, ...edges.map((edge) => edge.flow || 0));
  return svg("svg", { width, height: TOP + rows * (frame.nodeHeight + ROW_GAP) - ROW_GAP + 1, role: "group", "aria-label": "Topology" },
    ...HEADINGS.map((heading, column) => svg("text", { class: "column", x: COLUMNS[column][0] * width + 2, y: 12 }, heading)),
    svg("g", {}, ...edges.map((edge) => drawEdge(edge, frame, busiest))),
    svg("g", {}, ...nodes.map((node) => svg("foreignObject", box(node, frame), card(node)))));
}

/** @param {GraphNode} node @param {Frame} frame */
function box({ column, row }, { width, nodeHeight }) {
  const [x, right] = COLUMNS[column].map((part) => Math.round(part * width));
  return { x, y: Math.round(TOP + row * (nodeHeight + ROW_GAP)), width: right - x, height: nodeHeight };
}

/** @param {Edge} edge @param {Frame} frame @param {number} busiest */
function drawEdge({ from, to, flow, tone }, frame, busiest) {
  const [start, end] = [box(from, frame), box(to, frame)];
  const [x1, y1, x2, y2] = [start.x + start.width, start.y + start.height / 2, end.x, end.y + end.height / 2];
  const d = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
  const isFlowing = flow > 0 && !tone;
  const thickness = isFlowing ? 1.5 + 7 * Math.sqrt(flow / busiest) : 1.5;
  return svg("g", {},
    svg("path", { d, class: `edge ${isFlowing ? "accent" : tone}`, "stroke-width": thickness }),
    isFlowing && svg("path", { d, class: "flow accent", "stroke-width": 2.5 + thickness / 4 }));
}

/** @param {GraphNode} node */
function card({ id, note, tone, cause, button, column }) {
  return html("div", { class: `node ${tone}`, "data-column": column, title: `${id}\n${cause ?? note}` },
    html("span", { class: "dot" }),
    html("div", {}, html("b", {}, id), html("span", { class: "muted" }, note)),
    button && html("button",
      { "data-action": button.action, "data-id": button.route, "aria-label": `${button.label}: ${button.route}` }, button.label));
}

/** @param {string} route @param {"pause" | "resume"} action */
function change(route, action) {
  postToRoute(route, action).catch((error) => report("bad", `Cannot ${action} ${route}: ${describe(error)}`));
}

/** Shows only what has this in its name. @param {string} name */
export function find(name) {
  control("topology-filter").value = name;
  look({ filter: name, page: 0, bindingPages: new Map() });
}

/** @param {Partial<View>} changes */
function look(changes) {
  Object.assign(view, changes);
  redraw();
}

onActions("topology", {
  pause: (route) => change(route, "pause"),
  resume: (route) => change(route, "resume"),
  turn: (route) => look({ bindingPages: view.bindingPages.set(route, (view.bindingPages.get(route) ?? 0) + 1) }),
  previous: () => look({ page: view.page - 1 }),
  next: () => look({ page: view.page + 1 }),
});
byId("topology-filter").addEventListener("input", () => find(control("topology-filter").value));
