// Draws the graph, and acts on its buttons.

/** @import { Status, Topology } from "./types" */
/** @import { Edge, GraphNode, View } from "./graph.js" */
import { describe, postToRoute } from "./api.js";
import { byId, control, empty, html, onActions, pager, show, svg } from "./dom.js";
import { count, counted } from "./format.js";
import { ROUTES_MAX, build } from "./graph.js";

const HEADINGS = ["Receivers", "Routes", "Bindings", "Senders"];
/** Where each column starts and ends, as parts of the width. */
const COLUMNS = [[0, 0.15], [0.22, 0.45], [0.52, 0.78], [0.85, 1]];
const [WIDTH_MIN, TOP, ROW_HEIGHT, NODE_HEIGHT] = [820, 26, 56, 47];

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

  const width = Math.max(WIDTH_MIN, byId("topology").clientWidth - 1);
  const busiest = Math.max(1, ...edges.map((edge) => edge.flow || 0));
  const [first, last] = [page * ROUTES_MAX + 1, Math.min(matches, (page + 1) * ROUTES_MAX)];
  show("topology",
    svg("svg", { width, height: TOP + (rows - 1) * ROW_HEIGHT + NODE_HEIGHT + 1, role: "group", "aria-label": "Topology" },
      ...HEADINGS.map((heading, column) => svg("text", { class: "column", x: COLUMNS[column][0] * width + 2, y: 12 }, heading)),
      svg("g", {}, ...edges.map((edge) => drawEdge(edge, width, busiest))),
      svg("g", {}, ...nodes.map((node) => drawNode(node, width)))),
    pager(`Routes ${count(first)} to ${count(last)} of ${count(matches)}`, page > 0, last < matches));
}

/** @param {GraphNode} node @param {number} width */
function box({ column, row }, width) {
  const [x, right] = COLUMNS[column].map((part) => Math.round(part * width));
  return { x, y: Math.round(TOP + row * ROW_HEIGHT), width: right - x, height: NODE_HEIGHT };
}

/** @param {Edge} edge @param {number} width @param {number} busiest */
function drawEdge({ from, to, flow, tone }, width, busiest) {
  const [start, end] = [box(from, width), box(to, width)];
  const [x1, y1, x2, y2] = [start.x + start.width, start.y + NODE_HEIGHT / 2, end.x, end.y + NODE_HEIGHT / 2];
  const d = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
  const isFlowing = flow > 0 && !tone;
  const thickness = isFlowing ? 1.5 + 7 * Math.sqrt(flow / busiest) : 1.5;
  return svg("g", {},
    svg("path", { d, class: `edge ${isFlowing ? "accent" : tone}`, "stroke-width": thickness }),
    isFlowing && svg("path", { d, class: "flow accent", "stroke-width": 2.5 + thickness / 4 }));
}

/** @param {GraphNode} node @param {number} width */
function drawNode(node, width) {
  const { id, note, tone, cause, button } = node;
  return svg("foreignObject", box(node, width),
    html("div", { class: `node ${tone}`, title: `${id}\n${cause ?? note}` },
      html("span", { class: "dot" }),
      html("div", {}, html("b", {}, id), html("span", { class: "muted" }, note)),
      button && html("button",
        { "data-action": button.action, "data-id": button.route, "aria-label": `${button.label}: ${button.route}` }, button.label)));
}

/** @param {string} route @param {"pause" | "resume"} action */
async function change(route, action) {
  try {
    await postToRoute(route, action);
    show("topology-error");
  } catch (error) {
    show("topology-error", `Cannot ${action} ${route}: ${describe(error)}`);
  }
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
byId("topology-filter").addEventListener("input", () => look({ filter: control("topology-filter").value, page: 0, bindingPages: new Map() }));
