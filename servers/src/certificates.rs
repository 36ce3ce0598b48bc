//! Throwaway certificates.

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::Scratch;

/// A certificate authority whose files, and those of what it issues, last until it is dropped.
pub struct Authority {
    /// Its own certificate, in PEM.
    pub cert_file: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    directory: Scratch,
}

/// A certificate and its private key, in PEM files.
pub struct Identity {
    /// The certificate.
    pub cert_file: PathBuf,
    /// The private key.
    pub key_file: PathBuf,
}

impl Authority {
    /// Creates a self-signed authority called `name`.
    pub fn create(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().expect("generate a key");
        let certificate = params.self_signed(&key).expect("sign a certificate");
        let directory = Scratch::create();
        Self {
            cert_file: directory.write("authority.pem", certificate.pem()),
            issuer: Issuer::new(params, key),
            directory,
        }
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Issues a certificate for a host name, an IP address or a client's name.
    pub fn issue(&self, name: &str) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().expect("generate a key");
        let certificate = params
            .signed_by(&key, &self.issuer)
            .expect("sign a certificate");
        Identity {
            cert_file: self
                .directory
                .write(&format!("{name}.pem"), certificate.pem()),
            key_file: self
                .directory
                .write(&format!("{name}.key"), key.serialize_pem()),
        }
    }
}
