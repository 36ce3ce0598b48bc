//! Certificates and keys from PEM, read again for each handshake so that renewed files take effect.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, X509Certificate};

/// Where PEM text comes from.
pub struct Pem {
    /// The key in the config.
    pub name: String,
    pub origin: Origin,
}

pub enum Origin {
    File(PathBuf),
    Text(String),
}

/// What is wrong, and with which of the sources.
pub struct Fault {
    pub position: usize,
    pub cause: String,
}

/// The text of a [`Pem`], as it was at one time.
#[derive(PartialEq)]
pub struct Reading {
    position: usize,
    name: String,
    bytes: Vec<u8>,
}

impl Reading {
    pub fn fault(&self, complaint: impl fmt::Display) -> Fault {
        Fault {
            position: self.position,
            cause: format!("`{}` {complaint}", self.name),
        }
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Fault> {
        let chain = CertificateDer::pem_slice_iter(self.text()).collect::<Result<Vec<_>, _>>();
        (chain.ok().filter(|chain| !chain.is_empty())).ok_or_else(|| {
            self.fault("must hold PEM certificates, which start with `-----BEGIN CERTIFICATE-----`")
        })
    }

    fn text(&self) -> &[u8] {
        (self.bytes.strip_prefix("\u{feff}".as_bytes())).unwrap_or(&self.bytes)
    }
}

/// A value that follows its files.
pub struct Renewed<T> {
    sources: Vec<Pem>,
    parse: fn(&[Reading]) -> Result<T, Fault>,
    latest: Mutex<(Vec<Reading>, Arc<T>)>,
}

impl<T> Renewed<T> {
    pub fn new(
        sources: Vec<Pem>,
        parse: fn(&[Reading]) -> Result<T, Fault>,
    ) -> Result<Self, Fault> {
        let readings = read(&sources)?;
        let value = Arc::new(parse(&readings)?);
        Ok(Self {
            sources,
            parse,
            latest: Mutex::new((readings, value)),
        })
    }

    /// The last sound one, as files are replaced one after the other.
    pub fn current(&self) -> Arc<T> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let renewal = read(&self.sources).and_then(|readings| {
            if readings != latest.0 {
                latest.0 = readings;
                latest.1 = Arc::new((self.parse)(&latest.0)?);
            }
            Ok(())
        });
        if let Err(Fault { cause, .. }) = renewal {
            tracing::warn!("{cause}; what was there before stays in use");
        }
        latest.1.clone()
    }
}

impl<T> fmt::Debug for Renewed<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.sources.iter().map(|source| &source.name);
        formatter.debug_list().entries(names).finish()
    }
}

fn read(sources: &[Pem]) -> Result<Vec<Reading>, Fault> {
    let read = |(position, Pem { name, origin }): (usize, &Pem)| {
        let bytes = match origin {
            Origin::Text(text) => text.clone().into(),
            Origin::File(path) => read_regular_file(path).map_err(|error| Fault {
                position,
                cause: format!("cannot read `{name}` {path:?}: {error}"),
            })?,
        };
        Ok(Reading {
            position,
            name: name.clone(),
            bytes,
        })
    };
    sources.iter().enumerate().map(read).collect()
}

/// Refuses a device or a pipe, which might never end.
fn read_regular_file(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    match std::fs::metadata(path)?.is_file() {
        true => std::fs::read(path),
        false => Err(std::io::Error::other("it is not a regular file")),
    }
}

/// A chain of certificates and its key.
pub fn identity(chain: Pem, key: Pem) -> Result<Arc<Renewed<CertifiedKey>>, Fault> {
    Renewed::new(vec![chain, key], pair).map(Arc::new)
}

/// rustls's own check of a pair cannot read X.509 version 1.
fn pair(readings: &[Reading]) -> Result<CertifiedKey, Fault> {
    let (chain, key) = (&readings[0], &readings[1]);
    let certificates = chain.certificates()?;
    // The parser's own error may quote a line of the key.
    let secret = PrivateKeyDer::from_pem_slice(key.text())
        .map_err(|_| key.fault("must hold a PEM private key without a passphrase"))?;
    let signer = (provider().key_provider.load_private_key(secret))
        .map_err(|error| key.fault(format_args!("cannot be used: {error}")))?;
    let (_, own) = X509Certificate::from_der(&certificates[0])
        .map_err(|_| chain.fault("holds no valid X.509 certificate"))?;
    if (signer.public_key()).is_some_and(|public| *public != *own.public_key().raw) {
        let complaint = format!(
            "does not go with `{}`, which is for another key",
            chain.name
        );
        return Err(key.fault(complaint));
    }
    Ok(CertifiedKey::new(certificates, signer))
}

impl ResolvesClientCert for Renewed<CertifiedKey> {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ResolvesServerCert for Renewed<CertifiedKey> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

/// The cryptography of every TLS connection.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without cmake"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
