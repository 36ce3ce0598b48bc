//! The project's own measurements, each of which guards a target.

mod allocations;
mod auto;
mod backlog;
mod decisions;
mod drivers;
mod expressions;
mod growth;
mod http;
mod idle;
mod many_routes;
mod outage;
mod postgres;
mod recovery;
mod routing;
mod scaling;
mod speed;
mod streams;
mod traces;

use crate::operator::shovel;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measures `auto` against `direct_hold`, and behind a stock Mosquitto while its target fails
    Auto(auto::Options),
    /// Builds a backlog while the sink is down, kills and restarts the router, and measures the drain
    Backlog(backlog::Options),
    /// Measures the outbox in PostgreSQL: its rate beside the embedded one, a takeover, and its size once drained
    Postgres(postgres::Options),
    /// Measures the memory and CPU time of a connected router that has nothing to do
    Idle(idle::Options),
    /// Measures one routing decision in each language, by the count of rules and the payload's size
    Routing(routing::Options),
    /// Measures `when` against `match`, and reshaping against serde_json
    Expressions(expressions::Options),
    /// Measures HTTP to MQTT against a bare server, and a webhook that takes 50 ms to answer
    Http(http::Options),
    /// Answers 200 to every request; `http` runs this as its floor
    #[command(hide = true)]
    BareHttp { port: u16 },
    /// Measures Kafka to Kafka and JetStream to JetStream against bare loops on the same libraries
    Streams(streams::Options),
    /// Copies `in` to `out`; `streams` runs this as its floor
    #[command(hide = true)]
    BareStream {
        system: streams::System,
        address: String,
    },
    /// Measures what ten times the message size, header count, rule count, backlog or route count costs
    Growth(growth::Options),
    /// Measures what tracing one message in a hundred costs
    Traces(traces::Options),
    /// Measures the io_uring driver against the epoll driver, with 1, 20 and 1024 in flight
    Drivers(drivers::Options),
    /// Measures how work divides among 1 to 8 shards, and models the rate with a core for each
    Scaling(scaling::Options),
    /// Counts the router's allocations per message in steady state
    Allocations(allocations::Options),
    /// Measures the router beside Shovel, from one queue of a RabbitMQ to another, with confirms
    Rabbitmq(shovel::Options),
}

impl Command {
    pub fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Auto(options) => auto::run(options),
            Self::Backlog(options) => backlog::run(options),
            Self::Postgres(options) => postgres::run(options),
            Self::Idle(options) => idle::run(options),
            Self::Routing(options) => routing::run(options),
            Self::Expressions(options) => expressions::run(options),
            Self::Http(options) => http::run(options),
            Self::BareHttp { port } => http::serve_bare(*port),
            Self::Streams(options) => streams::run(options),
            Self::BareStream { system, address } => streams::bare::run(*system, address),
            Self::Growth(options) => growth::run(options),
            Self::Traces(options) => traces::run(options),
            Self::Drivers(options) => drivers::run(options),
            Self::Scaling(options) => scaling::run(options),
            Self::Allocations(options) => allocations::run(options),
            Self::Rabbitmq(options) => shovel::run(options),
        }
    }
}
