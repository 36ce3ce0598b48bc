//! A stock Mosquitto feeds a router with default settings, whose target fails and recovers.
//!
//! The target is a second Mosquitto behind a proxy. Its queue limit is raised, so that it drops
//! nothing on the way to the subscriber.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use shardbridge_tests::Config;
use shardbridge_tests::mqtt::Mosquitto;
use tokio::runtime::{Builder, Runtime};

use crate::chaos::proxy::{Mode, Proxy, Way};
use crate::config::DATA_DIRECTORY;
use crate::generator::{Address, Expectation, Plan, Session, Trial};
use crate::peers::STOCK_QUEUE_MESSAGES;
use crate::stub::Load;
use crate::subject::{RouterOptions, Subject};
use crate::usage::Memory;
use crate::watch::Watch;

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
    _runtime: Runtime,
    source: Mosquitto,
    target: Mosquitto,
    watch: &'a Watch,
}

impl<'a> Path<'a> {
    /// Starts the brokers and the router, which may connect later.
    pub fn start(options: &RouterOptions, budget_bytes: u64, watch: &'a Watch) -> Result<Self> {
        let runtime = (Builder::new_multi_thread().worker_threads(1).enable_all()).build()?;
        let (source, target) = (Mosquitto::start(), Mosquitto::setup().roomy().start());
        let proxy = Proxy::start(&runtime, target.port())?;
        let target_url = format!("tcp://127.0.0.1:{}", proxy.port());
        let config = Config::mqtt_to_mqtt(&source.url(), &target_url)
            .remove("routes.main.policy")
            .set("bridge.data_dir", DATA_DIRECTORY)
            .set("bridge.memory_budget", format!("{budget_bytes}B"))
            .set("receivers.in.topics", json!([{"topic": "events/#"}]))
            .address("processed/{source[1:]}");
        Ok(Self {
            router: Subject::router(options, &config.to_string())?,
            proxy,
            _runtime: runtime,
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
        while !session.tally.has_probe {
            ensure!(Instant::now() < deadline, "the router passed no message on");
            session.send_probe();
            self.tick(&mut session)?;
        }
        session.set_publishing(true);
        self.flow_for(&mut session, LEAD_IN)?;

        self.proxy.set(match failure {
            Failure::Dies => Mode::Refuse,
            Failure::Hangs => Mode::Stall(Way::Both),
            Failure::Slows => Mode::Throttle {
                bytes_per_second: rate * Load::REFERENCE.message_bytes() as u64 / 10,
            },
        });
        let (start, sent, verified) =
            (Instant::now(), session.tally.sent(), session.tally.verified);
        self.flow_for(&mut session, length)?;
        let seconds = start.elapsed().as_secs_f64();
        let fed_per_second = (session.tally.sent() - sent) as f64 / seconds;
        let delivered_per_second = (session.tally.verified - verified) as f64 / seconds;
        self.proxy.set(Mode::Open);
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
