//! A blocking client of one loopback port.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::wire::{Stream, read_body};
use super::{Request, Response};
use crate::support::tls::provider;
use crate::wait::DEADLINE;
use crate::{Authority, wait_for};

/// Makes a new connection for each call.
#[derive(Clone)]
pub struct Client {
    port: u16,
    tls: Option<Arc<ClientConfig>>,
}

/// A connection, for keep-alive, late answers and hand-made bytes. Dropping it hangs up.
pub struct Connection(pub(super) BufReader<Box<dyn Stream>>);

impl Client {
    /// A client without TLS.
    pub fn new(port: u16) -> Self {
        Self { port, tls: None }
    }

    /// A client that expects a certificate for `127.0.0.1` from `authority`.
    pub fn with_tls(port: u16, authority: &Authority) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::from_pem_file(&authority.cert_file));
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self {
            port,
            tls: Some(config.into()),
        }
    }

    /// Connects, once something listens.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        wait_for("an HTTP server to listen", || self.try_connect().ok())
    }

    /// Sends a request once something listens, and waits for the response.
    #[track_caller]
    pub fn send(&self, request: &Request) -> Response {
        self.connect().send(request).expect("a response")
    }

    /// As [`send`](Self::send), where the connection may fail.
    pub fn try_send(&self, request: &Request) -> io::Result<Response> {
        self.try_connect()?.send(request)
    }

    pub(super) fn try_connect(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        Ok(Connection(BufReader::new(match &self.tls {
            None => Box::new(socket),
            Some(config) => {
                let session = ClientConnection::new(config.clone(), Ipv4Addr::LOCALHOST.into());
                Box::new(StreamOwned::new(session.map_err(io::Error::other)?, socket))
            }
        })))
    }
}

impl Connection {
    /// Sends a request and waits for the response.
    pub fn send(&mut self, request: &Request) -> io::Result<Response> {
        // A server may answer and hang up before it has read the whole body.
        let written = self.write(&request.to_bytes());
        self.response()
            .map_err(|error| written.err().unwrap_or(error))
    }

    /// Sends any bytes.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)?;
        self.0.get_mut().flush()
    }

    /// Waits for the next response, and reads none of its body.
    pub fn head(&mut self) -> io::Result<Response> {
        Response::read_head(&mut self.0)
    }

    /// Waits for the next response.
    pub fn response(&mut self) -> io::Result<Response> {
        let mut response = Response::read_head(&mut self.0)?;
        response.body = read_body(&mut self.0, &response.headers)?;
        Ok(response)
    }
}
