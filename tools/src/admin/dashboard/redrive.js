// Starts a redrive, and follows the router's latest, whoever started it.

/** @import { Redrive } from "./types" */
import { describe, get, request } from "./api.js";
import { byId, html, onActions, show } from "./dom.js";
import { count, sum } from "./format.js";
import { action, report } from "./notices.js";

const DISMISSED_ITEM = "shardbridge-dismissed-redrive";
const ENDS = ["delivered", "filtered", "failed_again", "skipped"];

/** @type {Redrive | null} */
let latest = null;

/** @param {object} selection @param {string} [route] In place of each entry's own. */
export async function start(selection, route) {
  try {
    show("outcome");
    accept(JSON.parse(await request("POST", "dlq/redrive", JSON.stringify({ selection, all: true, to_route: route, background: true }))));
  } catch (error) {
    report("bad", `Cannot redrive: ${describe(error)}`);
  }
}

export const follow = async () => accept(await get("dlq/redrive"));

/** @param {Redrive | null} redrive */
function accept(redrive) {
  const hasEnded = redrive && !redrive.running && (latest?.running || latest?.started_unix_ms !== redrive.started_unix_ms);
  latest = redrive;
  draw();
  if (hasEnded) dispatchEvent(new Event("dlq-changed"));
}

function draw() {
  if (!latest || sessionStorage.getItem(DISMISSED_ITEM) === String(latest.started_unix_ms)) return show("dlq-outcome");
  const { running, selected, progress, skipped_because, error } = latest;
  const done = sum(ENDS.map((end) => progress[end]));
  if (running) {
    byId("dlq-outcome").className = "notice accent";
    return show("dlq-outcome",
      html("span", {}, selected === null ? "Redriving…" : `Redriving: ${count(done)} of ${count(selected)}`),
      html("progress", { max: selected || 1, value: done }),
      action("stop", "Stop"));
  }
  const ends = ENDS.filter((end) => progress[end]).map((end) => `${count(progress[end])} ${end.replace("_", " ")}`);
  if (progress.held) ends.push(`${count(progress.held)} still on the way`);
  const fault = error ?? skipped_because;
  byId("dlq-outcome").className = `notice ${!fault && done === progress.delivered ? "good" : "warn"}`;
  show("dlq-outcome",
    html("span", {}, `Redrive: ${ends.join(", ") || "nothing was sent"}${fault ? `; ${fault}` : ""}.`),
    action("dismiss", "Dismiss"));
}

onActions("dlq-outcome", {
  stop: () => request("DELETE", "dlq/redrive").catch((error) => report("bad", `Cannot stop the redrive: ${describe(error)}`)),
  dismiss() {
    sessionStorage.setItem(DISMISSED_ITEM, String(latest?.started_unix_ms));
    draw();
  },
});
