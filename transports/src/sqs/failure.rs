//! The errors of SQS, by whom they blame.

use std::error::Error;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;
use shardbridge_core::message::ReasonCode;

const QUOTED_BYTES_MAX: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The network or the login: no message would get through.
    Service,
    /// SQS has no capacity for now.
    Throttling,
    /// The queue is missing, or its key cannot be used.
    Queue,
    /// We lack a permission on the queue.
    Permission,
    /// Perhaps a message, perhaps our settings or SQS itself.
    Unclear,
    /// A message can never be sent.
    Message(ReasonCode),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub blame: Blame,
    /// Fit for logs and dead letters.
    pub cause: String,
}

impl Failure {
    pub fn new(blame: Blame, cause: impl Into<String>) -> Self {
        Self {
            blame,
            cause: cause.into(),
        }
    }

    pub fn of_entry(entry: &BatchResultErrorEntry) -> Self {
        Self::of_code(entry.code(), entry.message().unwrap_or_default())
    }

    /// The cause, with the queue that it concerns.
    pub fn about(&self, queue_name: &str) -> String {
        format!("queue {queue_name:?}: {}", self.cause)
    }

    /// Codes come in the spelling of the JSON protocol or of the older query protocol.
    fn of_code(code: &str, message: &str) -> Self {
        let code = quoted(code.trim_start_matches("AWS.SimpleQueueService."));
        let blame = match code.trim_end_matches("Exception") {
            "QueueDoesNotExist" | "NonExistentQueue" => {
                return Self::new(
                    Blame::Queue,
                    "it does not exist; create it, or check its name, region and account",
                );
            }
            // The text of these can quote the signed request, with its session token.
            "InvalidClientTokenId"
            | "UnrecognizedClient"
            | "SignatureDoesNotMatch"
            | "InvalidSignature"
            | "IncompleteSignature"
            | "ExpiredToken"
            | "InvalidSecurity"
            | "MissingAuthenticationToken" => {
                return Self::new(
                    Blame::Service,
                    format!(
                        "the login was refused with {code}; check the credentials and the clock"
                    ),
                );
            }
            "AccessDenied" => Blame::Permission,
            throttling if throttling.contains("Throttl") => Blame::Throttling,
            "ServiceUnavailable" | "OverLimit" => Blame::Throttling,
            key if key.starts_with("Kms") || key.starts_with("KMS") => Blame::Queue,
            "BatchRequestTooLong" => Blame::Message(ReasonCode::TooLarge),
            "InvalidParameterValue" if message.contains("shorter than") => {
                Blame::Message(ReasonCode::TooLarge)
            }
            "InvalidMessageContents" | "MessageAttributesInvalid" => {
                Blame::Message(ReasonCode::Rejected)
            }
            _ => Blame::Unclear,
        };
        Self::new(blame, format!("SQS answered {code}: {}", quoted(message)))
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        if let Some(code) = error.code() {
            return Self::of_code(code, error.message().unwrap_or_default());
        }
        let (blame, cause) = match error
            .raw_response()
            .map(|response| response.status().as_u16())
        {
            Some(status @ (401 | 403)) => (
                Blame::Service,
                format!("the login was refused with HTTP {status}; check the credentials"),
            ),
            Some(413) => (
                Blame::Message(ReasonCode::TooLarge),
                "the request is too large for the endpoint".into(),
            ),
            Some(status @ (429 | 503)) => (
                Blame::Throttling,
                format!("the endpoint answered HTTP {status}"),
            ),
            Some(status @ 400..) => (
                Blame::Unclear,
                format!("the endpoint answered HTTP {status}"),
            ),
            Some(status) => (
                Blame::Service,
                format!("the answer, HTTP {status}, is cut short or not from SQS"),
            ),
            None => {
                let chain = std::iter::successors(error.source(), |&cause| cause.source());
                let causes: Vec<_> = chain.map(ToString::to_string).collect();
                (
                    Blame::Service,
                    format!("cannot call SQS: {}", quoted(&causes.join(": "))),
                )
            }
        };
        Self::new(blame, cause)
    }
}

fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES_MAX)]
}
