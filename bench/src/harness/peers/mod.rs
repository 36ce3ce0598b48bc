//! The programs that `compare` runs between two topics of a Mosquitto, and how each is tuned.
//!
//! All get the same window, MQTT 5 at QoS 1, one connection for each direction, and `TCP_NODELAY`.
//! Each has a broker of its own and stays up for all its trials, so that a JIT compiler stays warm.

mod node_red;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shardbridge_servers::mqtt::Mosquitto;

pub use self::node_red::find as find_node_red;
use super::generator::{Address, Expectation};
use super::stub::Ports;
use super::subject::{RouterOptions, Subject, config};
use super::workload::{RESHAPED, Routing, TWO_JSON_CONDITIONS};

/// Something to measure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    /// The broker alone: the subscriber listens where the publisher sends.
    Floor,
    /// The router with JSON rules, on `--shards`.
    Router,
    /// The same on the count of shards that it chooses itself.
    RouterOnAllCores,
    /// A second Mosquitto, which only swaps the topic's first level.
    MosquittoBridge,
    /// Node-RED with the router's rules.
    NodeRed,
    /// The router, making a new payload of each.
    ReshapingRouter,
    /// Node-RED, doing the same.
    ReshapingNodeRed,
}

/// What the contenders of a run share.
pub struct Venue<'a> {
    /// The router's flags.
    pub router: &'a RouterOptions,
    /// Node-RED's executable, if it takes part.
    pub node_red: Option<&'a Path>,
    /// The most messages in flight on any connection.
    pub window: u16,
}

/// A contender and its broker, which end when this is dropped.
pub struct Running {
    process: Process,
    broker: Mosquitto,
}

enum Process {
    None,
    Child(Box<Subject>),
    Bridge(Box<Mosquitto>),
}

impl Contender {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Router => "shardbridge",
            Self::RouterOnAllCores => "shardbridge-default-shards",
            Self::MosquittoBridge => "mosquitto-bridge",
            Self::NodeRed => "node-red",
            Self::ReshapingRouter => "shardbridge-reshaping",
            Self::ReshapingNodeRed => "node-red-reshaping",
        }
    }

    fn routing(self) -> &'static Routing {
        match self {
            Self::ReshapingRouter | Self::ReshapingNodeRed => &RESHAPED,
            _ => (TWO_JSON_CONDITIONS.routing.as_ref()).expect("a workload of the router"),
        }
    }

    /// Where its messages must arrive.
    pub fn expectation(self) -> Expectation {
        match self {
            Self::Floor => Expectation::Under("events"),
            Self::MosquittoBridge => Expectation::Under("processed"),
            _ => Expectation::Routed(self.routing()),
        }
    }

    /// Starts a broker, and the contender, which may connect later.
    pub fn start(self, stage: &Venue<'_>) -> Result<Running> {
        let Venue { router, window, .. } = *stage;
        let mosquitto = || Mosquitto::setup().roomy().receive_maximum(window);
        let broker = mosquitto().start();
        let port = broker.port();
        let config = || {
            config::render(
                self.routing(),
                &[Ports {
                    source: port,
                    sink: port,
                }],
                window,
                router,
            )
        };
        let child = |subject| Process::Child(Box::new(subject));
        let process = match self {
            Self::Floor => Process::None,
            Self::Router | Self::ReshapingRouter => child(Subject::router(router, &config())?),
            Self::RouterOnAllCores => child(Subject::router_on_all_cores(router, &config())?),
            Self::MosquittoBridge => {
                let bridge = mosquitto()
                    .setting(&bridge_connection("in", "events/", port))
                    .setting(&bridge_connection("out", "processed/", port));
                Process::Bridge(Box::new(bridge.start()))
            }
            Self::NodeRed | Self::ReshapingNodeRed => {
                let function = if self == Self::NodeRed {
                    node_red::RULES
                } else {
                    node_red::RESHAPING
                };
                let program = stage.node_red.expect("it was looked for before the run");
                child(node_red::start(
                    program,
                    function,
                    router.scratch()?,
                    port,
                    window,
                )?)
            }
        };
        Ok(Running { process, broker })
    }
}

impl Running {
    /// Its broker.
    pub fn address(&self) -> Address {
        Address::loopback(self.broker.port())
    }

    /// The process whose CPU time and memory count.
    pub fn pid(&mut self) -> Option<u32> {
        match &mut self.process {
            Process::None => None,
            Process::Child(subject) => Some(subject.pid()),
            Process::Bridge(bridge) => Some(bridge.process().pid()),
        }
    }

    /// Its broker's process.
    pub fn broker_pid(&mut self) -> u32 {
        self.broker.process().pid()
    }

    /// The version that its broker logged.
    pub fn broker_version(&mut self) -> Option<String> {
        let log = self.broker.process().log();
        let (_, rest) = log.split_once("mosquitto version ")?;
        rest.split_whitespace().next().map(str::to_owned)
    }

    /// Fails if it has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        match &mut self.process {
            Process::None => {}
            Process::Child(subject) => subject.check_alive()?,
            Process::Bridge(bridge) => ensure!(bridge.process().is_running(), "the bridge ended"),
        }
        Ok(())
    }

    /// Adds the end of its log to an error.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.process {
            Process::Child(subject) => subject.explain(error),
            _ => error,
        }
    }
}

/// Fails unless Mosquitto is installed.
pub fn check_mosquitto() -> Result<()> {
    ensure!(
        Path::new("/usr/sbin/mosquitto").is_file() || find_on_path("mosquitto").is_some(),
        "there is no mosquitto on PATH or in /usr/sbin; install it with `apt-get install mosquitto`"
    );
    Ok(())
}

fn find_on_path(name: &str) -> Option<PathBuf> {
    let directories = std::env::var_os("PATH")?;
    std::env::split_paths(&directories)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

fn bridge_connection(direction: &str, remote_prefix: &str, port: u16) -> String {
    format!(
        "connection {direction}
address 127.0.0.1:{port}
remote_clientid bridge-{direction}
bridge_protocol_version mqttv50
notifications false
try_private false
topic # {direction} 1 x/ {remote_prefix}"
    )
}
