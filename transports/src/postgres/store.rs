//! One connection, made when it is needed and dropped after any fault.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use shardbridge_core::ports::cluster::{ClusterStore, Failure, Reply, Request};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::{Client, Error, NoTls};

use super::options::Options;
use super::requests::{self, BEGIN, EXPIRE, FORMAT_VERSION};
use crate::net::tls;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const SILENT: &str = "PostgreSQL: no answer in time";

pub struct Store {
    session: Session,
    /// Its own, so that no busy transport delays a renewal. `None` only while it is dropped.
    runtime: Option<Runtime>,
}

struct Session {
    options: Options,
    /// It outlasts a call, whose limit may be shorter than a login takes.
    connecting: JoinSet<Result<Connection, Failure>>,
    /// Between calls only, so that a call that fails or is cut short takes its transaction with it.
    idle: Option<Connection>,
    has_sent_commit: bool,
}

struct Connection {
    client: Client,
    /// Dropping it closes the socket.
    _driver: JoinSet<Result<(), Error>>,
}

impl Store {
    pub fn new(options: Options) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .thread_name("postgres-lookup")
            .max_blocking_threads(4)
            .enable_all()
            .build()?;
        let session = Session {
            options,
            connecting: JoinSet::new(),
            idle: None,
            has_sent_commit: false,
        };
        Ok(Self {
            session,
            runtime: Some(runtime),
        })
    }
}

impl Drop for Store {
    /// A look-up of a name cannot be cancelled, and must not be waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl ClusterStore for Store {
    fn call(&mut self, request: &Request, limit: Duration) -> Result<Reply, Failure> {
        let runtime = self.runtime.as_ref().expect("it is not being dropped");
        self.session.has_sent_commit = false;
        let outcome = runtime.block_on(async { timeout(limit, self.session.call(request)).await });
        let may_be_made =
            self.session.has_sent_commit && matches!(request, Request::Transaction { .. });
        match outcome.unwrap_or(Err(Failure::Unavailable(SILENT.into()))) {
            Err(failure) if may_be_made => Err(Failure::OutcomeUnknown(failure.to_string())),
            outcome => outcome,
        }
    }
}

impl Session {
    async fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        let begin = [BEGIN, EXPIRE].concat();
        let mut kept = self.idle.take();
        // The server may have closed it while it was idle, which is no reason to fail.
        if let Some(Connection { client, .. }) = &kept
            && client.batch_execute(&begin).await.is_err()
        {
            kept = None;
        }
        let connection = match kept {
            Some(connection) => connection,
            None => {
                let connection = self.reconnect().await?;
                connection
                    .client
                    .batch_execute(&begin)
                    .await
                    .map_err(failure)?;
                connection
            }
        };
        let reply = requests::carry_out(&connection.client, request)
            .await
            .map_err(failure)?;
        self.has_sent_commit = true;
        connection
            .client
            .batch_execute("COMMIT")
            .await
            .map_err(failure)?;
        self.idle = Some(connection);
        Ok(reply)
    }

    async fn reconnect(&mut self) -> Result<Connection, Failure> {
        let silent = || Failure::Unavailable(SILENT.into());
        if self.connecting.is_empty() {
            let attempt = timeout(CONNECT_LIMIT, connect(self.options.clone()));
            self.connecting
                .spawn(async move { attempt.await.map_err(|_| silent())? });
        }
        let ended = self.connecting.join_next().await;
        ended.and_then(Result::ok).ok_or_else(silent)?
    }
}

async fn connect(Options { config, tls, .. }: Options) -> Result<Connection, Failure> {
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
    client.batch_execute(BEGIN).await.map_err(failure)?;
    let version = requests::prepare(&client).await.map_err(failure)?;
    client.batch_execute("COMMIT").await.map_err(failure)?;
    if version != FORMAT_VERSION {
        return Err(Failure::Refused(format!(
            "PostgreSQL: its tables have format version {version}, and this build reads {FORMAT_VERSION}; upgrade this replica"
        )));
    }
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
