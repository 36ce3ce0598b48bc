//! The servers, the replicas and the clients, and how a fault strikes them and is repaired.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use shardbridge_tests::kafka::{Front, Kafka};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::nats::{self, Nats};
use shardbridge_tests::rabbitmq::RabbitMq;
use shardbridge_tests::{Flow, Proxy};
use tokio::runtime::{Builder, Runtime};

use super::clients::{self, Clients};
use super::faults::{Fault, Kind, Victim};
use super::replica::Replica;
use super::store::Store;
use super::topology::{REPLICAS, Server, Stores};

/// Six times the config's `shutdown_timeout`.
const STOP_DEADLINE: Duration = Duration::from_secs(60);

/// Everything that runs. Dropping it ends every process.
pub struct World {
    /// By their positions in [`REPLICAS`].
    pub replicas: Vec<Replica>,
    /// The publishers and consumers, with the oracle.
    pub clients: Clients,
    /// Where the replicas keep their state.
    pub stores: Stores,
    /// The faults in effect, and when their repairs are due.
    open: Vec<(Fault, Instant)>,
    _runtime: Runtime,
    mqtt_source: Mosquitto,
    mqtt_target: Mosquitto,
    rabbitmq: Arc<Mutex<RabbitMq>>,
    /// RabbitMQ takes seconds to stop and to boot, and other faults go on meanwhile.
    rabbitmq_restart: Option<JoinHandle<()>>,
    store: Store,
    nats: Nats,
    _kafka: (Vec<Runtime>, Kafka),
}

/// Fails, naming the package, unless every server is installed.
pub fn check_installed(stores: Stores) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_on_path =
        |name| std::env::split_paths(&path).any(|directory| directory.join(name).is_file());
    let servers = [
        (
            "mosquitto",
            is_on_path("mosquitto") || Path::new("/usr/sbin/mosquitto").is_file(),
        ),
        (
            "rabbitmq-server",
            RabbitMq::setup().server_script().is_file(),
        ),
        (
            "nats-server",
            is_on_path("nats-server") || Path::new(nats::program()).is_absolute(),
        ),
        match stores {
            Stores::Etcd => ("etcd-server", is_on_path("etcd")),
            Stores::Postgres => ("postgresql", is_on_path("psql")),
        },
    ];
    let missing: Vec<_> = (servers.iter())
        .filter_map(|&(package, is_installed)| (!is_installed).then_some(package))
        .collect();
    ensure!(
        missing.is_empty(),
        "a server is missing; install Debian's {}, or let tests/run do it",
        missing.join(" and ")
    );
    Ok(())
}

impl World {
    /// Starts the servers and the clients, and then the replicas in `directory`, without waiting for those.
    pub fn start(router: &Path, directory: &Path, stores: Stores) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let rabbitmq = RabbitMq::start();
        let mqtt_source = Mosquitto::setup().persistent().start();
        let mqtt_target = Mosquitto::setup().roomy().persistent().start();
        let store = Store::start(stores);
        clients::declare(&rabbitmq.client());
        let (kafka, nats) = (Kafka::mocked(), Nats::start());
        clients::declare_streams(kafka.mock(), &nats.client());
        let (mut replicas, mut fronts) = (Vec::new(), Vec::new());
        for index in 0..REPLICAS.len() {
            let front = Front::start(kafka.mock(), None, None);
            fronts.push(front.runtime);
            let proxies = [
                Proxy::tcp(mqtt_source.port()),
                Proxy::tcp(mqtt_target.port()),
                Proxy::tcp(rabbitmq.port()),
                Proxy::tcp(store.ports()[0]),
                front.proxy,
                Proxy::tcp(nats.port()),
                Proxy::tcp(store.ports()[1]),
            ];
            let mut replica = Replica::create(index, router, directory, stores, proxies)?;
            replica.start()?;
            replicas.push(replica);
        }
        Ok(Self {
            replicas,
            clients: Clients::start(
                &runtime,
                stores,
                mqtt_source.port(),
                mqtt_target.port(),
                &rabbitmq.url(),
            )
            .with_streams(&runtime, &kafka.brokers(), nats.port()),
            store,
            stores,
            nats,
            _kafka: (fronts, kafka),
            open: Vec::new(),
            _runtime: runtime,
            mqtt_source,
            mqtt_target,
            rabbitmq: Arc::new(Mutex::new(rabbitmq)),
            rabbitmq_restart: None,
        })
    }

    /// Whether a fault is in effect there.
    pub fn is_struck(&self, target: Victim) -> bool {
        self.open.iter().any(|(fault, _)| fault.target == target)
    }

    /// Whether no fault is in effect.
    pub fn is_healed(&self) -> bool {
        self.open.is_empty()
    }

    /// Begins a fault. Returns false if its target has one already, or is still starting.
    pub fn strike(&mut self, fault: Fault) -> Result<bool> {
        if self.is_struck(fault.target) {
            return Ok(false);
        }
        match fault.target {
            Victim::Replica(index) => {
                let replica = &mut self.replicas[index];
                // A router that answers has its signal handlers.
                if replica.status()?.is_none() {
                    return Ok(false);
                }
                match fault.kind {
                    Kind::Stop => replica.signal(Signal::TERM)?,
                    Kind::Pause => replica.signal(Signal::STOP)?,
                    Kind::Reload => {
                        let edition = self.clients.books().oracle.next_edition();
                        replica.write_config(edition)?;
                        replica.signal(Signal::HUP)?;
                    }
                    Kind::Destroy => replica.destroy()?,
                    _ => replica.kill(),
                }
                if fault.kind == Kind::Reshard {
                    replica.shards = fault.shards_after(replica.shards);
                }
            }
            Victim::Server(Server::MqttSource) => self.mqtt_source.stop(),
            Victim::Server(Server::MqttTarget) => self.mqtt_target.stop(),
            Victim::Server(Server::RabbitMq) => {
                let rabbitmq = Arc::clone(&self.rabbitmq);
                self.rabbitmq_restart = Some(thread::spawn(move || {
                    let mut rabbitmq = rabbitmq.lock().expect("no earlier restart has failed");
                    rabbitmq.stop();
                    thread::sleep(fault.length);
                    rabbitmq.restart();
                }));
            }
            Victim::Server(Server::Store | Server::SecondNode) => self.store.fail(),
            Victim::Server(Server::Nats) => self.nats.stop(),
            Victim::Server(Server::Kafka) => {
                unreachable!("the mock keeps nothing, and is not restarted")
            }
            Victim::Link(index, server) => {
                for proxy in self.replicas[index].way_to(server) {
                    match fault.kind {
                        Kind::Stall => proxy.set_flows(fault.way, Flow::Stall),
                        Kind::Swallow => proxy.set_flows(fault.way, Flow::Sever),
                        Kind::Refuse => proxy.refuse(),
                        _ => proxy.reset(),
                    }
                }
            }
        }
        self.open.push((fault, Instant::now() + fault.length));
        Ok(true)
    }

    /// Makes the repairs that are due. Fails if a replica has ended unasked, or a consumer has met a violation.
    pub fn tend(&mut self) -> Result<()> {
        for replica in &mut self.replicas {
            replica.is_running()?;
        }
        for (fault, due) in std::mem::take(&mut self.open) {
            if Instant::now() < due || !self.repair(fault)? {
                ensure!(
                    fault.kind != Kind::Stop || due.elapsed() < STOP_DEADLINE,
                    "{:?} still runs {STOP_DEADLINE:?} after SIGTERM",
                    fault.target
                );
                self.open.push((fault, due));
            }
        }
        let violation = self.clients.books().violation.clone();
        violation.map_or(Ok(()), Err).context("a promise is broken")
    }

    /// Returns false while a replica is still stopping, or RabbitMQ is still booting.
    fn repair(&mut self, fault: Fault) -> Result<bool> {
        match fault.target {
            Victim::Replica(index) => {
                let replica = &mut self.replicas[index];
                match fault.kind {
                    Kind::Reload => {}
                    Kind::Pause => replica.signal(Signal::CONT)?,
                    _ if replica.is_running()? => return Ok(false),
                    _ => replica.start()?,
                }
            }
            Victim::Server(Server::MqttSource) => self.mqtt_source.restart(),
            Victim::Server(Server::MqttTarget) => self.mqtt_target.restart(),
            Victim::Server(Server::RabbitMq) => match self
                .rabbitmq_restart
                .take_if(|restart| restart.is_finished())
            {
                Some(restart) => ensure!(restart.join().is_ok(), "RabbitMQ did not restart"),
                None => return Ok(false),
            },
            Victim::Server(Server::Store | Server::SecondNode) => self.store.repair(),
            Victim::Server(Server::Nats) => self.nats.restart(),
            Victim::Server(Server::Kafka) => {}
            Victim::Link(index, server) => {
                self.replicas[index].way_to(server).for_each(Proxy::heal)
            }
        }
        Ok(true)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Its thread shares the broker, whose process and files go only with the last owner.
        if let Some(restart) = self.rabbitmq_restart.take() {
            let _ = restart.join();
        }
    }
}
