//! `decode`: takes the payload out of an encoding, whether or not the message declares it.

use super::effect::{Effect, Halt};
use crate::message::encoding::{DecodeError, Encoding};
use crate::message::{Envelope, Limits, Property};

pub(super) fn apply(
    encoding: Encoding,
    envelope: &mut Envelope,
    limits: &Limits,
) -> Result<Effect, Halt> {
    // That is how a retained value is deleted.
    if envelope.payload().is_empty() {
        return Ok(Effect::KeepsPayload);
    }
    let mut decoded = Vec::new();
    (encoding.decode(envelope.payload(), limits.max_message_bytes, &mut decoded)).map_err(
        |error| match error {
            DecodeError::TooLarge => Halt::TooLarge,
            DecodeError::Broken => Halt::Failed(format!(
                "the payload is not {}, or is damaged",
                encoding.name()
            )),
        },
    )?;
    decoded.shrink_to_fit();
    *envelope = envelope.with_payload(decoded);
    envelope.undeclare(encoding);
    envelope.remove_property(Property::PayloadIsText);
    Ok(Effect::ChangesPayload)
}
