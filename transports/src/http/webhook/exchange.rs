//! One request to its end: with its token, through its redirects, and to an outcome.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION};
use http::response::Parts;
use http::{HeaderValue, Request, StatusCode};
use shardbridge_core::ports::Outcome;

use super::auth::{self, Auth};
use super::options::Options;
use super::redirect::{self, Redirect};
use super::request::Post;
use super::{answer, quote};
use crate::edge::{Down, unix_ms};
use crate::http::client::{Client, Failure, read_start, retry_after};

const REDIRECTS_MAX: usize = 5;
const BODY_PATIENCE: Duration = Duration::from_millis(250);

/// How a request ended.
pub(super) struct Answer {
    pub outcome: Outcome,
    /// How long the server asks all requests to wait.
    pub retry_after: Option<Duration>,
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            retry_after: None,
        }
    }
}

/// The connections of one webhook.
pub(super) struct Exchange<'a> {
    options: &'a Options,
    client: Client,
    /// For other origins, which must not be shown the client's certificate.
    anonymous: OnceLock<Client>,
}

/// The last response to a request.
struct Ending {
    head: Parts,
    body: Vec<u8>,
    redirect: Option<Redirect>,
    is_at_home: bool,
}

impl<'a> Exchange<'a> {
    /// Fails unless the server takes a connection, and a token can be had.
    pub async fn open(options: &'a Options) -> Result<Self, Down> {
        let exchange = Self {
            options,
            client: Client::new(options.tls.clone()),
            anonymous: OnceLock::new(),
        };
        (exchange.client.reach(&options.uri).await)
            .map_err(|failure| exchange.unreachable(&failure))?;
        exchange.token(None).await?;
        Ok(exchange)
    }

    pub async fn deliver(&self, post: &Post) -> Result<Answer, Down> {
        let host = &self.options.host;
        let mut token = self.token(None).await?;
        let mut result = self.follow(post, token.as_deref()).await;
        // A token can be revoked before its time.
        if token.is_some()
            && matches!(&result, Ok(ending) if ending.is_at_home && ending.head.status == StatusCode::UNAUTHORIZED)
        {
            token = self.token(token.as_deref()).await?;
            result = self.follow(post, token.as_deref()).await;
        }
        let Ending {
            head,
            body,
            redirect,
            is_at_home,
        } = match result {
            Ok(ending) => ending,
            Err((Failure::Unanswered(cause), _)) => {
                let cause = format!(
                    "{host} hangs up on the request, which may be too large for it: {cause}"
                );
                return Ok(Outcome::Refused(cause).into());
            }
            Err((failure, true)) => return Err(self.unreachable(&failure)),
            Err((failure, false)) => {
                return Ok(answer::wrong_url(
                    format!("{host} redirects to another server: {failure}"),
                    post.has_address,
                )
                .into());
            }
        };
        let refused = |cause| {
            answer::wrong_url(
                format!("{host} answered {}, but {cause}", head.status),
                post.has_address,
            )
        };
        let wait = retry_after(&head.headers, SystemTime::now());
        let outcome = match redirect {
            Some(Redirect::Done) => Outcome::Accepted,
            Some(Redirect::Refuse(cause)) => refused(cause),
            Some(Redirect::Repeat { .. }) => {
                refused("its redirects do not end; set `url` to the final address")
            }
            None if head.status.is_success() => Outcome::Accepted,
            None => {
                let server = match is_at_home {
                    true => host.clone(),
                    false => {
                        format!("the server that {host} redirects to, which gets no credentials,")
                    }
                };
                let words = quote::of(&body, self.options, token.as_deref());
                answer::judge(&server, head.status, &words, wait, post.has_address)
            }
        };
        let is_throttled = matches!(
            outcome,
            Outcome::Unavailable { .. } | Outcome::AddressUnavailable(_)
        );
        Ok(Answer {
            outcome,
            retry_after: wait.filter(|_| is_throttled),
        })
    }

    /// A failure comes with whether it was at the webhook's own origin.
    async fn follow(&self, post: &Post, token: Option<&str>) -> Result<Ending, (Failure, bool)> {
        let (mut uri, mut is_at_home, mut redirects) = (post.uri.clone(), true, 0);
        loop {
            let request = || {
                let mut request = self.request(post, token, is_at_home);
                *request.uri_mut() = uri.clone();
                request
            };
            let client = match is_at_home {
                true => &self.client,
                false => self
                    .anonymous
                    .get_or_init(|| Client::anonymous(self.options.tls.clone())),
            };
            let response = match client.send(request()).await {
                // A server may close an idle connection just as it is used again.
                Err(Failure::Unanswered(_)) => client.send(request()).await,
                other => other,
            };
            let (head, body) = response
                .map_err(|failure| (failure, is_at_home))?
                .into_parts();
            let kept_bytes = if head.status.is_success() {
                0
            } else {
                quote::READ_BYTES
            };
            let body = read_start(body, kept_bytes, BODY_PATIENCE).await;
            match redirect::read(head.status, &uri, head.headers.get(LOCATION)) {
                Some(Redirect::Repeat {
                    uri: next,
                    is_same_origin,
                }) if redirects < REDIRECTS_MAX => {
                    (uri, is_at_home, redirects) =
                        (next, is_at_home && is_same_origin, redirects + 1);
                }
                redirect => {
                    return Ok(Ending {
                        head,
                        body,
                        redirect,
                        is_at_home,
                    });
                }
            }
        }
    }

    fn request(&self, post: &Post, token: Option<&str>, is_at_home: bool) -> Request<Bytes> {
        let mut request = Request::new(post.body.clone());
        *request.method_mut() = self.options.method.clone();
        let headers = request.headers_mut();
        headers.clone_from(&post.headers);
        if !is_at_home {
            // Any header of the config may be a credential.
            let configured = self
                .options
                .headers
                .keys()
                .chain(self.options.templates.iter().map(|(name, _)| name));
            configured
                .filter(|name| !name.as_str().starts_with("content-"))
                .for_each(|name| _ = headers.remove(name));
        } else if let Some(Auth::StandardWebhooks(signer)) = &self.options.auth {
            auth::sign(signer, post.id(), unix_ms() / 1000, &post.body, headers);
        } else if let Some(bearer) =
            token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok())
        {
            // With too many headers it goes without, and is refused.
            let _ = headers.try_insert(AUTHORIZATION, bearer);
        }
        request
    }

    async fn token(&self, refused: Option<&str>) -> Result<Option<String>, Down> {
        match &self.options.auth {
            Some(Auth::OAuth2(tokens)) => Ok(Some(tokens.get(refused).await?.text)),
            _ => Ok(None),
        }
    }

    fn unreachable(&self, failure: &Failure) -> Down {
        let host = &self.options.host;
        format!("{host}: {failure}; check `url`, `tls` and the server").into()
    }
}
