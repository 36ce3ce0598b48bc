// The parts of the admin API's answers that the dashboard reads. Only editors and `tsc` load this file.

export interface Status {
  instance: { bridge_id: string; instance_id: string; version: string; pid: number; uptime_seconds: number };
  readiness: string;
  links: Link[];
  routes: Route[];
  latency_seconds: number;
  records_latency: boolean;
  in_outbox: number;
  in_dlq: number | null;
  outboxes: { binding: string; messages: number; orphaned: boolean }[];
  shards: { cpu_seconds: number; received: number; routed: number; delivered: number }[];
  cluster: { store_error: string | null; stranded: Stranded[]; outbox: SharedOutbox | null };
}

export interface SharedOutbox {
  error: string | null;
  backlogs: { binding: string; instance_id: string | null; messages: number }[];
}

export interface Redrive {
  started_unix_ms: number;
  running: boolean;
  selected: number | null;
  progress: Record<string, number>;
  skipped_because: string | null;
  error: string | null;
}

export interface Stranded {
  instance_id: string;
  data_dir: string;
  messages: number;
  bindings: { id: string; messages: number }[];
  as_of: string;
}

export interface Link {
  name: string;
  state: "up" | "down" | "standby" | "idle" | "broken";
  cause: string | null;
  broker_drops: number | null;
}

export interface Route {
  id: string;
  state: "running" | "paused" | "stalled";
  stall: string | null;
  held_up_by: string | null;
  routed_by_shard: number[];
  received: number;
  delivered: number;
  filtered: number;
  dead_lettered: number;
  in_flight: number;
  retries: number;
  dead_lettered_by_reason: Record<string, number>;
  bindings: Binding[];
  latency: Record<string, Latency>;
}

export interface Binding {
  id: string;
  delivered: number;
  path: "direct" | "outbox";
  backlog: number;
  left_at_source: boolean;
  stall: string | null;
}

export type Latency = Record<"count" | "p50_ns" | "p90_ns" | "p99_ns" | "p999_ns" | "max_ns", number>;

export interface Topology {
  links: { name: string; receivers: string[]; senders: string[] }[];
  routes: { id: string; receiver_id: string; bindings: { id: string; sender_id: string }[] }[];
}

export interface Entry {
  id: string;
  time: string;
  route: string;
  binding: string | null;
  reason: string;
  stage: string;
  source: string;
  address: string;
  attempts: number;
  payload_bytes: number;
}

export interface Explanation {
  outcome: "deliver" | "filtered" | "dead_letter";
  reason?: string;
  deliveries: { binding: string; address: string }[];
  trace: { stage: string; name: string; verdict: string; checks: { test: string; saw: string; holds: boolean }[] }[];
}
