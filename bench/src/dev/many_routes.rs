//! What many routes on many shards take, after some traffic and after one scrape of the metrics.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use shardbridge_servers::free_port;
use shardbridge_servers::mqtt::{Message, Mosquitto};

use crate::harness::subject::{RouterOptions, Subject};
use crate::harness::usage::{Memory, ProcessTime};

/// The count of shards.
pub const SHARDS: u16 = 8;
const READY_TIMEOUT: Duration = Duration::from_secs(120);

/// One trial's figures.
#[derive(Clone, Copy, Serialize)]
pub struct Footprint {
    /// The peak resident size, the scrape included.
    pub resident_bytes_peak: u64,
    /// The CPU time of the scrape.
    pub scrape_cpu_ns: u64,
}

/// Sends `messages` small ones in turn through `routes` outbox routes, each of which spreads its keys over the shards.
pub fn measure(options: &RouterOptions, routes: usize, messages: usize) -> Result<Footprint> {
    let (broker, admin_port) = (Mosquitto::setup().roomy().start(), free_port());
    let text = config(&broker.url(), routes)
        + &format!("http: {{admin_addr: '127.0.0.1:{admin_port}'}}\n");
    let mut subject = Subject::router(&options.with_shards(SHARDS), &text)?;
    let started = Instant::now();
    while subject
        .status()?
        .is_none_or(|status| status["readiness"] != "ready")
    {
        ensure!(
            started.elapsed() < READY_TIMEOUT,
            "the router did not become ready"
        );
        std::thread::sleep(Duration::from_millis(200));
    }
    let sink = broker.client().subscribed_to("out/#");
    let message = |number| {
        Message::numbered(
            &format!("in/{}/{}", number % routes, number / routes),
            number,
        )
    };
    broker.client().publish_all((0..messages).map(message));
    sink.wait_for_numbers(0..messages);

    let before = ProcessTime::read(subject.pid())?;
    let page = scrape(admin_port)?;
    let threads = ProcessTime::read(subject.pid())?.since(&before);
    ensure!(
        page.contains("latency_seconds_count"),
        "/metrics showed no latency"
    );
    Ok(Footprint {
        resident_bytes_peak: Memory::read(subject.pid())?.resident_bytes_peak,
        scrape_cpu_ns: threads.iter().map(|thread| thread.running_ns).sum(),
    })
}

fn config(url: &str, routes: usize) -> String {
    let each = |entry: fn(usize) -> Value| Value::from_iter((0..routes).map(entry));
    let session = |id| json!({"id": id, "transport": "mqtt", "options": {"session": {"broker_url": url, "client_id": id}}});
    let sections = [
        (
            "bridge",
            json!({"data_dir": crate::harness::subject::config::DATA_DIRECTORY}),
        ),
        ("sessions", json!([session("source"), session("target")])),
        ("senders", json!([{"id": "out", "session_id": "target"}])),
        (
            "receivers",
            each(
                |n| json!({"id": format!("in{n}"), "session_id": "source", "topics": [{"topic": format!("in/{n}/#")}]}),
            ),
        ),
        (
            "bindings",
            each(
                |n| json!({"id": format!("b{n}"), "sender_id": "out", "address": format!("out/{n}")}),
            ),
        ),
        (
            "routes",
            each(|n| {
                json!({
                    "id": format!("r{n}"), "receiver_id": format!("in{n}"), "bindings": [format!("b{n}")],
                    "delivery_mode": "shared_outbox", "shard_key": "source", "policy": {"allow_unfenced": true},
                })
            }),
        ),
    ];
    sections
        .map(|(name, value)| format!("{name}: {value}\n"))
        .concat()
}

/// HTTP/1.0 has the answer end with its connection.
fn scrape(port: u16) -> std::io::Result<String> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_read_timeout(Some(READY_TIMEOUT))?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    std::io::read_to_string(socket)
}
