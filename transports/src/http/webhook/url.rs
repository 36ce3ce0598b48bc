//! The URLs in a webhook's options. They may hold secrets, so no message repeats one.

use http::Uri;
use percent_encoding::percent_decode_str;
use shardbridge_core::syntax::Setting;
use url::Url;

use crate::http::signature;

pub(super) struct Place {
    /// Without its login.
    pub uri: Uri,
    /// `host:port`, which is all that logs show.
    pub host: String,
    /// As a value of `Authorization`.
    pub login: Option<String>,
}

impl Place {
    pub fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }
}

/// `None` after it has reported why.
pub(super) fn read(setting: &Setting<'_>) -> Option<Place> {
    parse(setting.text()?)
        .map_err(|cause| setting.error(format!("`{}` {cause}", setting.name)))
        .ok()
}

fn parse(text: &str) -> Result<Place, String> {
    if text.contains(['{', '}']) {
        return Err(
            "takes no placeholders; put them in the binding's `address`, and set `append_address`"
                .into(),
        );
    }
    let mut url = Url::parse(text).map_err(|error| {
        format!("is not valid ({error}); write it like `https://example.com/hook`")
    })?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must start with `http://` or `https://`".into());
    }
    if url.fragment().is_some() {
        return Err("has a `#`, after which nothing would be sent; write it as `%23`".into());
    }
    let login = (!url.username().is_empty() || url.password().is_some()).then(|| {
        let [name, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).decode_utf8_lossy());
        signature::basic(&name, &password)
    });
    // These fail only for a URL without a host.
    let _ = (url.set_username(""), url.set_password(None));
    Ok(Place {
        uri: (url.as_str().parse()).map_err(|error| {
            format!("cannot be requested ({error}); percent-encode its special characters")
        })?,
        host: format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        ),
        login,
    })
}
