//! A URL as users type it for `init`.

use percent_encoding::percent_decode_str;
use url::Url;

pub(super) struct Location {
    /// All of it but the login, for a webhook.
    pub text: String,
    pub scheme: String,
    pub host: String,
    port: Option<u16>,
    pub login: Option<(String, String)>,
    /// Decoded, and without its first `/`.
    pub path: String,
    query: Vec<(String, String)>,
}

impl Location {
    /// The error does not show the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = match text.trim() {
            "-" | "stdio" | "stdin" | "stdout" => "stdio:",
            text if text.contains("://") || text == "stdio:" => text,
            _ => return Err("a URL starts with its scheme, as in mqtt://".into()),
        };
        let (authority, rest) = text
            .split_once("://")
            .and_then(|(_, rest)| rest.split_at_checked(rest.find(['/', '?'])?))
            .unwrap_or_default();
        if authority.contains(':') && !authority.contains('@') && rest.contains('@') {
            return Err("a password seems to hold / or ?; write those as %2F and %3F, or an @ after the host as %40".into());
        }
        // It is MQTT's wildcard here, and starts no fragment.
        let url = Url::parse(&text.replace('#', "%23"))
            .map_err(|error| format!("this is no URL ({error})"))?;
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let host = url.host_str().unwrap_or_default().to_owned();
        if host.is_empty() && url.scheme() != "stdio" {
            return Err("the URL has no host".into());
        }
        let has_login = !url.username().is_empty() || url.password().is_some();
        let mut public = url.clone();
        // Only a URL without a host, which has no login, refuses this.
        _ = public.set_username("").and(public.set_password(None));
        Ok(Self {
            text: public.into(),
            scheme: url.scheme().into(),
            host,
            port: url.port(),
            login: has_login.then(|| {
                (
                    decoded(url.username()),
                    decoded(url.password().unwrap_or_default()),
                )
            }),
            path: decoded(url.path().strip_prefix('/').unwrap_or_default()),
            query: url.query_pairs().into_owned().collect(),
        })
    }

    /// All but the login, which may change.
    pub fn identity(&self) -> String {
        format!(
            "{}://{}/{}{:?}",
            self.scheme,
            self.authority(0),
            self.path,
            self.query
        )
    }

    pub fn authority(&self, usual_port: u16) -> String {
        format!("{}:{}", self.host, self.port.unwrap_or(usual_port))
    }

    /// The path, which must not be empty. `noun` is what it names.
    pub fn named(&self, noun: &str) -> Result<&str, String> {
        match self.path.as_str() {
            "" => Err(format!("the URL needs a {noun} after the host")),
            path => Ok(path),
        }
    }

    /// The value of each of `names`, which are all that the query may have.
    pub fn parameters<const COUNT: usize>(
        &self,
        names: [&str; COUNT],
    ) -> Result<[Option<&str>; COUNT], String> {
        if let Some((other, _)) = self
            .query
            .iter()
            .find(|(name, _)| !names.contains(&name.as_str()))
        {
            return Err(format!("{}:// takes no parameter {other:?}", self.scheme));
        }
        Ok(names.map(|name| {
            self.query
                .iter()
                .find(|(own, _)| own == name)
                .map(|(_, value)| value.as_str())
        }))
    }
}

/// `text` as a value of a config, in which nothing is expanded.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}
