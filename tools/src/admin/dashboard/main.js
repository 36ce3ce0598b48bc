// Signing in, the choice of view, and the polling that feeds the views.

/** @import { Status, Topology } from "./types" */
import { Refusal, describe, get, request, storeKey, storedKey } from "./api.js";
import * as dlq from "./dlq.js";
import { byId, control, dialog, offer, onSubmit, pill, show } from "./dom.js";
import * as explanation from "./explain.js";
import { age, sum } from "./format.js";
import * as latency from "./latency.js";
import { report } from "./notices.js";
import * as problems from "./problems.js";
import { record } from "./rates.js";
import * as redrive from "./redrive.js";
import * as shards from "./shards.js";
import * as summary from "./summary.js";
import * as graph from "./topology.js";

const VIEWS = ["overview", "dlq", "explain"];
const STATUS_INTERVAL_MS = 1000;
/** A large status costs the router more, so every this many routes and bindings add a tick between readings. */
const PARTS_PER_TICK = 500;
const TICKS_MAX = 10;
/** For the topology and the dead letters, which cost the router more. */
const SLOW_INTERVAL_MS = 5000;
/** An answer that takes longer leaves the figures out of date. */
const LATE_MS = 1500;

let view = VIEWS[0];
/** @type {Status | null} */
let status = null;
/** @type {Topology} */
let topology = { links: [], routes: [] };
let topologyText = "";
let [topologyDueMs, dlqDueMs] = [0, 0];
let ticksLeft = 0;
/** When the open poll began. @type {number | null} */
let polledMs = null;
let isListing = false;

function tick() {
  const waitedMs = polledMs === null ? 0 : performance.now() - polledMs;
  if (waitedMs > LATE_MS && status) showSilence(`the router has not answered for ${age(waitedMs / 1000)}`);
  if (--ticksLeft <= 0) poll();
}

async function poll() {
  const key = storedKey();
  if (polledMs !== null || document.hidden || key === null) return;
  polledMs = performance.now();
  try {
    if (performance.now() >= topologyDueMs) await loadTopology();
    /** @type {Status} */
    const latest = await get("status");
    if (key !== storedKey()) return;
    accept(latest);
    await redrive.follow();
  } catch (error) {
    if (key === storedKey()) fail(error);
  } finally {
    polledMs = null;
  }
}

async function loadTopology() {
  const text = await request("GET", "topology");
  topologyDueMs = performance.now() + SLOW_INTERVAL_MS;
  if (view === "explain") explanation.refresh();
  if (text === topologyText) return;
  [topologyText, topology] = [text, JSON.parse(text)];
  const routes = topology.routes.map((route) => route.id);
  for (const id of ["latency-route", "explain-route", "letter-route", "dlq-routes"]) offer(id, routes);
  offer("shards-route", routes, "All routes");
}

async function reload() {
  control("reload").disabled = true;
  try {
    await request("POST", "reload");
    report("good", "The config was reloaded.");
  } catch (error) {
    report("bad", `The reload failed: ${describe(error)}`);
  }
  control("reload").disabled = false;
  topologyDueMs = 0;
  poll();
}

/** @param {Status} latest */
function accept(latest) {
  status = latest;
  const parts = sum(status.routes.map((route) => 1 + route.bindings.length));
  ticksLeft = Math.min(TICKS_MAX, Math.ceil(parts / PARTS_PER_TICK));
  record(status);
  showApp(true);
  showOffline("");
  summary.update(status);
  problems.update(status);
  dlq.update(status);
  draw();
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof Refusal && (error.status === 401 || error.status === 403)) {
    return signOut(error.status === 401 ? "The router does not accept this key." : `Refused: ${error.message}.`);
  }
  showApp(true);
  showSilence(describe(error));
}

/** @param {string} cause */
function showSilence(cause) {
  showOffline(`No live figures: ${cause}. The page keeps trying.`);
  show("instance", pill("bad", "unreachable"));
}

/** @param {string} text Empty when the router answers. */
function showOffline(text) {
  document.body.classList.toggle("offline", text !== "");
  show("offline", text);
}

/** @param {boolean} isSignedIn */
function showApp(isSignedIn) {
  byId("app").hidden = !isSignedIn;
  byId("sign-in").hidden = isSignedIn;
}

function draw() {
  if (!status) return;
  if (view === "overview") {
    graph.update(topology, status);
    latency.update(status);
    shards.update(status);
  } else if (view === "dlq" && !isListing && performance.now() >= dlqDueMs) {
    isListing = true;
    dlq.load(true).finally(() => ([isListing, dlqDueMs] = [false, performance.now() + SLOW_INTERVAL_MS]));
  }
}

/** @param {string} why */
function signOut(why) {
  storeKey(null);
  status = null;
  for (const id of ["confirm", "letter"]) dialog(id).close();
  showApp(false);
  show("sign-in-error", why);
  control("key").focus();
}

/** Takes the key out of `#key=KEY`, or shows the view that the fragment names. */
function followAddress() {
  const fragment = location.hash.slice(1);
  if (fragment.startsWith("key=")) {
    history.replaceState(null, "", location.pathname);
    storeKey(decoded(fragment.slice("key=".length)));
  }
  view = VIEWS.includes(fragment) ? fragment : VIEWS[0];
  for (const name of VIEWS) {
    byId(`${name}-view`).hidden = name !== view;
    const link = /** @type {Element} */ (document.querySelector(`nav [href="#${name}"]`));
    link.ariaCurrent = name === view ? "page" : null;
  }
  dlqDueMs = 0;
  if (view === "explain") explanation.refresh();
  draw();
}

/** A key that was pasted into a link may hold a bare `%`. @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

onSubmit("sign-in", () => {
  storeKey(control("key").value.trim());
  control("key").value = "";
  show("sign-in-error");
  poll();
});
byId("sign-out").addEventListener("click", () => {
  storeKey(null);
  // This also drops the messages that the page holds.
  location.reload();
});
byId("reload").addEventListener("click", reload);
addEventListener("hashchange", followAddress);
addEventListener("resize", draw);
setInterval(tick, STATUS_INTERVAL_MS);
followAddress();
if (storedKey() === null) signOut("");
poll();
