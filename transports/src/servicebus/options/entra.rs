//! The keys of a login by Microsoft Entra ID.

use shardbridge_core::syntax::Section;
use url::{Host, Url};

use super::given;
use crate::http::oauth::{Grant, Issuer};
use crate::net::tls;

const RESOURCE: &str = "https://servicebus.azure.net";
const PUBLIC_CLOUD: &str = "https://login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254";

/// Whether the section has any key of such a login.
pub fn is_requested(connection: &Section<'_>) -> bool {
    let keys = ["tenant_id", "client_id", "client_secret"];
    keys.iter().any(|key| given(connection, key).is_some()) || is_managed(connection)
}

pub fn is_managed(connection: &Section<'_>) -> bool {
    given(connection, "use_managed_identity").and_then(|setting| setting.flag()) == Some(true)
}

/// `None` after it has reported why.
pub fn read(connection: &Section<'_>, is_managed: bool) -> Option<Issuer> {
    let text = |key| given(connection, key).and_then(|setting| setting.text());
    let login = (text("tenant_id"), text("client_id"), text("client_secret"));
    let (url, grant) = match login {
        (_, _, Some(_)) if is_managed => {
            connection.error("a managed identity has no `client_secret`; remove one of the two");
            return None;
        }
        (_, client, None) if is_managed => {
            let mut url = authority(connection, METADATA_SERVICE)?;
            url.set_path("/metadata/identity/oauth2/token");
            (url.query_pairs_mut())
                .append_pair("api-version", "2018-02-01")
                .append_pair("resource", RESOURCE)
                .extend_pairs(client.map(|id| ("client_id", id)));
            (url, Grant::ManagedIdentity)
        }
        (Some(tenant), Some(id), Some(secret)) => {
            let mut url = authority(connection, PUBLIC_CLOUD)?;
            let path = [tenant, "oauth2", "v2.0", "token"];
            url.path_segments_mut().ok()?.clear().extend(path);
            let grant = Grant::ClientCredentials {
                id: id.into(),
                secret: secret.into(),
                scope: Some(format!("{RESOURCE}/.default")),
            };
            (url, grant)
        }
        _ => {
            connection.error("a login by Entra ID needs `tenant_id`, `client_id` and `client_secret`, or `use_managed_identity: true`");
            return None;
        }
    };
    Some(Issuer {
        tls: match url.scheme() {
            "https" => Some(tls::client_config(&connection.section("tls"))?),
            _ => None,
        },
        uri: (url.as_str().parse())
            .map_err(|_| connection.error("`tenant_id` or `client_id` is too long; correct it"))
            .ok()?,
        grant,
    })
}

fn authority(connection: &Section<'_>, default: &str) -> Option<Url> {
    let Some(setting) = given(connection, "authority_host") else {
        return Url::parse(default).ok();
    };
    let is_safe = |url: &Url| match (url.scheme(), url.host()) {
        _ if url.authority().contains('@') => false,
        ("https", _) => true,
        ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(Host::Ipv6(address))) => address.is_loopback(),
        ("http", Some(Host::Domain(name))) => name == "localhost",
        _ => false,
    };
    let url = Url::parse(setting.text()?).ok().filter(is_safe);
    if url.is_none() {
        setting.error(format!(
            "`authority_host` must be like `{PUBLIC_CLOUD}`; plain HTTP serves on loopback only"
        ));
    }
    url
}
