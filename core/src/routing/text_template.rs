//! A template for text that a transport sends beside the address, such as a request header.

use super::template::{Address, Template};
use crate::message::json::{Body, BodyBuffers};
use crate::message::{Envelope, Limits};
use crate::ports::{AddressStyle, Separator};

/// Text with the placeholders of an address.
pub struct TextTemplate(Template);

impl TextTemplate {
    /// Parses `text`. An error gives the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        Template::parse(text, AddressStyle::Plain).map(Self)
    }

    /// The text for one message, whose header names count in any letter case. An error names the placeholder.
    pub fn render(&self, envelope: &Envelope, limits: &Limits) -> Result<Address, String> {
        let (mut envelope, mut buffers, mut text) =
            (envelope.clone(), BodyBuffers::default(), Address::new());
        envelope.ignore_header_case();
        self.0.render(
            &envelope,
            &mut Body::new(&mut buffers, limits),
            Separator::Slash,
            &mut text,
        )?;
        Ok(text)
    }
}
