//! Claims-based security: a token for each entity in use, put on `$cbs` and renewed halfway.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fe2o3_amqp::types::messaging::AmqpValue;
use fe2o3_amqp_cbs::put_token::PutTokenRequest;
use fe2o3_amqp_management::Request;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::node::{Node, UNAUTHORIZED};
use super::options::{Identity, Namespace};
use super::token::Credential;
use crate::amqp10::connection::Connection;
use crate::amqp10::failure::{Condition, Failure};
use crate::edge::{lock, unix_ms};

const RENEWAL_WAIT_MIN: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(4);

/// The tokens of one connection.
pub struct Claims {
    namespace: Arc<Namespace>,
    node: tokio::sync::Mutex<Node>,
    /// When each path needs its next token. The namespace's own path is empty.
    renewals: Mutex<HashMap<String, Instant>>,
    added: Notify,
}

impl Claims {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self {
            namespace,
            node: Node::new("$cbs".into()).into(),
            renewals: Mutex::default(),
            added: Notify::new(),
        }
    }

    /// Puts a new token for `path`, and renews it from now on.
    pub async fn put(&self, connection: &Connection, path: &str) -> Result<(), Failure> {
        if let Some(due) = self.request(connection, path).await? {
            lock(&self.renewals).insert(path.into(), due);
            self.added.notify_one();
        }
        Ok(())
    }

    pub fn forget(&self, path: &str) {
        lock(&self.renewals).remove(path);
    }

    pub async fn keep_fresh(&self, connection: &Connection) -> Failure {
        let retry_wait = RETRY_MAX.min(self.namespace.token_lifetime / 8);
        loop {
            // What is added later is due no sooner.
            let first = (lock(&self.renewals).iter())
                .map(|(path, due)| (*due, path.clone()))
                .min();
            let Some((due, path)) = first else {
                self.added.notified().await;
                continue;
            };
            if due > Instant::now() {
                sleep_until(due).await;
                continue;
            }
            let next = match self.request(connection, &path).await {
                Ok(Some(next)) => next,
                // The old token still serves. If it runs out, the link's next attachment reports why.
                Ok(None) | Err(Failure::Link(_)) => Instant::now() + retry_wait,
                Err(failure) => return failure,
            };
            if let Some(due) = lock(&self.renewals).get_mut(&path) {
                *due = next;
            }
        }
    }

    /// Returns when the next token is due. A refused login is the connection's failure, so that no
    /// message is blamed for it.
    async fn request(
        &self,
        connection: &Connection,
        path: &str,
    ) -> Result<Option<Instant>, Failure> {
        let mut node = self.node.lock().await;
        let audience = format!("sb://{}/{path}", self.namespace.string.authority);
        let claim = self.claim(&audience).await.map_err(Failure::Lost)?;
        let expires_ms = i64::try_from(claim.expires_unix_ms).unwrap_or(i64::MAX);
        let request = PutTokenRequest::new(
            &audience,
            &claim.token,
            Some(expires_ms.into()),
            claim.kind,
            None,
        );
        let request = request
            .into_message()
            .map_body(|token| AmqpValue(token.into()));
        let refusal = match node.ask(connection, request).await? {
            Ok(_) => return Ok(claim.renew_at),
            Err(refusal) => without_token(refusal),
        };
        if ![UNAUTHORIZED, "com.microsoft:auth-failed"].contains(&refusal.name.as_str()) {
            return Err(Failure::Link(Some(refusal)));
        }
        let parts = match &self.namespace.identity {
            Identity::SharedAccess(Credential::Key { .. }) => {
                "`SharedAccessKeyName` and `SharedAccessKey`"
            }
            Identity::SharedAccess(Credential::Signature(_)) => "`SharedAccessSignature`",
            Identity::Entra(tokens) => {
                // So that the next connection brings another. It reports a failure to get one.
                let _ = tokens.get(Some(&claim.token)).await;
                return Err(Failure::Lost(format!(
                    "it refused the token: {refusal}; check that the identity is of the namespace's tenant"
                )));
            }
        };
        let scope = match path {
            "" => "the whole namespace, which a sender that names no entity needs".into(),
            _ => format!("{path:?}"),
        };
        Err(Failure::Lost(format!(
            "it refused the token: {refusal}; check {parts} in the connection string, this host's clock, and that the policy covers {scope}"
        )))
    }

    async fn claim(&self, audience: &str) -> Result<Claim, String> {
        let lifetime = self.namespace.token_lifetime;
        match &self.namespace.identity {
            Identity::SharedAccess(credential) => {
                let token = credential.token(audience, unix_ms(), lifetime);
                let expires_unix_ms = token.expires_unix_s.saturating_mul(1000);
                if expires_unix_ms <= unix_ms() {
                    return Err("the connection string's `SharedAccessSignature` has expired; get a new one".into());
                }
                Ok(Claim {
                    token: token.text,
                    kind: "servicebus.windows.net:sastoken",
                    expires_unix_ms,
                    renew_at: matches!(credential, Credential::Key { .. })
                        .then(|| Instant::now() + lifetime / 2),
                })
            }
            Identity::Entra(tokens) => {
                let (token, now) = (tokens.get(None).await?, Instant::now());
                Ok(Claim {
                    token: token.text,
                    kind: "jwt",
                    expires_unix_ms: unix_ms() + (token.expires_at - now).as_millis() as u64,
                    renew_at: Some(token.renew_at.max(now + RENEWAL_WAIT_MIN)),
                })
            }
        }
    }
}

struct Claim {
    token: String,
    kind: &'static str,
    expires_unix_ms: u64,
    renew_at: Option<Instant>,
}

/// A service may quote the token that it refuses, and a token is as good as the key while it lasts.
pub fn without_token(mut refusal: Condition) -> Condition {
    // Every JSON web token starts with the second.
    let starts = ["sig=", "eyJ"].map(|mark| refusal.description.find(mark));
    if let Some(start) = starts.into_iter().flatten().min() {
        refusal.description.replace_range(start.., "...");
    }
    refusal
}
