//! The programs that are compared, and how each is told to move one queue into another.

use anyhow::{Result, anyhow, ensure};
use shardbridge_servers::rabbitmq::RabbitMq;

use super::{Build, Load};
use crate::harness::subject::{RouterOptions, Subject};

/// Longer than any contender is suspended.
const HEARTBEAT_SECONDS: u16 = 3600;
const LOG_TAIL_LINES: usize = 30;

/// Every contender, in the order of the report.
pub const ALL: [&Contender; 3] = [&SHOVEL, &ROUTER_AMQP091, &ROUTER_AMQP10];

/// A program that acknowledges a message at the source only after the target's confirm.
pub struct Contender {
    /// The name in reports.
    pub name: &'static str,
    /// Whether it runs only on RabbitMQ 4.
    pub needs_version_4: bool,
    /// What it should achieve beside another contender.
    pub targets: Option<Targets>,
    /// Starts it. It may connect later.
    pub start: fn(&Job<'_>) -> Result<Box<dyn Running>>,
}

/// Bounds on a contender's medians, as ratios to those of another in the same run.
pub struct Targets {
    /// Name of the other contender.
    pub baseline: &'static str,
    /// For messages a second.
    pub rate_min: f64,
    /// For CPU time per message.
    pub cpu_max: Option<f64>,
    /// For resident memory.
    pub memory_max: Option<f64>,
}

/// What a contender is asked to do. Both queues exist.
pub struct Job<'a> {
    /// Has the queues.
    pub broker: &'a RabbitMq,
    /// The queue to consume.
    pub source: &'a str,
    /// The queue to fill, through the default exchange.
    pub target: &'a str,
    /// Has the prefetch count.
    pub load: Load,
    /// For a contender that is a RabbitMQ node.
    pub build: Build,
    /// For a contender that is the router.
    pub router: &'a RouterOptions,
}

/// A started contender: one child process, which ends when this is dropped.
pub trait Running {
    /// The process whose CPU time and memory count.
    fn pid(&self) -> u32;
    /// Fails if it has ended.
    fn check_alive(&mut self) -> Result<()>;
    /// Adds the end of its log to an error.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error;
}

/// A static shovel, on a second node that does nothing else.
pub const SHOVEL: Contender = Contender {
    name: "shovel",
    needs_version_4: false,
    targets: None,
    start: |job| {
        let setup = job.build.node()?.plugin("rabbitmq_shovel");
        Ok(Box::new(setup.advanced_config(&shovel_config(job)).start()))
    },
};

/// The router, with one `direct_hold` route.
pub const ROUTER_AMQP091: Contender = Contender {
    name: "shardbridge-amqp091",
    needs_version_4: false,
    targets: Some(Targets {
        baseline: SHOVEL.name,
        rate_min: 1.0,
        cpu_max: Some(0.08),
        memory_max: Some(0.25),
    }),
    start: |job| Ok(Box::new(Subject::router(job.router, &amqp091_config(job))?)),
};

/// The same route over AMQP 1.0, which RabbitMQ speaks natively from version 4.
pub const ROUTER_AMQP10: Contender = Contender {
    name: "shardbridge-amqp10",
    needs_version_4: true,
    targets: Some(Targets {
        baseline: ROUTER_AMQP091.name,
        rate_min: 0.7,
        cpu_max: None,
        memory_max: None,
    }),
    start: |job| Ok(Box::new(Subject::router(job.router, &amqp10_config(job))?)),
};

fn shovel_config(job: &Job<'_>) -> String {
    let Job { source, target, .. } = job;
    let url = format!("{}?heartbeat={HEARTBEAT_SECONDS}", job.broker.url());
    let prefetch = job.load.prefetch;
    // The queue exists, but on RabbitMQ 4.2.5 a static shovel crashes if its source declares nothing.
    format!(
        r#"[{{rabbitmq_shovel, [{{shovels, [{{bench, [
  {{source, [{{protocol, amqp091}}, {{uris, ["{url}"]}}, {{queue, <<"{source}">>}}, {{prefetch_count, {prefetch}}},
    {{declarations, [{{'queue.declare', [{{queue, <<"{source}">>}}, durable]}}]}}]}},
  {{destination, [{{protocol, amqp091}}, {{uris, ["{url}"]}},
    {{publish_fields, [{{exchange, <<>>}}, {{routing_key, <<"{target}">>}}]}}]}},
  {{ack_mode, on_confirm}}
]}}]}}]}}].
"#
    )
}

fn amqp091_config(job: &Job<'_>) -> String {
    let (url, source, prefetch) = (job.broker.url(), job.source, job.load.prefetch);
    let session = format!(r#"broker_url: "{url}", heartbeat: {HEARTBEAT_SECONDS}s"#);
    let receiver = format!("queue_name: {source}, prefetch_count: {prefetch}");
    router_config(job, "amqp091", &session, &receiver, job.target)
}

fn amqp10_config(job: &Job<'_>) -> String {
    let (port, source, prefetch) = (job.broker.port(), job.source, job.load.prefetch);
    let session = format!(
        r#"address: "amqp://guest:guest@127.0.0.1:{port}", idle_timeout: {HEARTBEAT_SECONDS}s"#
    );
    let receiver = format!("address: /queues/{source}, link_credit: {prefetch}");
    let address = format!("/queues/{}", job.target);
    router_config(job, "amqp10", &session, &receiver, &address)
}

fn router_config(
    job: &Job<'_>,
    transport: &str,
    session: &str,
    receiver: &str,
    address: &str,
) -> String {
    let connections = &job.router.connections;
    let options = format!("{{session: {{{session}}}}}");
    format!(
        r#"bridge:
  id: bench
sessions:
  - {{id: source, transport: {transport}, options: {options}}}
  - {{id: target, transport: {transport}, connections: {connections}, options: {options}}}
receivers:
  - id: in
    session_id: source
    options:
      receiver: {{{receiver}}}
senders:
  - {{id: out, session_id: target}}
bindings:
  - {{id: forward, sender_id: out, address: {address}}}
routes:
  - {{id: bench, receiver_id: in, bindings: [forward], delivery_mode: direct_hold}}
"#
    )
}

impl Running for Subject {
    fn pid(&self) -> u32 {
        Subject::pid(self)
    }

    fn check_alive(&mut self) -> Result<()> {
        Subject::check_alive(self)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        Subject::explain(self, error)
    }
}

impl Running for RabbitMq {
    fn pid(&self) -> u32 {
        RabbitMq::pid(self)
    }

    fn check_alive(&mut self) -> Result<()> {
        ensure!(self.is_running(), "its RabbitMQ node has ended");
        Ok(())
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let log = self.log();
        let skipped = log.lines().count().saturating_sub(LOG_TAIL_LINES);
        let indent = |line: &str| format!("\n    {:.400}", line.replace(char::is_control, " "));
        let tail: String = log.lines().skip(skipped).map(indent).collect();
        anyhow!("{error:#}\nIts log ends with:{tail}")
    }
}
