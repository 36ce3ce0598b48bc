//! One connection, made when it is needed and dropped after any fault.

use std::error::Error as _;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use shardbridge_core::ports::cluster::Failure;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::{Client, Error, NoTls, Row};

use super::options::Options;
use super::schema::{self, Schema};
use crate::common::blocking::Blocking;
use crate::net::tls;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// For this long after a call has timed out, the others fail at once, rather than each wait in its turn.
const RESPITE: Duration = Duration::from_millis(200);
const LOOKUPS_MAX: usize = 4;

/// Why some work on a connection failed.
pub enum Fault {
    Database(Error),
    /// The work gave up by itself. Its transaction ends with the connection.
    CalledOff,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Database(error)
    }
}

pub struct Session {
    line: Line,
    runtime: Blocking,
}

struct Line {
    options: Options,
    schema: &'static Schema,
    /// It outlasts a call, whose limit may be shorter than a login takes.
    connecting: JoinSet<Result<Connection, Failure>>,
    /// Between calls only, so that a call that fails or is cut short takes its transaction with it.
    idle: Option<Connection>,
}

struct Connection {
    client: Client,
    /// Dropping it closes the socket.
    _driver: JoinSet<Result<(), Error>>,
}

impl Session {
    /// Each of its connections first makes sure of `schema`.
    pub fn new(options: &Options, schema: &'static Schema) -> io::Result<Self> {
        let line = Line {
            options: options.clone(),
            schema,
            connecting: JoinSet::new(),
            idle: None,
        };
        Ok(Self {
            line,
            runtime: Blocking::new(LOOKUPS_MAX)?,
        })
    }

    /// Does `work` once, within `limit`.
    pub fn run<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        let outcome = self
            .runtime
            .run(async { timeout(limit, self.line.run(work)).await });
        outcome.unwrap_or_else(|_| Err(silent()))
    }
}

/// A session that threads take turns on.
pub struct SharedSession(Mutex<(Session, Option<Instant>)>);

impl SharedSession {
    pub fn new(options: &Options, schema: &'static Schema) -> io::Result<Self> {
        Ok(Self(Mutex::new((Session::new(options, schema)?, None))))
    }

    pub fn run<T>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        let (session, silent_at) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if silent_at.is_some_and(|then| then.elapsed() < RESPITE) {
            return Err(silent());
        }
        let outcome = session.run(limit, work);
        *silent_at = (outcome.as_ref().err() == Some(&silent())).then(Instant::now);
        outcome
    }
}

impl Line {
    async fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        // The server may have closed it while it was idle, which is no reason to fail. The first yield polls the
        // socket, and the second lets the driver read it.
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        let connection = match self.idle.take().filter(|kept| !kept.client.is_closed()) {
            Some(connection) => connection,
            None => self.reconnect().await?,
        };
        let outcome = work(&connection.client)
            .await
            .map_err(|fault| match fault {
                Fault::Database(error) => failure(error),
                Fault::CalledOff => {
                    Failure::Refused("PostgreSQL: the transaction was called off".into())
                }
            })?;
        self.idle = Some(connection);
        Ok(outcome)
    }

    async fn reconnect(&mut self) -> Result<Connection, Failure> {
        if self.connecting.is_empty() {
            let attempt = timeout(CONNECT_LIMIT, connect(self.options.clone(), self.schema));
            self.connecting
                .spawn(async move { attempt.await.map_err(|_| silent())? });
        }
        let ended = self.connecting.join_next().await;
        ended.and_then(Result::ok).ok_or_else(silent)?
    }
}

/// One field of each item, as the value of an array parameter.
pub fn column<'a, I, T>(items: &'a [I], field: impl FnMut(&'a I) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

/// A `bigint` that is never negative.
pub fn number(row: &Row, column: usize) -> Result<u64, Error> {
    row.try_get(column).map(i64::cast_unsigned)
}

fn silent() -> Failure {
    Failure::Unavailable("PostgreSQL: no answer in time".into())
}

async fn connect(
    Options { config, tls, .. }: Options,
    schema: &Schema,
) -> Result<Connection, Failure> {
    let mut driver = JoinSet::new();
    let client = match tls {
        Some(tls) => config
            .connect(tls)
            .await
            .map(|(client, io)| (client, driver.spawn(io))),
        None => config
            .connect(NoTls)
            .await
            .map(|(client, io)| (client, driver.spawn(io))),
    };
    let (client, _) = client.map_err(failure)?;
    let version = schema.prepare(&client).await.map_err(failure)?;
    if version != schema::FORMAT_VERSION {
        return Err(Failure::Refused(format!(
            "PostgreSQL: its tables have format version {version}, and this build reads {}; upgrade this replica",
            schema::FORMAT_VERSION
        )));
    }
    schema::check_standby(&client, config.get_hosts().len())
        .await
        .map_err(failure)?;
    Ok(Connection {
        client,
        _driver: driver,
    })
}

fn failure(error: Error) -> Failure {
    let Some(answer) = error.as_db_error() else {
        let cause = error
            .source()
            .map(|cause| format!(": {}", tls::describe(cause)));
        let fix = match error.to_string().contains("TLS") {
            true => {
                "; name the server's authority in `tls.ca_cert_file`, or add `sslmode=disable` to `url`"
            }
            false => "",
        };
        return Failure::Unavailable(format!(
            "PostgreSQL: {error}{}{fix}",
            cause.unwrap_or_default()
        ));
    };
    let cause = format!("PostgreSQL: {}", answer.message());
    match answer.code().code().get(..2) {
        // The classes of a wrong login, database, schema and privilege.
        Some("28" | "3D" | "3F" | "42") => Failure::Refused(cause),
        _ => Failure::Unavailable(cause),
    }
}
