//! What the errors of Service Bus mean for a message.

use std::time::Duration;

use crate::amqp10::failure::{Class, Condition};

/// The waits are those of Microsoft's Python library.
pub fn classify(condition: &Condition) -> Class {
    let after = |seconds| Class::Passing(Some(Duration::from_secs(seconds)));
    match condition.name.as_str() {
        "com.microsoft:server-busy" | "com.microsoft:container-close" => after(4),
        "com.microsoft:timeout" | "amqp:internal-error" => after(2),
        // The next attachment brings a new token.
        "amqp:unauthorized-access" if is_about_expiry(condition) => Class::Passing(None),
        "com.microsoft:session-lock-lost" => Class::Passing(None),
        "com.microsoft:session-cannot-be-locked"
        | "com.microsoft:entity-disabled"
        | "com.microsoft:auth-failed" => Class::Address,
        _ => condition.class(),
    }
}

pub(super) fn is_about_expiry(condition: &Condition) -> bool {
    let words = condition.description.to_lowercase();
    words.contains("expiredtoken") || words.contains("token is expired")
}
