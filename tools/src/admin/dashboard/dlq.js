// The list of dead letters, and the changes to it.

/** @import { Entry, Status } from "./types" */
import { describe, get, request, storedKey } from "./api.js";
import { byId, confirmed, control, empty, html, offer, onActions, onSubmit, pager, pill, row, show, table } from "./dom.js";
import { size } from "./format.js";
import * as letter from "./letter.js";
import { report } from "./notices.js";
import * as redrive from "./redrive.js";

const PAGE = 25;
const TIME = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" });

/** @type {Record<string, string | number>} */
let filter = {};
/** The last id of each page before this one. @type {string[]} */
let cursors = [];
/** @type {Entry[]} */
let entries = [];
/** Only the latest request may draw. */
let latestLoad = 0;

/** Suggests the reasons that have occurred. @param {Status} status */
export function update({ routes }) {
  offer("dlq-reasons", [...new Set(routes.flatMap((route) => Object.keys(route.dead_lettered_by_reason)))].sort());
}

/** @param {boolean} isRoutine Then rows that are under the pointer stay as they are. @returns {Promise<void>} */
export async function load(isRoutine = false) {
  if (isRoutine && document.querySelector("#dlq-entries tbody:hover")) return;
  const thisLoad = ++latestLoad;
  const query = queryOf({ ...filter, limit: PAGE + 1 });
  if (cursors.length) query.set("after", cursors[cursors.length - 1]);
  /** @type {{ entries: Entry[] | null, error: string | null }} */
  const page = await get(`dlq?${query}`).catch((error) => ({ entries: null, error: describe(error) }));
  if (thisLoad !== latestLoad) return;
  show("dlq-error", page.error && `Cannot list everything: ${page.error}`);
  if (page.entries?.length === 0 && cursors.pop()) return load();
  entries = page.entries?.slice(0, PAGE) ?? [];
  control("dlq-redrive").disabled = !entries.length;
  if (!entries.length) {
    const isFiltered = Object.keys(filter).length > 0;
    return show("dlq-entries", !page.error && empty(isFiltered ? "No dead letter matches the filter." : "The dead-letter queue is empty."));
  }
  show("dlq-entries",
    table(["Time", "Route", "Binding", "Reason", "Source", "Size"], entries.map(entryRow)),
    pager(`Page ${cursors.length + 1}`, cursors.length > 0, (page.entries?.length ?? 0) > PAGE));
}

/** @param {Entry} entry */
function entryRow(entry) {
  const [code, ...detail] = entry.reason.split(": ");
  return row([
    html("button", { class: "link", title: `Open ${entry.id}` }, TIME.format(new Date(entry.time))),
    entry.route || "–",
    entry.binding ?? "–",
    html("span", {}, pill("bad", code), detail.join(": ")),
    entry.source || "–",
    size(entry.payload_bytes),
  ], { "data-action": "open", "data-id": entry.id });
}

/** Counts first, so that the question is exact, and nothing that arrives after it is sent. */
async function redriveMatches() {
  applyFilter();
  const selection = filter;
  try {
    /** @type {{ count: number, horizon: string[] }} */
    const { count: matches, horizon } = await get(`dlq/count?${queryOf(selection)}`);
    if (!matches) return report("warn", "No dead letter matches the filter.");
    const conditions = Object.entries(selection).map(([name, value]) =>
      name === "since_unix_ms" ? `since ${TIME.format(Number(value))}` : `with ${name} "${value}"`);
    const question = `Redrive ${matches.toLocaleString("en")} dead letter${matches === 1 ? "" : "s"} ${conditions.join(" and ") || "(the whole queue)"}?`;
    if (await confirmed(question, "Redrive")) await redrive.start({ ...selection, horizon });
  } catch (error) {
    report("bad", `Cannot count the dead letters: ${describe(error)}`);
  }
}

/** @param {Record<string, string | number>} fields */
const queryOf = (fields) => new URLSearchParams(Object.entries(fields).map(([name, value]) => [name, String(value)]));

/** @param {string} id */
async function remove(id) {
  try {
    await request("DELETE", `dlq/${encodeURIComponent(id)}`);
    report("good", `Deleted ${id}.`);
  } catch (error) {
    report("bad", `Cannot delete ${id}: ${describe(error)}`);
  }
  await load();
}

function applyFilter() {
  const form = new FormData(/** @type {HTMLFormElement} */ (byId("dlq-filter")));
  const fields = [...form].map(([name, value]) => [name, String(value).trim()]);
  const { age_ms, ...names } = Object.fromEntries(fields.filter(([, value]) => value));
  filter = age_ms ? { ...names, since_unix_ms: Date.now() - Number(age_ms) } : names;
  cursors = [];
  load();
}

onSubmit("dlq-filter", applyFilter);
byId("dlq-filter").addEventListener("change", applyFilter);
byId("dlq-redrive").addEventListener("click", redriveMatches);
// After Back, a browser may fill the form in again, and tells of that by no other event.
addEventListener("pageshow", () => setTimeout(() => storedKey() !== null && applyFilter()));
addEventListener("dlq-changed", () => load());
onActions("dlq-entries", {
  open(id) {
    const entry = entries.find((entry) => entry.id === id);
    if (entry) letter.open(entry, remove);
  },
  previous() {
    cursors.pop();
    load();
  },
  next() {
    const last = entries[entries.length - 1].id;
    if (!cursors.includes(last)) cursors.push(last);
    load();
  },
});
