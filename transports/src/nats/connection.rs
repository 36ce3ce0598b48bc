//! One connection, which ends for good: the library's own reconnection would let later messages pass lost ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, Event, RequestErrorKind, ServerError};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::options::Server;
use crate::common::quoting::printable;
use crate::edge::Down;

const TIMEOUT: Duration = Duration::from_secs(10);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const EVENTS_MAX: usize = 64;

/// What the server has said beside messages.
pub enum News {
    /// With its words, which name the subject.
    Denied(String),
    Ended(Down),
}

/// Dropping it, and its subscriptions, closes the socket.
pub struct Connection {
    pub client: Client,
    /// How many messages the library has dropped, since a subscription was full.
    pub overflow: Arc<AtomicUsize>,
    url: String,
    events: Mutex<mpsc::Receiver<Event>>,
}

impl Connection {
    /// Tries each of the servers. They list the connection under `name`.
    pub async fn open(server: &Server, name: &str) -> Result<Self, Down> {
        let mut causes = Vec::new();
        for url in &server.urls {
            match Self::open_at(server, url, name).await {
                Ok(connection) => return Ok(connection),
                Err(cause) => causes.push(format!("server {url}: {}", printable(&cause))),
            }
        }
        Err(causes.join("; ").into())
    }

    async fn open_at(server: &Server, url: &str, name: &str) -> Result<Self, String> {
        let ((notes, events), overflow) =
            (mpsc::channel(EVENTS_MAX), Arc::new(AtomicUsize::new(0)));
        let dropped = overflow.clone();
        let options = (server.connect_options()?)
            .name(format!("shardbridge {name}"))
            .connection_timeout(TIMEOUT)
            .request_timeout(Some(TIMEOUT))
            .ping_interval(PING_INTERVAL)
            .ignore_discovered_servers()
            .max_reconnects(1)
            .event_callback(move |event| {
                match event {
                    Event::SlowConsumer(_) => _ = dropped.fetch_add(1, Ordering::Relaxed),
                    // If these overflow, the end still shows, as the channel closes.
                    event => _ = notes.try_send(event),
                }
                std::future::ready(())
            });
        let client = options.connect(url).await.map_err(|error| match error.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                "it refused the login; check `credentials`, `token`, or `username` and `password`".into()
            }
            _ => error.to_string(),
        })?;
        // The library makes at least one attempt to reconnect. Nothing can listen on this port.
        let nowhere = format!(
            "{}://127.0.0.1:0",
            url.split(':').next().unwrap_or_default()
        );
        (client.set_server_pool(nowhere).await).map_err(|error| error.to_string())?;
        Ok(Self {
            client,
            overflow,
            url: url.into(),
            events: events.into(),
        })
    }

    /// Safe to cancel.
    pub async fn news(&self) -> News {
        let mut events = self.events.lock().await;
        loop {
            let cause = match events.recv().await {
                Some(Event::ServerError(ServerError::Other(words)))
                    if words.to_lowercase().contains("permissions violation") =>
                {
                    return News::Denied(words);
                }
                Some(Event::ServerError(error)) => format!("it said: {error}"),
                Some(Event::Disconnected | Event::Closed) | None => {
                    "the connection was lost".into()
                }
                Some(_) => continue,
            };
            return News::Ended(self.down(&cause));
        }
    }

    /// Waits for the end, for one that cannot go on after a denial.
    pub async fn ended(&self) -> Down {
        match self.news().await {
            News::Denied(words) => self.down(&format!("{words}; check the user's permissions")),
            News::Ended(down) => down,
        }
    }

    /// A request to JetStream's API. The answer may hold an `error`.
    pub async fn ask(&self, operation: &str, body: &Value) -> Result<Value, Down> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        match self
            .client
            .request(format!("$JS.API.{operation}"), body.into())
            .await
        {
            Ok(reply) => serde_json::from_slice(&reply.payload)
                .map_err(|_| self.down("JetStream's answer is no JSON")),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => Err(self.down(
                "JetStream is not enabled; start the server with `-js`, or set `jetstream: false`",
            )),
            Err(error) => Err(self.down(&format!("JetStream did not answer: {error}"))),
        }
    }

    /// The streams that store something of `subject`.
    pub async fn streams_of(&self, subject: &str) -> Result<Vec<String>, Down> {
        let answer = self
            .ask("STREAM.NAMES", &serde_json::json!({"subject": subject}))
            .await?;
        if let Some(words) = answer["error"]["description"].as_str() {
            return Err(self.down(words));
        }
        let names = answer["streams"].as_array().into_iter().flatten();
        Ok(names
            .filter_map(|name| Some(name.as_str()?.into()))
            .collect())
    }

    /// Writes what is queued.
    pub async fn close(&self) {
        let _ = timeout(GOODBYE_TIMEOUT, self.client.flush()).await;
    }

    pub fn down(&self, cause: &str) -> Down {
        format!("server {}: {}", self.url, printable(cause)).into()
    }

    /// For a call that the library refuses, which it does only after the end.
    pub fn lost<E>(&self, _: E) -> Down {
        self.down("the connection was lost")
    }
}
