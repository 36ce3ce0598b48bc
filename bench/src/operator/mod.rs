//! The commands that measure a host, a broker or a config.

mod compare;
mod load;
mod outbox;
mod plot;
pub mod shovel;
mod stub;
mod sweep;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measures your own broker and routes, at the highest rate or a fixed one
    Load(Box<load::Options>),
    /// Measures each count of shards with each window, and recommends settings for this host
    Sweep(sweep::Options),
    /// Draws percentiles and latency over time from histogram logs, with several runs side by side
    Plot(plot::Options),
    /// Measures the router against a byte relay, between a stub source and a stub sink
    Stub(stub::Options),
    /// Measures `shared_outbox` against `direct_hold`, and against plain appends to the same disk
    Outbox(outbox::Options),
    /// Measures the router beside Mosquitto's bridge, Node-RED and Shovel, on real brokers
    Compare(compare::Options),
}

impl Command {
    pub fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Load(options) => load::run(options),
            Self::Sweep(options) => sweep::run(options),
            Self::Plot(options) => plot::run(options),
            Self::Stub(options) => stub::run(options),
            Self::Outbox(options) => outbox::run(options),
            Self::Compare(options) => compare::run(options),
        }
    }
}
