//! Clients of the router's admin server, which run beside a trial so that their cost shows.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shardbridge_tests::free_port;
use shardbridge_tests::http::{Client, Request};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A tap writes a line at least every second.
const TAP_SILENCE_MAX: Duration = Duration::from_secs(20);

/// Someone who looks at a running router.
#[derive(Clone, Copy, Debug)]
pub enum Observer {
    /// Reads `/metrics` each second.
    Scraper,
    /// Reads the status each second.
    Dashboard,
    /// Holds a tap open on the route.
    Tap,
}

/// Where a router serves its admin API, and with which key.
#[derive(Clone)]
pub struct AdminServer {
    port: u16,
    key: String,
}

/// Observers at work, each on a thread. Dropping it tells them to stop.
pub struct Observing(Vec<(Sender<()>, JoinHandle<Result<()>>)>);

impl AdminServer {
    /// Chooses a loopback port and a key.
    pub fn reserve() -> Self {
        Self {
            port: free_port(),
            key: format!("key-{:032x}", fastrand::u128(..)),
        }
    }

    /// The config's `http` section.
    pub fn config(&self) -> String {
        let Self { port, key } = self;
        format!("http: {{admin_addr: \"127.0.0.1:{port}\", admin_api_key: {key}}}\n")
    }

    fn request(&self, path: &str) -> Request {
        Request::get(path).with_header("X-API-Key", &self.key)
    }

    /// The text of one answer.
    pub fn get(&self, path: &str) -> Result<String> {
        let response = Client::new(self.port).connect().send(&self.request(path))?;
        ensure!(
            response.status == 200,
            "{path} answered {}",
            response.status
        );
        Ok(response.text())
    }

    /// An answer must hold `proof` that histograms are kept.
    fn poll(&self, path: &str, proof: &str, stop: &Receiver<()>) -> Result<()> {
        let mut connection = Client::new(self.port).connect();
        let mut get = || {
            let response = connection.send(&self.request(path))?;
            let (status, text) = (response.status, response.text());
            ensure!(status == 200, "{path} answered {status}: {text:?}");
            Ok(text)
        };
        let mut has_proof = get()?.contains(proof);
        while stop.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            has_proof |= get()?.contains(proof);
        }
        // The status renews its latencies once a second, so a short trial may need one more look.
        if !has_proof {
            thread::sleep(POLL_INTERVAL);
            ensure!(get()?.contains(proof), "{path} showed no latency");
        }
        Ok(())
    }

    fn tap(&self, stop: &Receiver<()>) -> Result<()> {
        drop(Client::new(self.port).connect());
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_read_timeout(Some(TAP_SILENCE_MAX))?;
        socket.write_all(&self.request("/api/v1/admin/routes/bench/tap").to_bytes())?;
        let mut lines = BufReader::new(socket).lines();
        let mut next = || anyhow::Ok(lines.next().context("the tap ended early")??);
        let status = next()?;
        ensure!(
            status.starts_with("HTTP/1.1 200"),
            "the tap answered {status:?}"
        );
        let mut has_sample = false;
        while stop.try_recv() == Err(TryRecvError::Empty) {
            has_sample |= next()?.contains("\"outcome\"");
        }
        ensure!(has_sample, "the tap showed no message; raise --duration");
        Ok(())
    }
}

impl Observing {
    /// The threads inherit the caller's CPUs, so they keep off those of a pinned router.
    pub fn start(server: &AdminServer, observers: &[Observer]) -> Self {
        let start = |&observer| {
            let (server, (running, stop)) = (server.clone(), mpsc::channel());
            let observe = move || {
                match observer {
                    Observer::Scraper => server.poll("/metrics", "latency_seconds_count", &stop),
                    Observer::Dashboard => server.poll("/api/v1/admin/status", "p99_ns", &stop),
                    Observer::Tap => server.tap(&stop),
                }
                .with_context(|| format!("the observer {observer:?} failed"))
            };
            (running, thread::spawn(observe))
        };
        Self(observers.iter().map(start).collect())
    }

    /// Stops them, and fails if one of them did not see the traffic.
    pub fn finish(self) -> Result<()> {
        let threads: Vec<_> = self
            .0
            .into_iter()
            .map(|(_running, thread)| thread)
            .collect();
        threads.into_iter().try_for_each(|thread| {
            (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
