//! Verifying a server as OpenSSL's clients do.
//!
//! webpki checks an ordinary certificate. It refuses three kinds that private authorities commonly make: X.509
//! version 1, one with its name in the subject alone, and one that is its own authority. Those get a
//! plain check here, which refuses whatever it does not understand, such as a name constraint.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::certificate::{Fault, Reading, Renewed, provider};

const INTERMEDIATES_MAX: usize = 8;

/// The certificates that are trusted.
pub struct Authorities {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    /// Those of the one reading or, without one, the system's.
    pub fn parse(readings: &[Reading]) -> Result<Self, Fault> {
        let certificates = match readings.first() {
            Some(own) => own.certificates()?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        match readings.first() {
            Some(own) if store.is_empty() => Err(own.fault("holds no valid X.509 certificate")),
            _ => Ok(Self {
                store,
                certificates,
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.store.is_empty()
    }
}

#[derive(Debug)]
pub struct Verifier {
    authorities: Renewed<Authorities>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(authorities: Renewed<Authorities>) -> Self {
        Self {
            authorities,
            algorithms: provider().signature_verification_algorithms,
        }
    }

    /// Follows the issuers of `server` to a trusted certificate.
    fn check_chain(
        &self,
        server: &X509Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let trusted = Vec::from_iter(trusted.iter().filter_map(|der| parse(der).ok()));
        let offered = intermediates.iter().take(INTERMEDIATES_MAX);
        let offered = Vec::from_iter(offered.filter_map(|der| parse(der).ok()));
        let mut subject = server;
        for authorities_below in 0..=INTERMEDIATES_MAX as u32 {
            check_use(subject, now)?;
            if trusted.contains(subject) {
                return Ok(());
            }
            let has_issued = |issuer: &&X509Certificate<'_>| {
                let (signed, signature) =
                    (subject.tbs_certificate.as_ref(), &subject.signature_value);
                issuer.subject().as_raw() == subject.issuer().as_raw()
                    && is_signed(issuer, self.algorithms.all, signed, &signature.data)
            };
            // A version 1 root cannot say that it is an authority, and is one by being trusted.
            let is_old_root = |root: &X509Certificate<'_>| {
                root.version().0 == 0 && root.subject().as_raw() == root.issuer().as_raw()
            };
            let roots = (trusted.iter())
                .filter(|root| is_old_root(root) || may_issue(root, authorities_below));
            let others = (offered.iter())
                .filter(|other| *other != subject && may_issue(other, authorities_below));
            // Of a root that was renewed with its key, the file may hold both.
            subject = (roots.chain(others).filter(has_issued))
                .min_by_key(|issuer| check_use(issuer, now).is_err())
                .ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (authorities, server) = (self.authorities.current(), parse(end_entity)?);
        let is_modern = !server.is_ca()
            && !alternative_names(&server).is_empty()
            && !authorities.certificates.contains(end_entity);
        if is_modern {
            let server = ParsedCertificate::try_from(end_entity)?;
            let (roots, algorithms) = (&authorities.store, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &server,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&server, name)?;
        } else {
            self.check_chain(&server, intermediates, &authorities.certificates, now)?;
            check_name(&server, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut schemes = self.algorithms.mapping.iter();
        let scheme = schemes.find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = scheme.map_or(&[][..], |(_, algorithms)| algorithms);
        match is_signed(
            &parse(certificate)?,
            algorithms,
            message,
            signed.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        let key = certificate.public_key().raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding),
    }
}

fn is_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    (algorithms.iter()).any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

fn may_issue(issuer: &X509Certificate<'_>, authorities_below: u32) -> bool {
    let is_authority = issuer.basic_constraints().is_ok_and(|constraints| {
        constraints.is_some_and(|constraints| {
            let depth_max = constraints.value.path_len_constraint;
            constraints.value.ca && depth_max.is_none_or(|most| authorities_below <= most)
        })
    });
    is_authority
        && (issuer.key_usage())
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Whether a certificate may be in a server's chain at this time.
fn check_use(certificate: &X509Certificate<'_>, time: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.validity();
    let [not_before, not_after] = [validity.not_before, validity.not_after].map(|bound| {
        let seconds = bound.timestamp().max(0) as u64;
        UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds))
    });
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before });
    } else if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after });
    }
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::ExtendedKeyUsage(usage) if !(usage.server_auth || usage.any) => {
                return Err(CertificateError::InvalidPurpose);
            }
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_) => {}
            ParsedExtension::NameConstraints(_) | ParsedExtension::ParseError { .. } => {
                return Err(CertificateError::UnhandledCriticalExtension);
            }
            _ if extension.critical => return Err(CertificateError::UnhandledCriticalExtension),
            _ => {}
        }
    }
    Ok(())
}

/// The hosts and IP addresses among the subject's alternative names.
fn alternative_names(certificate: &X509Certificate<'_>) -> Vec<String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    let names = extension
        .iter()
        .flat_map(|names| &names.value.general_names);
    let as_text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(host) => Some(host.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    };
    names.filter_map(as_text).collect()
}

/// The common name counts only where there is no alternative one.
fn check_name(server: &X509Certificate<'_>, name: &ServerName<'_>) -> Result<(), CertificateError> {
    let mut presented = alternative_names(server);
    if presented.is_empty() {
        let common_name = server.subject().iter_common_name().last();
        presented.extend(common_name.and_then(|name| name.as_str().ok().map(String::from)));
    }
    let host = name.to_str();
    let host = host.trim_end_matches('.');
    let domain = (host.split_once('.').map(|(_, domain)| domain))
        .filter(|domain| matches!(name, ServerName::DnsName(_)) && domain.contains('.'));
    let is_match = |own: &String| match own.strip_prefix("*.") {
        Some(own) => domain.is_some_and(|domain| own.eq_ignore_ascii_case(domain)),
        None => own.eq_ignore_ascii_case(host),
    };
    if presented.iter().any(is_match) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext {
        expected: name.to_owned(),
        presented: presented.iter().map(|own| format!("{own:?}")).collect(),
    })
}
