//! The `tls` section of any transport, read into a rustls client configuration.

use std::error::Error;
use std::sync::Arc;

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::{CertificateError, ClientConfig};
pub use shardbridge_core::syntax::TLS_KEYS as KEYS;
use shardbridge_core::syntax::{Section, Setting};

use super::certificate::{self, Origin, Pem, Renewed, provider};
use super::trust::{Authorities, Verifier};

/// Whether the section asks for TLS, so that a plain URL beside it is a mistake.
pub fn is_requested(tls: &Section<'_>) -> bool {
    match tls.get("enable") {
        Some(enable) => enable.flag().unwrap_or(false),
        None => tls
            .entries()
            .any(|setting| !setting.node.is_null() && setting.name != "insecure_skip_verify"),
    }
}

/// Loads what the section names. Returns `None` after it has reported why.
pub fn client_config(tls: &Section<'_>) -> Option<Arc<ClientConfig>> {
    client_config_or(tls, Default::default())
}

/// As [`client_config`], with the authorities, the chain and the key to take where the section has none.
pub fn client_config_or<'a>(
    tls: &Section<'a>,
    [authorities, chain, key]: [Option<Setting<'a>>; 3],
) -> Option<Arc<ClientConfig>> {
    if let Some(enable) = tls.get("enable")
        && enable.flag() == Some(false)
    {
        enable.error("`enable` is false, but the URL's scheme selects TLS; change one of them");
    }
    if let Some(skip) = tls.get("insecure_skip_verify")
        && skip.flag() == Some(true)
    {
        skip.error("the server is always verified; trust its authority with `ca_cert_file`");
    }
    let either = |text, file| tls.get(text).or_else(|| tls.get(file));
    let verifier = verifier(tls, either("ca_cert_pem", "ca_cert_file").or(authorities));
    let identity = match (
        either("cert_pem", "cert_file").or(chain),
        either("key_pem", "key_file").or(key),
    ) {
        (None, None) => None,
        (Some(chain), Some(key)) => {
            let (certificates, secret) = (pem(&chain), pem(&key));
            let identity = certificate::identity(certificates?, secret?);
            let report =
                |fault: certificate::Fault| [&chain, &key][fault.position].error(fault.cause);
            Some(identity.map_err(report).ok()?)
        }
        (Some(half), None) | (None, Some(half)) => {
            half.error("mutual TLS needs both `cert_file` and `key_file`; add the other");
            return None;
        }
    };
    Some(assemble(verifier?, identity.map(|identity| identity as _)))
}

/// What an empty `tls` section gives.
#[cfg(feature = "http")]
pub fn system_config() -> Option<Arc<ClientConfig>> {
    let authorities = Renewed::new(Vec::new(), Authorities::parse).ok()?;
    Some(assemble(Verifier::new(authorities), None))
}

fn assemble(
    verifier: Verifier,
    identity: Option<Arc<dyn ResolvesClientCert>>,
) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would go on under the certificates that it began with.
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// The cause of a failed handshake, in plain words where rustls has only a name for it.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut inner = error;
    while let Some(wrapped) = inner
        .downcast_ref::<std::io::Error>()
        .and_then(|io| io.get_ref())
    {
        inner = wrapped;
    }
    let Some(rustls::Error::InvalidCertificate(flaw)) = inner.downcast_ref() else {
        return error.to_string();
    };
    let meaning = match flaw {
        CertificateError::UnknownIssuer => "no trusted authority has issued it",
        CertificateError::BadSignature => "it was not signed by the trusted authority of that name",
        CertificateError::InvalidPurpose => "it is not meant for a server",
        CertificateError::UnhandledCriticalExtension => {
            "its chain has a constraint that cannot be checked; issue it with a subject alternative name"
        }
        _ => return error.to_string(),
    };
    format!("{error}: {meaning}")
}

fn verifier(tls: &Section<'_>, own: Option<Setting<'_>>) -> Option<Verifier> {
    let sources = match &own {
        Some(setting) => vec![pem(setting)?],
        None => Vec::new(),
    };
    let authorities = Renewed::new(sources, Authorities::parse)
        .map_err(|fault| own.map(|setting| setting.error(fault.cause)))
        .ok()?;
    if authorities.current().is_empty() {
        tls.warn("this system trusts no authority, so TLS will fail; set `tls.ca_cert_file`");
    }
    Some(Verifier::new(authorities))
}

fn pem(setting: &Setting<'_>) -> Option<Pem> {
    let text = setting.text()?;
    let origin = match setting.name.strip_suffix("_file") {
        Some(stem) if text.contains("-----BEGIN") => {
            setting.error(format!(
                "`{stem}_file` takes a path; put PEM text in `{stem}_pem`"
            ));
            return None;
        }
        Some(_) => Origin::File(setting.path()?),
        None => Origin::Text(text.into()),
    };
    let name = setting.name.into();
    Some(Pem { name, origin })
}
