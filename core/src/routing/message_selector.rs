//! A JMS selector outside a config.

use super::matching::selector::{Selector, Truth};
use crate::message::Envelope;

/// A compiled selector, for which text serves as the number or boolean that it spells.
pub struct MessageSelector(Selector);

impl MessageSelector {
    /// Compiles `text`. The error gives the column, the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = Selector::parse(text, true).map(Self);
        parsed.map_err(|error| format!("column {} of the selector: {error}", error.column(text)))
    }

    /// Whether it selects the message.
    pub fn matches(&self, envelope: &Envelope) -> bool {
        self.0.evaluate(envelope) == Truth::True
    }
}
