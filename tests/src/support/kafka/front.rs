//! Stands before the mock's one broker, and has it advertise a [`Proxy`]. It can add TLS and SASL.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::Mock;
use super::sasl::Login;
use crate::support::tls::server_config;
use crate::{Identity, Proxy};

const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;
const AUTHENTICATION_FAILED: i16 = 58;

/// Clients reach the broker only through it.
pub struct Front {
    /// What clients connect to.
    pub proxy: Proxy,
    /// It serves until this is dropped.
    pub runtime: Runtime,
}

struct Script {
    broker_port: u16,
    advertised_port: u16,
    password: Option<String>,
    tls: Option<Arc<ServerConfig>>,
}

impl Front {
    /// With a `password`, any user must log in with that.
    pub fn start(mock: &Mock, password: Option<&str>, identity: Option<&Identity>) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_io()
            .build()
            .expect("a runtime");
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let proxy = Proxy::tcp(listener.local_addr().expect("an address").port());
        let script = Arc::new(Script {
            broker_port: (mock.bootstrap_servers().rsplit(':').next())
                .and_then(|it| it.parse().ok())
                .expect("a port"),
            advertised_port: proxy.port(),
            password: password.map(String::from),
            tls: identity.map(server_config),
        });
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).expect("a socket");
            while let Ok((client, _)) = listener.accept().await {
                let script = script.clone();
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    match script.tls.clone() {
                        Some(config) => {
                            script
                                .serve(TlsAcceptor::from(config).accept(client).await?)
                                .await
                        }
                        None => script.serve(client).await,
                    }
                });
            }
        });
        Self { proxy, runtime }
    }

    /// As an entry of `brokers`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.proxy.port())
    }
}

impl Script {
    async fn serve(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, self.broker_port)).await?;
        broker.set_nodelay(true)?;
        if let Some(password) = &self.password {
            log_in(&mut client, &mut broker, password).await?;
        }
        let ((mut requests, mut to_client), (mut answers, mut to_broker)) =
            (tokio::io::split(client), broker.split());
        let address = |port: u16| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat();
        let (own, advertised) = (address(self.broker_port), address(self.advertised_port));
        let rewriting = async {
            loop {
                let mut answer = read(&mut answers).await?;
                while let Some(start) = memchr::memmem::find(&answer, &own) {
                    answer[start..start + own.len()].copy_from_slice(&advertised);
                }
                write(&mut to_client, &answer).await?;
            }
        };
        tokio::select! {
            result = tokio::io::copy(&mut requests, &mut to_broker) => result.map(drop),
            result = rewriting => result,
        }
    }
}

async fn log_in(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    broker: &mut TcpStream,
    password: &str,
) -> io::Result<()> {
    let mut login = Login::new(password);
    while !login.is_done() {
        let request = read(client).await?;
        let number = |start: usize| i16::from_be_bytes([request[start], request[start + 1]]);
        let (mut answer, body) = (
            request[4..8].to_vec(),
            &request[10 + number(8).max(0) as usize..],
        );
        match number(0) {
            API_VERSIONS => {
                write(broker, &request).await?;
                answer = read(broker).await?;
                // The mock agrees only to versions whose list has a plain count, which ends at this byte.
                if answer[4..6] == [0, 0] {
                    answer[9] += 2;
                    let versions = [SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0];
                    answer.splice(10..10, versions.into_iter().flat_map(i16::to_be_bytes));
                }
            }
            SASL_HANDSHAKE => {
                login.mechanism = String::from_utf8_lossy(&body[2..]).into();
                answer.extend([0; 6]);
            }
            SASL_AUTHENTICATE => {
                let reply = login.step(&String::from_utf8_lossy(&body[4..]));
                let (code, words) = reply.as_ref().map_or(
                    (AUTHENTICATION_FAILED, "Invalid username or password"),
                    |_| (0, ""),
                );
                let reply = reply.unwrap_or_default();
                answer.extend(
                    [code, words.len() as i16]
                        .into_iter()
                        .flat_map(i16::to_be_bytes),
                );
                answer.extend(
                    [
                        words.as_bytes(),
                        &(reply.len() as u32).to_be_bytes(),
                        reply.as_bytes(),
                    ]
                    .concat(),
                );
            }
            other => {
                return Err(io::Error::other(format!(
                    "request {other} before the login"
                )));
            }
        }
        write(client, &answer).await?;
    }
    Ok(())
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await?.min(1 << 27) as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write(to: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
        .await?;
    to.flush().await
}
