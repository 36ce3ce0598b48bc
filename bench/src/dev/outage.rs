//! A stock Mosquitto feeds a router with default settings, whose target fails and recovers.
//!
//! The target is a second Mosquitto behind a proxy. Its queue limit is raised, so that it drops
//! nothing on the way to the subscriber.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use shardbridge_servers::mqtt::{Mosquitto, STOCK_QUEUE_MESSAGES};
use shardbridge_servers::{Direction, Flow, Proxy};

use crate::harness::generator::{Address, Expectation, Plan, Session, Trial};
use crate::harness::stub::Load;
use crate::harness::subject::config::DATA_DIRECTORY;
use crate::harness::subject::{RouterOptions, Subject};
use crate::harness::usage::Memory;
use crate::harness::watch::Watch;

const TICK: Duration = Duration::from_millis(100);
/// The healthy traffic before a measurement or a failure.
pub const LEAD_IN: Duration = Duration::from_millis(500);
/// How long nothing may arrive. It outlasts the router's longest wait between reconnects.
const PATIENCE: Duration = Duration::from_secs(45);

/// What happens to the target.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// Its connections are reset, and so are new ones.
    Dies,
    /// Its connections stay open, and nothing moves on them.
    Hangs,
    /// It reads about a tenth of what is fed.
    Slows,
}

/// What became of the messages around one failure.
#[derive(Serialize)]
pub struct Outcome {
    /// What happened to the target.
    pub failure: Failure,
    /// The rate of publishing during the failure.
    pub fed_per_second: f64,
    /// The rate of arrivals during the failure.
    pub delivered_per_second: f64,
    /// Messages from before the failure until after the recovery.
    pub published: u64,
    /// Those that never arrived.
    pub lost: u64,
    /// Those that first arrived after a later one, on whatever topic.
    pub out_of_order: u64,
    /// Repeated arrivals.
    pub duplicates: u64,
    /// The most that the router had resident.
    pub resident_bytes_peak: u64,
}

/// The processes of one measurement, which end when this is dropped.
pub struct Path<'a> {
    router: Subject,
    proxy: Proxy,
    source: Mosquitto,
    target: Mosquitto,
    watch: &'a Watch,
}

impl<'a> Path<'a> {
    /// Starts the brokers and the router, which may connect later.
    pub fn start(options: &RouterOptions, budget_bytes: u64, watch: &'a Watch) -> Result<Self> {
        let (source, target) = (Mosquitto::start(), Mosquitto::setup().roomy().start());
        let proxy = Proxy::tcp(target.port());
        let session = |id: &str, url: String| {
            let options = json!({"broker_url": url, "client_id": id});
            json!({"id": id, "transport": "mqtt", "options": {"session": options}})
        };
        let config = json!({
            "bridge": {"id": "bench", "data_dir": DATA_DIRECTORY, "memory_budget": format!("{budget_bytes}B")},
            "sessions": [session("source", source.url()), session("target", proxy.url())],
            "receivers": [{"id": "in", "session_id": "source", "topics": [{"topic": "events/#"}]}],
            "senders": [{"id": "out", "session_id": "target"}],
            "bindings": [{"id": "forward", "sender_id": "out", "address": "processed/{source[1:]}"}],
            "routes": [{"id": "main", "receiver_id": "in", "bindings": ["forward"]}],
        });
        Ok(Self {
            router: Subject::router(options, &config.to_string())?,
            proxy,
            source,
            target,
            watch,
        })
    }

    /// Messages a second in a closed loop, with as many under way as the broker would queue.
    pub fn highest_rate(mut self, duration: Duration) -> Result<f64> {
        let trial = Trial {
            address: &Address::loopback(self.source.port()),
            return_address: Some(&Address::loopback(self.target.port())),
            plan: &plan(None),
            warmup: LEAD_IN,
            duration,
            patience: PATIENCE,
            subject_pid: None,
            broker_pid: None,
        };
        let measured = trial.run(self.watch, &mut || self.router.check_alive());
        Ok(measured.map_err(|error| self.router.explain(error))?.rate())
    }

    /// Publishes at `rate` whatever comes back: before the failure, for `length` of it, and as long after.
    pub fn suffer(mut self, failure: Failure, rate: u64, length: Duration) -> Result<Outcome> {
        (self.run(failure, rate, length)).map_err(|error| self.router.explain(error))
    }

    fn run(&mut self, failure: Failure, rate: u64, length: Duration) -> Result<Outcome> {
        let plan = plan(Some(rate));
        let [source, target] =
            [&self.source, &self.target].map(|end| Address::loopback(end.port()));
        let mut session = Session::open(&source, &target, &plan)?;
        session.ignore_window();
        let deadline = Instant::now() + PATIENCE;
        while session.tally.last_probe.is_none() {
            ensure!(Instant::now() < deadline, "the router passed no message on");
            session.send_probes(1);
            self.tick(&mut session)?;
        }
        session.set_publishing(true);
        self.flow_for(&mut session, LEAD_IN)?;

        match failure {
            Failure::Dies => self.proxy.refuse(),
            Failure::Hangs => self.proxy.set_flows(&Direction::BOTH, Flow::Stall),
            Failure::Slows => {
                let bytes_per_second = rate * Load::REFERENCE.message_bytes() as u64 / 10;
                self.proxy
                    .set_flow(Direction::ToServer, Flow::Throttle { bytes_per_second });
            }
        }
        let (start, sent, verified) =
            (Instant::now(), session.tally.sent(), session.tally.verified);
        self.flow_for(&mut session, length)?;
        let seconds = start.elapsed().as_secs_f64();
        let fed_per_second = (session.tally.sent() - sent) as f64 / seconds;
        let delivered_per_second = (session.tally.verified - verified) as f64 / seconds;
        self.proxy.heal();
        self.flow_for(&mut session, length)?;

        session.set_publishing(false);
        let mut moved = Instant::now();
        while session.tally.in_flight() > 0 && moved.elapsed() < PATIENCE {
            let verified = session.tally.verified;
            self.tick(&mut session)?;
            if session.tally.verified > verified {
                moved = Instant::now();
            }
        }
        Ok(Outcome {
            failure,
            fed_per_second,
            delivered_per_second,
            published: session.tally.sent(),
            lost: session.tally.in_flight(),
            out_of_order: session.tally.overtaken,
            duplicates: session.tally.duplicates,
            resident_bytes_peak: Memory::read(self.router.pid())?.resident_bytes_peak,
        })
    }

    fn flow_for(&mut self, session: &mut Session<'_>, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {
            self.tick(session)?;
            self.watch.advance(TICK);
        }
        Ok(())
    }

    fn tick(&mut self, session: &mut Session<'_>) -> Result<()> {
        let end = Instant::now() + TICK;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            session.turn(left)?;
        }
        let under_way = session.tally.in_flight();
        self.watch
            .set_status(format!("{under_way} messages under way"));
        self.watch.check_not_cancelled()?;
        self.router.check_alive()
    }
}

fn plan(rate: Option<u64>) -> Plan {
    Plan {
        rate,
        // Violations are counted instead, and across keys.
        checks_order: false,
        ..Plan::reference(STOCK_QUEUE_MESSAGES, Expectation::Under("processed"))
    }
}
