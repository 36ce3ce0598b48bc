//! `http`: posts that become MQTT messages, against a bare server, and a webhook that is slow to answer.

pub(super) mod peers;

use std::fmt;
use std::net::Ipv4Addr;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use shardbridge_servers::free_port;
use shardbridge_servers::mqtt::{Message, Mosquitto};
use tokio::net::TcpStream;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};

use super::speed::Speed;
use crate::harness::report::{Setup, parse_duration};
use crate::harness::subject::config::DATA_DIRECTORY;
use crate::harness::subject::{RouterOptions, Subject};
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::usage::ProcessTime;
use crate::harness::watch::Watch;
use peers::{Arrivals, Posts};

const CONNECTIONS: usize = 64;
const LATENCY: Duration = Duration::from_millis(50);
const SHARE_TARGET: f64 = 0.5;
const WEBHOOK_RATE_TARGET: f64 = 2000.0;
const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(5);

/// The flags of `http`.
#[derive(clap::Args)]
pub struct Options {
    /// The measured time of each trial of the receiver
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    duration: Duration,
    /// The messages of each trial of the webhook
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    messages: u64,
    /// The count of interleaved rounds
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    bare: Speed,
    to_mqtt: Speed,
    share_of_bare: f64,
    webhook_in_parallel: Speed,
    webhook_in_batches: Speed,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let (watch, mut rounds) = (Watch::start_counting(options.repeats.into())?, Vec::new());
    for _ in 0..options.repeats {
        rounds.push([
            peers::block_on(bare(options))?,
            peers::block_on(to_mqtt(options))?,
            peers::block_on(to_webhook(options, false))?,
            peers::block_on(to_webhook(options, true))?,
        ]);
        watch.check_not_cancelled()?;
        watch.count(1);
    }
    drop(watch);
    let speed = |case| Speed::median_of(&rounds, case);
    let report = Report {
        setup: Setup::new(&options.router),
        bare: speed(0),
        to_mqtt: speed(1),
        share_of_bare: median(
            rounds
                .iter()
                .map(|[bare, routed, ..]| routed.messages_per_second / bare.messages_per_second),
        ),
        webhook_in_parallel: speed(2),
        webhook_in_batches: speed(3),
    };
    crate::harness::report::print(&report, options.json)
}

/// The floor, until it is killed.
pub fn serve_bare(port: u16) -> Result<()> {
    peers::block_on(async {
        peers::serve(
            peers::listen(port).await?,
            Duration::ZERO,
            Rc::new(|_: &[u8]| ()),
        )
        .await
    })
}

async fn bare(options: &Options) -> Result<Speed> {
    let (port, mut command) = (free_port(), Command::new(std::env::current_exe()?));
    command.args(["dev", "bare-http", &port.to_string()]);
    let subject = Subject::of_command(command, options.router.scratch()?)?;
    Ok(post_for(options.duration, port, &subject).await?.0)
}

async fn to_mqtt(options: &Options) -> Result<Speed> {
    let (port, broker, arrivals) = (
        free_port(),
        peers::listen(0).await?,
        Rc::new(Arrivals::default()),
    );
    let url = format!("tcp://{}", broker.local_addr()?);
    spawn_local(peers::sink(broker, arrivals.clone()));
    let receiver = json!({"id": "in", "transport": "http", "options": {"path": "/in"}});
    let mut config = config(&url, receiver, json!({"id": "out", "session_id": "broker"}));
    config["http"] = json!({"listen_addr": format!("127.0.0.1:{port}")});
    let subject = Subject::router(&options.router, &config.to_string())?;
    let (speed, count) = (post_for(options.duration, port, &subject).await)
        .map_err(|error| subject.explain(error))?;
    arrival_of(count, &arrivals)
        .await
        .map_err(|error| subject.explain(error))?;
    Ok(speed)
}

/// A backlog goes from a Mosquitto to the webhook.
async fn to_webhook(options: &Options, is_batched: bool) -> Result<Speed> {
    let (broker, server) = (Mosquitto::setup().roomy().start(), peers::listen(0).await?);
    let sender = json!({"id": "out", "transport": "http", "options": {"url": format!("http://{}/", server.local_addr()?)}});
    let receiver = json!({"id": "in", "session_id": "broker", "topics": [{"topic": "events"}]});
    let mut config = config(&broker.url(), receiver, sender);
    match is_batched {
        true => config["senders"][0]["options"]["batch"] = json!({"format": "json_array"}),
        false => config["routes"][0]["shard_key"] = "none".into(),
    }
    let arrivals = Rc::new(Arrivals::default());
    let noted = arrivals.clone();
    spawn_local(peers::serve(
        server,
        LATENCY,
        Rc::new(move |body: &[u8]| noted.note_body(body)),
    ));
    let subject = Subject::router(&options.router, &config.to_string())?;
    let (client, count, deadline) = (broker.client(), options.messages, Instant::now() + PATIENCE);
    let message = |number| Message::new("events", peers::payload(number));
    while arrivals.distinct.get() == 0 {
        ensure!(
            Instant::now() < deadline,
            subject.explain(anyhow::anyhow!("the router passed no message on"))
        );
        client.publish(message(0));
        sleep(4 * LATENCY).await;
    }
    let (start, before) = (Instant::now(), ProcessTime::read(subject.pid())?);
    let publishing = spawn_blocking(move || client.publish_all((1..=count).map(message)));
    arrival_of(count + 1, &arrivals)
        .await
        .map_err(|error| subject.explain(error))?;
    let speed = speed_since(start, &before, &subject, count)?;
    publishing.await?;
    ensure!(
        !is_batched || arrivals.out_of_order.get() == 0,
        "batches arrived out of order"
    );
    Ok(speed)
}

fn config(broker_url: &str, receiver: Value, sender: Value) -> Value {
    json!({
        "bridge": {"id": "bench", "data_dir": DATA_DIRECTORY},
        "sessions": [{"id": "broker", "transport": "mqtt", "options": {"session": {"broker_url": broker_url, "client_id": "bench"}}}],
        "receivers": [receiver],
        "senders": [sender],
        "bindings": [{"id": "forward", "sender_id": "out", "address": "posted"}],
        "routes": [{"id": "main", "receiver_id": "in", "bindings": ["forward"]}],
    })
}

/// Also gives the count of all posts, with those of the warm-up.
async fn post_for(duration: Duration, port: u16, subject: &Subject) -> Result<(Speed, u64)> {
    let (posts, mut clients, deadline) = (
        Rc::new(Posts::default()),
        Vec::new(),
        Instant::now() + PATIENCE,
    );
    while clients.len() < CONNECTIONS {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            Ok(stream) => clients.push(spawn_local(peers::post(stream, posts.clone()))),
            Err(error) if Instant::now() > deadline => return Err(error.into()),
            Err(_) => sleep(20 * TICK).await,
        }
    }
    sleep(duration / 4).await;
    let (start, before, earlier) = (
        Instant::now(),
        ProcessTime::read(subject.pid())?,
        posts.answered.get(),
    );
    sleep(duration).await;
    let speed = speed_since(start, &before, subject, posts.answered.get() - earlier)?;
    posts.is_over.set(true);
    for client in clients {
        timeout(PATIENCE, client).await???;
    }
    Ok((speed, posts.answered.get()))
}

async fn arrival_of(count: u64, arrivals: &Arrivals) -> Result<()> {
    let (mut known, mut moved) = (0, Instant::now());
    while arrivals.distinct.get() < count {
        if arrivals.distinct.get() > known {
            (known, moved) = (arrivals.distinct.get(), Instant::now());
        }
        ensure!(
            moved.elapsed() < PATIENCE,
            "{known} of {count} messages arrived"
        );
        sleep(TICK).await;
    }
    ensure!(arrivals.damaged.get() == 0, "a message was altered");
    Ok(())
}

fn speed_since(
    start: Instant,
    before: &ProcessTime,
    subject: &Subject,
    count: u64,
) -> Result<Speed> {
    let running_ns = ProcessTime::read(subject.pid())?
        .running_ns()
        .saturating_sub(before.running_ns());
    Ok(Speed {
        messages_per_second: count as f64 / start.elapsed().as_secs_f64(),
        cpu_ns_per_message: running_ns as f64 / count.max(1) as f64,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.setup)?;
        writeln!(
            formatter,
            "Load:   256 B of JSON; {CONNECTIONS} connections in; a webhook that answers after {LATENCY:?}\n"
        )?;
        let row = |name: &str, speed: Speed, target: String, is_met| {
            let (rate, cpu) = (
                format!("{:.0}", speed.messages_per_second),
                table::time(speed.cpu_ns_per_message),
            );
            [
                name.into(),
                rate,
                cpu,
                target,
                table::verdict(is_met).into(),
            ]
        };
        let webhook = |name, speed: Speed| {
            let is_met = speed.messages_per_second >= WEBHOOK_RATE_TARGET;
            row(
                name,
                speed,
                format!("{WEBHOOK_RATE_TARGET}/s"),
                Some(is_met),
            )
        };
        let share = format!(
            "{} of bare; is {}",
            table::percent(SHARE_TARGET),
            table::percent(self.share_of_bare)
        );
        let rows = [
            row("bare hyper", self.bare, String::new(), None),
            row(
                "HTTP to MQTT",
                self.to_mqtt,
                share,
                Some(self.share_of_bare >= SHARE_TARGET),
            ),
            webhook("webhook, in parallel", self.webhook_in_parallel),
            webhook("webhook, in batches", self.webhook_in_batches),
        ];
        formatter.write_str(&table::render(
            ["case", "messages/s", "CPU/message", "target", ""],
            rows,
        ))
    }
}
