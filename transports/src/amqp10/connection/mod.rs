//! One connection: TCP, TLS, the login and sessions.
//!
//! fe2o3-amqp runs the protocol, but not on the socket itself. The `pump` stands between them. It
//! turns the library's write for each frame into one for each batch, and passes input through the
//! `tap`, which checks every frame and keeps the payloads of deliveries out of the library.
//! Messages go out through it `verbatim`, and nothing goes out for a link that is `detached`.

mod broker;
pub(super) mod detached;
pub(super) mod frame;
pub(super) mod interceptor;
mod pace;
mod payload;
mod pump;
pub(super) mod sasl;
mod stream;
pub(super) mod verbatim;

use crate::common::quoting::printable;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fe2o3_amqp::Session;
use fe2o3_amqp::connection::{self, ConnectionHandle};
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::Fields;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::detached::Detached;
use self::stream::Stream;
use super::failure::Failure;
pub use broker::{Broker, Login};
pub use interceptor::Peer;
use interceptor::{Interceptor, Shared};
pub use payload::{Intake, Payload, WAITING_BYTES_MAX};
use pump::Pump;

pub(super) const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it closes the socket.
pub struct Connection {
    _pump: Pump,
    handle: Mutex<ConnectionHandle<()>>,
    shared: Arc<Shared>,
    call_timeout: Duration,
}

impl Connection {
    /// Connects and logs in. The broker lists the connection under `name`.
    pub async fn open(
        broker: &Broker,
        name: &str,
        intake: Option<Intake>,
    ) -> Result<Self, Failure> {
        let open = async {
            let attempt = broker.rota.attempt();
            let opened = stream::open(
                &broker.host,
                broker.port,
                broker.tls.clone(),
                attempt.position,
            );
            let mut stream = opened.await.map_err(Failure::Lost)?;
            sasl::log_in(&mut stream, broker).await?;
            attempt.succeeded();
            let shared = Arc::new(Shared::default());
            let is_lasting = intake.as_ref().is_some_and(|it| it.lasting_link.is_some());
            let tap = Interceptor::new(shared.clone(), broker.frame_bytes_max, intake);
            let (pump, library_end) =
                Pump::start(stream, tap, Detached::new(is_lasting), shared.clone());
            let handle = begin(broker, name, library_end).await.map_err(|error| {
                let unexplained = || Failure::Lost(printable(&error.to_string()));
                shared.cause().unwrap_or_else(unexplained)
            })?;
            Ok(Self {
                _pump: pump,
                handle: Mutex::new(handle),
                shared,
                call_timeout: broker.connect_timeout,
            })
        };
        within(broker.connect_timeout, open).await
    }

    /// Begins a session.
    pub async fn session(&self) -> Result<SessionHandle<()>, Failure> {
        Ok(Session::begin(&mut *self.handle.lock().await).await?)
    }

    /// Bounds a wait for the peer by `connect_timeout`.
    pub async fn call<T>(
        &self,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        within(self.call_timeout, exchange).await
    }

    /// What the peer said of itself.
    pub fn peer(&self) -> Peer {
        self.shared.peer.get().copied().unwrap_or_default()
    }

    /// Takes the payload that a delivery's stand-in body names.
    pub(super) fn claim(&self, serial: u64) -> Option<Payload> {
        self.shared.claim(serial)
    }

    /// How many payloads wait to be claimed.
    pub(super) fn unclaimed_count(&self) -> usize {
        self.shared.unclaimed_count()
    }

    /// Whether the peer has ended the receiver's link.
    pub(super) fn is_detached(&self) -> bool {
        self.shared.is_detached.load(Ordering::Relaxed)
    }

    /// Counts messages that begin or cease to be in flight, which tells when reads may be batched.
    pub(super) fn count_in_flight(&self, change: isize) {
        self.shared.in_flight.fetch_add(change, Ordering::Relaxed);
    }

    /// Waits for the connection to end.
    pub async fn ended(&self) -> Failure {
        self.shared.ended().await
    }

    /// Puts the cause in place of [`Failure::Stopped`], where it is known already.
    pub(super) fn blame(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Stopped => self.shared.cause().unwrap_or(failure),
            _ => failure,
        }
    }

    /// Gives the connection up over `failure`, and returns the best account of that.
    pub async fn abandon(mut self, failure: Failure) -> Failure {
        match self.blame(failure) {
            Failure::Stopped => {}
            known => return known,
        }
        match timeout(GOODBYE_TIMEOUT, self.handle.get_mut().on_close()).await {
            Ok(Err(connection::Error::TransportError(
                fe2o3_amqp::transport::Error::IdleTimeoutElapsed,
            ))) => Failure::Lost("it sent nothing within `idle_timeout`".into()),
            Ok(Err(error)) => Failure::Lost(printable(&error.to_string())),
            _ => self.blame(Failure::Stopped),
        }
    }

    /// Says goodbye.
    pub async fn close(mut self) {
        // Nothing depends on the answer: the peer keeps whatever is unsettled.
        let _ = timeout(GOODBYE_TIMEOUT, self.handle.get_mut().close()).await;
    }
}

/// A name that no other link has.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}

async fn within<T>(
    limit: Duration,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Lost("it did not answer within `connect_timeout`".into());
    timeout(limit, exchange).await.map_err(late)?
}

async fn begin(
    broker: &Broker,
    name: &str,
    stream: tokio::io::DuplexStream,
) -> Result<ConnectionHandle<()>, connection::OpenError> {
    let mut properties = Fields::new();
    properties.insert("product".into(), "Shardbridge".into());
    let label = format!("shardbridge {name}");
    properties.insert("connection_name".into(), label.into());
    let mut builder = fe2o3_amqp::Connection::builder()
        .container_id(&broker.container_id)
        .hostname(broker.hostname.as_str())
        .max_frame_size(broker.frame_bytes_max)
        .channel_max(u16::MAX)
        .properties(properties);
    if !broker.idle_timeout.is_zero() {
        let idle_ms = u32::try_from(broker.idle_timeout.as_millis()).unwrap_or(u32::MAX);
        builder = builder.idle_time_out(idle_ms);
    }
    builder.open_with_stream(stream).await
}
