// Rates, from the differences between recent status documents.

/** @import { Status } from "./types" */

const SAMPLES_MAX = 4;
/** After a longer gap, a difference would be no rate of the present. */
const GAP_MAX_MS = 15_000;

export const ROUTE_COUNTERS = /** @type {const} */ (["received", "delivered", "filtered", "dead_lettered"]);

/** @type {{ timeMs: number, status: Status, counters: Map<string, number> }[]} */
let samples = [];

/** @param {Status} status */
export function record(status) {
  const [last, timeMs, counters] = [samples.at(-1), performance.now(), new Map()];
  for (const route of status.routes) {
    for (const name of ROUTE_COUNTERS) counters.set(`route\0${route.id}\0${name}`, route[name]);
    route.routed_by_shard.forEach((routed, shard) => counters.set(`route\0${route.id}\0shard ${shard}`, routed));
    for (const binding of route.bindings) counters.set(`binding\0${route.id}\0${binding.id}`, binding.delivered);
  }
  status.shards.forEach((shard, number) => {
    for (const [name, value] of Object.entries(shard)) counters.set(`shard\0${number}\0${name}`, value);
  });
  const hasRestarted = last && status.instance.uptime_seconds < last.status.instance.uptime_seconds;
  if (hasRestarted || (last && timeMs - last.timeMs > GAP_MAX_MS)) samples = [];
  samples = [...samples, { timeMs, status, counters }].slice(-SAMPLES_MAX);
}

/**
 * A counter's growth in a second, or NaN before the second sample.
 * @param {"route" | "binding" | "shard"} kind
 * @param {string | number} owner A route's id or a shard's number.
 * @param {string} name A counter's name, a binding's id, or `shard N` for what a route has had routed there.
 */
export function perSecond(kind, owner, name) {
  if (samples.length < 2) return NaN;
  const [key, first, last] = [`${kind}\0${owner}\0${name}`, samples[0], samples[samples.length - 1]];
  const growth = (last.counters.get(key) ?? 0) - (first.counters.get(key) ?? 0);
  return (Math.max(0, growth) * 1000) / (last.timeMs - first.timeMs);
}
