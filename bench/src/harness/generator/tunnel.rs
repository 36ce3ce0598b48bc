//! TLS on a connection to a broker.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::harness::stub::Socket;

/// The flags that name certificates.
#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// The PEM file of the authorities to trust [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The PEM file of the client's certificate chain, for mutual TLS
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The PEM file of the client's private key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl TlsOptions {
    /// Whether any is given.
    pub fn are_given(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    /// Reads the files.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[expect(deprecated, reason = "ring is the provider that the router has")]
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
        let Some((chain, key)) = self.cert_file.as_ref().zip(self.key_file.as_ref()) else {
            return Ok(builder.with_no_client_auth().into());
        };
        let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?).with_context(|| {
            format!("{key:?} holds no private key in PEM, without a passphrase")
        })?;
        Ok(
            (builder.with_client_auth_cert(certificates(chain)?, secret))
                .context("--key-file does not fit --cert-file")?
                .into(),
        )
    }
}

fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read {file:?} as PEM text"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read_pem(file)?)
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    ensure!(!found.is_empty(), "{file:?} holds no certificate in PEM");
    Ok(found)
}

/// A session whose handshake is done. It reads and writes as a [`Socket`] does.
pub(super) struct Tunnel {
    session: ClientConnection,
    /// Whether the last read may have left some.
    has_plaintext: bool,
}

impl Tunnel {
    pub fn new(session: ClientConnection) -> Self {
        Self {
            session,
            has_plaintext: true,
        }
    }

    pub fn has_plaintext(&self) -> bool {
        self.has_plaintext
    }

    pub fn wants_write(&self) -> bool {
        self.session.wants_write()
    }

    pub fn read(&mut self, socket: &mut Socket, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(count @ 1..) => filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => match self
                    .session
                    .read_tls(&mut Raw(socket))
                {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    read => read
                        .and_then(|_| self.session.process_new_packets().map_err(io::Error::other))
                        .map(drop)?,
                },
                // What came before the end may say why.
                _ if filled > 0 => return Ok(filled),
                ended => return ended.and(Err(ErrorKind::UnexpectedEof.into())),
            }
        }
        self.has_plaintext = filled == buffer.len();
        Ok(filled)
    }

    pub fn write(&mut self, socket: &mut Socket, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.session.writer().write(bytes)?;
        while self.session.wants_write() && socket.is_writable() {
            self.session.write_tls(&mut Raw(socket))?;
        }
        Ok(taken)
    }
}

struct Raw<'a>(&'a mut Socket);

impl Read for Raw<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !self.0.has_ended() => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }
}

impl Write for Raw<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
