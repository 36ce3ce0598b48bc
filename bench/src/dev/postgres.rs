//! `postgres`: what an outbox that survives its host costs.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use shardbridge_servers::postgres::Postgres;

use crate::harness::report::{OUTBOX_LOAD, Setup};
use crate::harness::rig::Rig;
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::{Load, Stub};
use crate::harness::subject::{RouterOptions, Subject};
use crate::harness::summary::Summary;
use crate::harness::table;
use crate::harness::watch::Watch;
use crate::harness::workload::SHARED_OUTBOX;

const RATE_RATIO_MIN: f64 = 0.5;
const LEASE_TTL: Duration = Duration::from_secs(5);
const TAKEOVER_MAX: Duration = LEASE_TTL.saturating_add(Duration::from_secs(2));
const PATIENCE: Duration = Duration::from_secs(60);
/// The router gives space back at its first look at an empty outbox.
const SETTLE: Duration = Duration::from_secs(2);

/// The flags of `postgres`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    rounds: Rounds,
    /// The size of the backlog that is taken over, and of the usual traffic
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    messages: u64,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    load: Load,
    #[serde(flatten)]
    rounds: Rounds,
    workloads: Vec<Summary>,
    rate_ratio: f64,
    messages: u64,
    /// From the owner's SIGKILL to the standby's first delivery.
    takeover_seconds: f64,
    /// Of the drained database, after the usual traffic and after ten times that.
    database_bytes: [u64; 2],
    notes: Vec<String>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    options.router.executable()?;
    let (workloads, notes) = compare_rates(options)?;
    let watch = Watch::start_counting(12 * options.messages)?;
    let report = Report {
        setup: Setup::new(&options.router),
        load: OUTBOX_LOAD,
        rounds: options.rounds,
        rate_ratio: workloads[1].messages_per_second / workloads[0].messages_per_second,
        workloads,
        messages: options.messages,
        takeover_seconds: take_over(options, &watch)
            .context("the takeover failed")?
            .as_secs_f64(),
        database_bytes: [
            drained_size(options, 1, &watch)?,
            drained_size(options, 10, &watch)?,
        ],
        notes,
    };
    drop(watch);
    crate::harness::report::print(&report, options.json)
}

/// `router` with its outbox on `server`.
fn sharing(router: &RouterOptions, server: &Postgres) -> RouterOptions {
    let store = Postgres::store(&[server.port()]);
    // A trial ends with SIGKILL, and the next must not take over what it had yet to delete.
    router.editing(move |config| {
        let config = config.replacen("id: bench", &format!("id: bench-{}", fastrand::u64(..)), 1);
        format!("{config}stores: {{outbox: {store}}}\n")
    })
}

fn compare_rates(options: &Options) -> Result<(Vec<Summary>, Vec<String>)> {
    let server = Postgres::start();
    let cases = [
        ("redb", options.router.clone()),
        ("postgres", sharing(&options.router, &server)),
    ];
    let cases = cases.map(|(name, router)| Case {
        name,
        workload: &SHARED_OUTBOX,
        router,
        load: OUTBOX_LOAD,
    });
    let trials = options.rounds.run(&cases)?;
    Ok(rounds::condense(&cases, trials))
}

/// Has the rig's source publish `messages`, and waits until they are acknowledged.
fn feed(rig: &mut Rig<'_>, messages: u64, watch: &Watch) -> Result<()> {
    rig.connect()?;
    rig.stub().set_messages_max(messages);
    rig.stub().set_publishing(true);
    rig.run_while_moving(
        "feeding",
        |tracker| tracker.acknowledged() == messages,
        |_| (),
    )?;
    watch.count(messages);
    let stored = rig.stub().tracker().acknowledged();
    ensure!(
        stored == messages,
        "the router acknowledged {stored} of {messages} messages and then stopped"
    );
    Ok(())
}

fn take_over(options: &Options, watch: &Watch) -> Result<Duration> {
    let server = Postgres::start();
    let stores = Postgres::stores(&[server.port()], &format!("{LEASE_TTL:?}"));
    let router = options.router.editing(move |config| {
        let config = config.replacen("{id: source,", "{id: source, session_mode: exclusive,", 1);
        format!("{config}stores: {stores}\n")
    });
    let mut rig = Rig::start(&SHARED_OUTBOX, &router, OUTBOX_LOAD, watch)?;
    rig.stub().set_sink_up(false);
    rig.drive(|rig| feed(rig, options.messages, watch))?;

    let ports = [rig.stub().ports()?];
    let mut standby = Subject::start(
        &router,
        SHARED_OUTBOX.routing.as_ref(),
        &ports,
        OUTBOX_LOAD.window,
    )?;
    let deadline = Instant::now() + PATIENCE;
    while standby
        .status()?
        .is_none_or(|status| status["cluster"]["replicas"][1].is_null())
    {
        ensure!(
            Instant::now() < deadline,
            "the standby did not join within {PATIENCE:?}"
        );
        rig.run_until(
            "joining",
            Instant::now() + Duration::from_millis(100),
            |_| false,
        )?;
    }
    // Dropping the owner kills it, and deletes its data directory.
    let killed = Instant::now();
    rig.subject = standby;
    rig.stub().forget_peer()?;
    rig.stub().set_sink_up(true);
    rig.drive(|rig| {
        rig.run_until("taking over", killed + PATIENCE, |stub: &mut Stub| {
            stub.tracker().verified() > 0
        })?;
        let took = killed.elapsed();
        rig.drain(|_| ())?;
        Ok(took)
    })
}

/// The size of a new database after `times` the usual traffic.
fn drained_size(options: &Options, times: u64, watch: &Watch) -> Result<u64> {
    let server = Postgres::start();
    let router = sharing(&options.router, &server);
    Rig::start(&SHARED_OUTBOX, &router, OUTBOX_LOAD, watch)?.drive(|rig| {
        feed(rig, times * options.messages, watch)?;
        rig.drain(|_| ())?;
        rig.run_until("settling", Instant::now() + SETTLE, |_| false)
    })?;
    Ok(server
        .sql("SELECT pg_database_size(current_database())")
        .parse()?)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setup,
            load,
            rounds,
            messages,
            database_bytes: [usual, tenfold],
            ..
        } = self;
        writeln!(formatter, "{setup}\nLoad:   {load}\n{rounds}")?;
        writeln!(
            formatter,
            "Server: PostgreSQL with its defaults, on this host's cores and in its temporary directory\n"
        )?;
        writeln!(formatter, "{}", rounds::overview(&self.workloads))?;
        let row = |name: String, measured: String, target: String, is_met| {
            [
                name,
                measured,
                target,
                table::verdict(Some(is_met)).to_owned(),
            ]
        };
        let rows = [
            row(
                "rate, of redb's".into(),
                table::percent(self.rate_ratio),
                table::percent(RATE_RATIO_MIN),
                self.rate_ratio >= RATE_RATIO_MIN,
            ),
            row(
                format!("takeover of {messages} messages"),
                format!("{:.2} s", self.takeover_seconds),
                format!("under {TAKEOVER_MAX:?}"),
                self.takeover_seconds <= TAKEOVER_MAX.as_secs_f64(),
            ),
            row(
                "drained size after ten times the traffic".into(),
                format!("{tenfold} B"),
                format!("at most {usual} B"),
                tenfold <= usual,
            ),
        ];
        formatter.write_str(&table::render(["", "measured", "target", ""], rows))?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(formatter, "{note}"))
    }
}
