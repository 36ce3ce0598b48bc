//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use shardbridge_core::ports::settings::TlsFiles;
use tokio_rustls::TlsAcceptor;

use crate::net::certificate::{self, Origin, Pem, provider};

pub(super) fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, String> {
    let pem = |name: &str, path: &Path| Pem {
        name: name.into(),
        origin: Origin::File(path.into()),
    };
    let identity = certificate::identity(
        pem("http.tls_cert_file", &files.cert_file),
        pem("http.tls_key_file", &files.key_file),
    );
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_no_client_auth()
        .with_cert_resolver(identity.map_err(|fault| fault.cause)?);
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
