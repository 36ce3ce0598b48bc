//! OAuth2 access tokens: fetched when first needed, and again before they expire. Nothing here is `Debug`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::client::{Client, read_start};
use super::signature;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: usize = 64 << 10;
/// For a server that does not say.
const LIFETIME: Duration = Duration::from_secs(3600);
const LIFETIME_MAX: Duration = Duration::from_secs(86_400);
/// How long a failed fetch answers for those that waited behind it.
const FAILURE_KEPT_FOR: Duration = Duration::from_millis(200);

/// Where tokens come from.
#[derive(Clone)]
pub(crate) struct Issuer {
    pub uri: Uri,
    pub tls: Option<Arc<ClientConfig>>,
    pub grant: Grant,
}

/// What a token is given for.
#[derive(Clone)]
pub(crate) enum Grant {
    ClientCredentials {
        id: String,
        secret: String,
        scope: Option<String>,
    },
    /// Running on an Azure host, whose metadata service asks for no secret.
    #[cfg(feature = "servicebus")]
    ManagedIdentity,
}

#[derive(Clone)]
pub(crate) struct AccessToken {
    pub text: String,
    /// When half of its life has passed.
    pub renew_at: Instant,
    pub expires_at: Instant,
}

/// The current token of one issuer.
pub(crate) struct Tokens {
    issuer: Issuer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<AccessToken>,
    failure: Option<(Instant, String)>,
}

impl Tokens {
    pub fn new(issuer: Issuer) -> Self {
        Self {
            issuer,
            state: Mutex::default(),
        }
    }

    /// A token that is still valid, and is not the one that was `refused`. An error gives the cause and the fix.
    pub async fn get(&self, refused: Option<&str>) -> Result<AccessToken, String> {
        let state = &mut *self.state.lock().await;
        let now = Instant::now();
        state
            .token
            .take_if(|token| now >= token.expires_at || refused == Some(&token.text));
        match (&state.token, &state.failure) {
            (Some(token), _) if now < token.renew_at => return Ok(token.clone()),
            (None, Some((at, cause))) if now - *at < FAILURE_KEPT_FOR => return Err(cause.clone()),
            _ => {}
        }
        let fetched = timeout(TIMEOUT, self.issuer.fetch()).await;
        match (
            fetched.unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}"))),
            &mut state.token,
        ) {
            (Ok(token), kept) => Ok(kept.insert(token).clone()),
            // The old one still serves.
            (Err(_), Some(token)) => {
                token.renew_at = Instant::now() + (token.expires_at - now) / 8;
                Ok(token.clone())
            }
            (Err(cause), None) => {
                let cause = format!(
                    "cannot get a token from {}: {cause}",
                    self.issuer.uri.host().unwrap_or_default()
                );
                state.failure = Some((Instant::now(), cause.clone()));
                Err(cause)
            }
        }
    }
}

impl Issuer {
    async fn fetch(&self) -> Result<AccessToken, String> {
        let (client, asked_at) = (Client::new(self.tls.clone()), Instant::now());
        let ask = async |is_login_in_body| {
            let request = self
                .request(is_login_in_body)
                .map_err(|error| error.to_string())?;
            let (head, body) = client
                .send(request)
                .await
                .map_err(|failure| failure.to_string())?
                .into_parts();
            let body = read_start(body, ANSWER_BYTES_MAX, TIMEOUT).await;
            Ok::<_, String>((
                head.status,
                serde_json::from_slice::<Value>(&body).unwrap_or_default(),
            ))
        };
        // The standard demands that servers take Basic authentication, yet some read only the form.
        let (status, answer) = match ask(false).await? {
            (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                ask(true).await?
            }
            other => other,
        };
        let is_token =
            |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let Some(text) = answer["access_token"]
            .as_str()
            .filter(is_token)
            .filter(|_| status.is_success())
        else {
            // The description is left out, as it may echo the secret.
            let is_code = |code: &&str| {
                code.len() < 64
                    && code
                        .bytes()
                        .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            };
            let code = answer["error"]
                .as_str()
                .filter(is_code)
                .unwrap_or("no token");
            return Err(format!(
                "it answered {status} with {code}; check the client's id, secret and scope, and the server's address"
            ));
        };
        // Azure's metadata service writes the number as text.
        let seconds = answer["expires_in"]
            .as_u64()
            .or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds
            .filter(|seconds| *seconds > 0)
            .map_or(LIFETIME, Duration::from_secs)
            .min(LIFETIME_MAX);
        Ok(AccessToken {
            text: text.into(),
            renew_at: asked_at + lifetime / 2,
            expires_at: asked_at + lifetime,
        })
    }

    fn request(&self, is_login_in_body: bool) -> http::Result<Request<Bytes>> {
        let request = Request::builder()
            .uri(&self.uri)
            .header(ACCEPT, "application/json");
        match &self.grant {
            #[cfg(feature = "servicebus")]
            Grant::ManagedIdentity => request.header("metadata", "true").body(Bytes::new()),
            Grant::ClientCredentials { id, secret, scope } => {
                let mut request = request
                    .method("POST")
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
                let mut form = Serializer::new(String::new());
                form.append_pair("grant_type", "client_credentials");
                form.extend_pairs(scope.iter().map(|scope| ("scope", scope)));
                if is_login_in_body {
                    form.append_pair("client_id", id)
                        .append_pair("client_secret", secret);
                } else {
                    let [id, secret] =
                        [id, secret].map(|part| String::from_iter(byte_serialize(part.as_bytes())));
                    request = request.header(AUTHORIZATION, signature::basic(&id, &secret));
                }
                request.body(form.finish().into())
            }
        }
    }
}
