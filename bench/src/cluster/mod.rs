//! Moves an exclusive session between two real replicas, on real etcd and Mosquitto.
//!
//! A trial starts a fresh pair, ends the owner under a steady [`stream`] of messages, and takes the
//! longest pause in [`deliveries`]. The servers are those of the end-to-end tests, which panic if
//! a server itself fails.

mod deliveries;
mod stream;
mod tap;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use shardbridge_tests::Config;
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::Mosquitto;

pub use self::deliveries::Gap;
pub use self::stream::INTERVAL;
use self::stream::Stream;
use self::tap::Tap;
use crate::config::DATA_DIRECTORY;
use crate::subject::{RouterOptions, Subject};
use crate::watch::Watch;

const REPLICAS: [&str; 2] = ["replica-0", "replica-1"];
/// How long traffic flows before the owner ends, and after its successor's first delivery.
const STEADY: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long any step may take, beyond the lease.
const PATIENCE: Duration = Duration::from_secs(30);

/// How the owner ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// SIGKILL, just after it renewed its lease, which is the worst moment.
    Killed,
    /// SIGTERM.
    Stopped,
}

/// The servers that all trials share.
pub struct Site<'a> {
    etcd: Etcd,
    broker: Mosquitto,
    lease_ttl: Duration,
    trials: usize,
    router: &'a RouterOptions,
    watch: &'a Watch,
}

impl<'a> Site<'a> {
    /// Starts one etcd member and one Mosquitto.
    pub fn start(lease_ttl: Duration, router: &'a RouterOptions, watch: &'a Watch) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_in_path =
            |name| std::env::split_paths(&path).any(|place| place.join(name).is_file());
        ensure!(
            is_in_path("etcd") && (is_in_path("mosquitto") || is_in_path("/usr/sbin/mosquitto")),
            "this part needs etcd and mosquitto; install etcd-server and mosquitto, or let tests/run do it"
        );
        Ok(Self {
            etcd: Etcd::start(),
            broker: Mosquitto::setup().roomy().start(),
            lease_ttl,
            trials: 0,
            router,
            watch,
        })
    }

    /// Runs one trial, and fails if a message is lost or reordered.
    pub fn trial(&mut self, ending: Ending) -> Result<Gap> {
        // Nothing that an earlier trial left in either server has this name.
        self.trials += 1;
        let name = format!("trial-{}", self.trials);
        let (mut taps, mut replicas) = (Vec::new(), Vec::new());
        for instance in REPLICAS {
            let tap = Tap::start(self.etcd.port(0))?;
            replicas.push(Subject::router(
                self.router,
                &self.config(&name, instance, &tap),
            )?);
            taps.push(tap);
        }
        let outcome = self.measure(&name, &mut replicas, &taps, ending);
        self.watch.check_not_cancelled()?;
        outcome.map_err(|error| (replicas.iter()).fold(error, |error, each| each.explain(error)))
    }

    fn config(&self, name: &str, instance: &str, tap: &Tap) -> String {
        let lease_store = (self.etcd).lease_store(&format!("{}s", self.lease_ttl.as_secs()));
        Config::mqtt_to_mqtt(&self.broker.url(), &self.broker.url())
            .set("bridge.id", name)
            .set("bridge.instance_id", instance)
            .set("bridge.data_dir", DATA_DIRECTORY)
            .set("routes.main.delivery_mode", "direct_hold")
            .set("stores.lease", lease_store)
            .set("stores.lease.options.endpoints", tap.url())
            .set("sessions.source.session_mode", "exclusive")
            .set("sessions.target.connections", &*self.router.connections)
            .session("source", "client_id", name)
            .session("target", "client_id", format!("{name}-{instance}"))
            .set(
                "receivers.in.topics",
                json!([{"topic": format!("in/{name}")}]),
            )
            .to_string()
    }

    fn measure(
        &self,
        name: &str,
        replicas: &mut [Subject],
        taps: &[Tap],
        ending: Ending,
    ) -> Result<Gap> {
        self.wait("both replicas to be ready", || agreed_owner(replicas))?;
        let stream = Stream::start(self.broker.port(), name)?;
        self.wait("the first delivery", || stream.latest_token())?;
        std::thread::sleep(STEADY);

        let (owner, token) = self.wait("an owner", || agreed_owner(replicas))?;
        let signal = match ending {
            Ending::Killed => {
                let before = taps[owner].renewals();
                self.wait("the owner to renew its lease", || {
                    Ok((taps[owner].renewals() > before).then_some(()))
                })?;
                // etcd may drop the request of a client that is gone.
                std::thread::sleep(POLL_INTERVAL);
                Signal::KILL
            }
            Ending::Stopped => Signal::TERM,
        };
        let signalled = Instant::now();
        replicas[owner].signal(signal)?;
        self.wait("a delivery with a greater token", || {
            replicas[1 - owner].check_alive()?;
            Ok(stream.latest_token()?.filter(|&latest| latest > token))
        })?;
        std::thread::sleep(STEADY);

        stream.stop_publishing();
        self.wait("every message to arrive", || stream.gap_after(signalled))
    }

    fn wait<T>(&self, what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.watch.set_status(format!("waiting for {what}"));
        let (started, limit) = (Instant::now(), self.lease_ttl + PATIENCE);
        loop {
            self.watch.check_not_cancelled()?;
            if let Some(found) = probe()? {
                return Ok(found);
            }
            ensure!(started.elapsed() < limit, "waited {limit:?} for {what}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// The owner's position and token, once all replicas are ready, know of each other and name the same.
fn agreed_owner(replicas: &mut [Subject]) -> Result<Option<(usize, u64)>> {
    let mut views = Vec::new();
    for replica in replicas {
        views.push(replica.status()?.and_then(|status| {
            let (cluster, session) = (&status["cluster"], &status["cluster"]["sessions"][0]);
            let owner = REPLICAS.iter().position(|name| session["owner"] == *name)?;
            let is_whole = cluster["replicas"].as_array()?.len() == REPLICAS.len();
            (is_whole && status["readiness"] == "ready")
                .then_some((owner, session["token"].as_u64()?))
        }));
    }
    Ok(views[0].filter(|_| views.iter().all(|view| *view == views[0])))
}
