//! `load`: a load test through the user's broker, and the user's routes.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use rumqttc::v5::mqttbytes::{valid_filter, valid_topic};
use serde::Serialize;

use crate::harness::brokered::{COST_HEADER, Case, LATENCY_HEADER, busy_host_note};
use crate::harness::generator::{
    Address, Expectation, KEY_PLACEHOLDER, Limit, Measurement, Plan, TlsOptions, Trial,
};
use crate::harness::output::{OutputOptions, Page};
use crate::harness::report::{Host, parse_duration, parse_warmup};
use crate::harness::subject::{Subject, find_router};
use crate::harness::table;
use crate::harness::traffic::TrafficOptions;
use crate::harness::watch::Watch;

/// Not a flag, as other users of the host can read a command line.
const PASSWORD_VARIABLE: &str = "SHARDBRIDGE_BENCH_PASSWORD";
/// Far within MQTT's limit for a string, even after each key is filled in.
const TEXT_BYTES_MAX: usize = 4096;

/// The flags of `load`.
#[derive(clap::Args)]
pub struct Options {
    /// The MQTT 5 broker, as in tcp://127.0.0.1:1883 or ssl://broker.example.com:8883
    #[arg(long, value_name = "URL")]
    broker: Address,
    /// The broker on which the messages come back [default: the same]
    #[arg(long, value_name = "URL")]
    return_broker: Option<Address>,
    /// Log in as this user, with the password in SHARDBRIDGE_BENCH_PASSWORD
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    username: Option<String>,
    /// The topic to publish on, in which {key} stands for each key
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    publish: String,
    /// A filter on which the messages come back; may be repeated
    #[arg(long, value_name = "FILTER", required = true, value_parser = parse_filter)]
    subscribe: Vec<String>,
    /// A further user property of every message; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    #[command(flatten)]
    traffic: TrafficOptions,
    /// The most messages that are sent and have not come back
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    window: u16,
    /// Send this many messages a second, and measure latency from when each was due [default: closed loop]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000_000))]
    rate: Option<u64>,
    /// The measured time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that traffic flows before the measurement
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_warmup)]
    warmup: Duration,
    /// Fail if a message does not come back within this time
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Let messages of one key overtake each other
    #[arg(long)]
    unordered: bool,
    /// The broker's process, if it is on this host, so that its CPU time is watched
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,
    #[command(flatten)]
    tls: TlsOptions,
    #[command(flatten)]
    router: RouterFlags,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Router")]
struct RouterFlags {
    /// Start the router with this config and an empty data directory [default: one runs already]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The router's executable [default: shardbridge, beside this one]
    #[arg(long, value_name = "PATH", requires = "config")]
    router: Option<PathBuf>,
    /// The router's count of shards [default: as the config says]
    #[arg(long, value_name = "N", requires = "config", value_parser = value_parser!(u16).range(1..=512))]
    shards: Option<u16>,
    /// Where the empty data directory is made [default: the system's temporary directory]
    #[arg(long, value_name = "DIR", requires = "config")]
    data_dir: Option<PathBuf>,
    /// The process of a router that runs already on this host, so that its CPU time and memory are watched
    #[arg(long, value_name = "PID", conflicts_with = "config")]
    router_pid: Option<u32>,
}

#[derive(Serialize)]
struct Report {
    host: Host,
    broker: String,
    load: Plan,
    duration_seconds: f64,
    result: Case,
    notes: Vec<String>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    options.output.check()?;
    let (plan, address) = (options.plan(), options.completed(&options.broker)?);
    let return_address = options
        .return_broker
        .as_ref()
        .map(|other| options.completed(other))
        .transpose()?;
    ensure!(
        !options.tls.are_given()
            || address.is_secure
            || return_address.as_ref().is_some_and(|other| other.is_secure),
        "certificates are for TLS; write the broker as ssl://HOST:PORT"
    );
    let watch = Watch::start(options.warmup + options.duration)?;
    let config = options.router.config.as_deref();
    let mut router = config
        .map(|config| options.router.start(config))
        .transpose()?;
    let trial = Trial {
        address: &address,
        return_address: return_address.as_ref(),
        plan: &plan,
        warmup: options.warmup,
        duration: options.duration,
        patience: options.timeout,
        subject_pid: router
            .as_ref()
            .map(Subject::pid)
            .or(options.router.router_pid),
        broker_pid: options.broker_pid,
    };
    let outcome = trial.run(&watch, &mut || {
        router.as_mut().map_or(Ok(()), Subject::check_alive)
    });
    let measurement = match router {
        Some(mut router) => (outcome
            .and_then(|measurement| check_no_dead_letters(&mut router).map(|()| measurement)))
        .map_err(|error| router.explain(error))?,
        None => outcome?,
    };
    drop(watch);

    let result = Case::new("load", &plan, std::slice::from_ref(&measurement));
    let report = Report {
        host: Host::detect(),
        broker: address.to_string(),
        duration_seconds: options.duration.as_secs_f64(),
        notes: notes(&plan, &measurement, &result),
        load: plan,
        result,
    };
    let mut page = Page::new("shardbridge-bench load", report.facts(), &report.notes);
    page.table("Rate and cost", COST_HEADER, [report.result.cost_row()]);
    page.table("Latency", LATENCY_HEADER, [report.result.latency_row()]);
    page.latency(
        "load",
        (measurement.latency_by_interval.iter()).map(|(length, histogram)| (*length, histogram)),
    );
    options.output.write(&report, &page)
}

/// A dead letter looks like a filtered message from outside, and costs a write to disk.
fn check_no_dead_letters(router: &mut Subject) -> Result<()> {
    let status = router
        .status()?
        .context("the router does not report its status")?;
    let routes = status["routes"].as_array().into_iter().flatten();
    let count: u64 = routes
        .filter_map(|route| route["dead_lettered"].as_u64())
        .sum();
    ensure!(
        count == 0,
        "the routes dead-lettered {count} messages; give them the headers that they need with --header"
    );
    Ok(())
}

impl Options {
    fn plan(&self) -> Plan {
        let load = self.traffic.load(self.window);
        Plan {
            topic: self.publish.clone(),
            filters: self.subscribe.clone(),
            headers: self.header.clone(),
            payload_bytes: load.payload_bytes,
            keys: if self.publish.contains(KEY_PLACEHOLDER) {
                load.keys
            } else {
                1
            },
            skew: self.traffic.skew,
            window: load.window,
            rate: self.rate,
            checks_order: !self.unordered,
            expectation: Expectation::AsProbed,
        }
    }

    /// With the login and the certificates.
    fn completed(&self, broker: &Address) -> Result<Address> {
        let mut address = broker.clone();
        address.tls = address
            .is_secure
            .then(|| self.tls.client_config())
            .transpose()?;
        if let Some(name) = &self.username {
            let password = (std::env::var(PASSWORD_VARIABLE).ok())
                .filter(|password| password.len() <= usize::from(u16::MAX))
                .with_context(|| {
                    format!(
                        "--username needs a password in {PASSWORD_VARIABLE}, which may be empty"
                    )
                })?;
            address.login = Some((name.clone(), password));
        }
        Ok(address)
    }
}

impl RouterFlags {
    fn start(&self, config: &Path) -> Result<Subject> {
        ensure!(
            config.is_file(),
            "there is no config at {config:?}; check --config"
        );
        let scratch = crate::harness::subject::scratch_in(
            &self.data_dir.clone().unwrap_or_else(std::env::temp_dir),
        )?;
        let mut command = Command::new(find_router(self.router.as_deref())?);
        command.args(["run", "-c"]).arg(config);
        // Generated messages must not end up in the user's own outbox or dead letters.
        command.arg("--data-dir").arg(
            scratch
                .path()
                .join(crate::harness::subject::config::DATA_DIRECTORY),
        );
        if let Some(shards) = self.shards {
            command.args(["--shards", &shards.to_string()]);
        }
        Subject::of_command(command, scratch)
    }
}

fn notes(plan: &Plan, trial: &Measurement, result: &Case) -> Vec<String> {
    let order = if plan.checks_order {
        ", each key in order"
    } else {
        ""
    };
    let mut notes = vec![
        format!(
            "Verified all {} messages{order}; duplicates: {}.",
            result.verified, result.duplicates
        ),
        result.limit.explanation().to_owned(),
    ];
    let [dropped, rewritten] = trial.fates;
    if dropped > 0.0 {
        notes.push(format!(
            "{} of the kinds of message never came back as probes. They count as filtered, so see that they were not dead-lettered or sent outside --subscribe. The rate includes them, and the latencies do not.",
            table::percent(dropped)
        ));
    }
    if rewritten > 0.0 {
        notes.push(format!("{} of the kinds of message are rewritten, so only their arrival and order were checked.", table::percent(rewritten)));
    }
    if result.limit == Limit::Window && (trial.broker.is_empty() || trial.subject.is_empty()) {
        notes.push(
            "To watch processes on this host, name them with --broker-pid and --router-pid."
                .to_owned(),
        );
    }
    if let Some(rate) = plan.rate.filter(|_| result.limit != Limit::Rate) {
        notes.push(format!(
            "{rate} messages/s were not reached, and the latencies include the wait that built up."
        ));
    }
    if trial.receive_maximum < plan.window {
        notes.push(format!(
            "The broker takes only {} unacknowledged messages from a client, which is less than the window.",
            trial.receive_maximum
        ));
    }
    if result.foreign > 0 {
        notes.push(format!(
            "{} messages were not of this run, and were ignored.",
            result.foreign
        ));
    }
    notes.extend(busy_host_note([result]));
    notes
}

impl Report {
    fn facts(&self) -> String {
        let Self {
            host,
            broker,
            load,
            duration_seconds,
            ..
        } = self;
        let from = if load.rate.is_some() {
            "fixed rate, latency from the intended send time"
        } else {
            "closed loop"
        };
        format!(
            "{host}\nBroker: {broker}\nTopics: {} to {}\nLoad:   {load}\nMethod: {from}, {duration_seconds} s",
            load.topic,
            load.filters.join(", "),
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}\n", self.facts())?;
        writeln!(
            formatter,
            "{}",
            table::render(COST_HEADER, [self.result.cost_row()])
        )?;
        writeln!(
            formatter,
            "{}",
            table::render(LATENCY_HEADER, [self.result.latency_row()])
        )?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(formatter, "{note}"))
    }
}

fn parse_text(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > TEXT_BYTES_MAX || text.contains(char::is_control) {
        return Err(format!(
            "write 1 to {TEXT_BYTES_MAX} bytes, without control characters"
        ));
    }
    Ok(text.to_owned())
}

fn parse_topic(text: &str) -> Result<String, String> {
    let topic = parse_text(text)?;
    let hint = "a topic has no wildcards; write one like events/device-{key}";
    valid_topic(text)
        .then_some(topic)
        .ok_or_else(|| hint.to_owned())
}

fn parse_filter(text: &str) -> Result<String, String> {
    let filter = parse_text(text)?;
    let hint = "+ and # stand for whole levels, and # comes last; write a filter like processed/#";
    valid_filter(text)
        .then_some(filter)
        .ok_or_else(|| hint.to_owned())
}

fn parse_header(text: &str) -> Result<(String, String), String> {
    match parse_text(text)?.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write a name and a value, like region=eu-west".to_owned()),
    }
}
