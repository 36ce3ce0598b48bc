//! A destination: a sender and an address.

use std::sync::Arc;

use super::Address;
use super::rate_limit::RateLimit;
use super::template::Template;
use crate::message::json::Body;
use crate::message::{Envelope, Reason, ReasonCode, excerpt};
use crate::ports::{Sender, SenderPlan, Separator};
use crate::syntax::{Key, Section, Shape};

/// An entry of `bindings`.
pub struct Binding {
    /// Its id.
    pub id: String,
    /// The id of its sender.
    pub sender_id: String,
    /// That of its sender.
    pub rate_limit: Option<Arc<RateLimit>>,
    sender: Arc<dyn Sender>,
    address: Template,
}

impl Binding {
    /// The keys of a binding.
    pub const KEYS: &[Key] = &[
        Key::new(
            "id",
            Shape::Text,
            "The name by which routes refer to the binding.",
        ),
        Key::new("sender_id", Shape::Text, "The sender that delivers."),
        Key::new(
            "session_id",
            Shape::Text,
            "Optional, as the sender decides the session.",
        ),
        Key::new("options", Shape::Ignored, "the sender has the options"),
        Key::new(
            "address",
            Shape::Text,
            "Where messages go, with `{placeholders}`. The sender's default if empty.",
        ),
    ];

    /// Reads a binding's address. Problems are reported on `entry`, whose keys the caller checks.
    pub fn read(id: &str, entry: &Section<'_>, sender: &SenderPlan) -> Self {
        Self {
            id: id.into(),
            sender_id: sender.id.clone(),
            rate_limit: None,
            sender: sender.sender.clone(),
            address: read_address(entry, &*sender.sender).unwrap_or_else(Template::empty),
        }
    }

    /// A binding whose address is no template.
    pub(crate) fn fixed(id: String, sender: &SenderPlan, address: &str) -> Result<Self, String> {
        sender.sender.check_address(address.as_bytes())?;
        Ok(Self {
            id,
            sender_id: sender.id.clone(),
            rate_limit: None,
            sender: sender.sender.clone(),
            address: Template::fixed(address, sender.sender.address_style())?,
        })
    }

    /// The settings of its sender.
    pub fn sender(&self) -> &Arc<dyn Sender> {
        &self.sender
    }

    pub(crate) fn template(&self) -> &Template {
        &self.address
    }

    /// The address, if it is the same for every message.
    pub fn fixed_address(&self) -> Option<&str> {
        self.address.as_fixed()
    }

    /// Whether the address is the same for every message.
    pub fn has_fixed_address(&self) -> bool {
        self.address.as_fixed().is_some()
    }

    /// Writes the address of a message to the empty `out`.
    #[inline(always)]
    pub(super) fn render(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        level_separator: Separator,
        out: &mut Address,
    ) -> Result<(), Reason> {
        let fail = |cause| {
            Reason::new(
                ReasonCode::TemplateError,
                format!("binding {:?}: {cause}", self.id),
            )
        };
        self.address
            .render(envelope, body, level_separator, out)
            .map_err(fail)?;
        if self.has_fixed_address() {
            return Ok(());
        }
        self.sender.check_address(out).map_err(|cause| {
            fail(format!(
                "the address {} cannot be used: {cause}",
                excerpt(out)
            ))
        })
    }
}

fn read_address(entry: &Section<'_>, sender: &dyn Sender) -> Option<Template> {
    let checked = |template: Template| {
        template
            .as_fixed()
            .map_or(Ok(()), |address| sender.check_address(address.as_bytes()))?;
        Ok(template)
    };
    let style = sender.address_style();
    let Some(address) = entry
        .get("address")
        .filter(|address| address.text() != Some(""))
    else {
        return Template::fixed(sender.default_address(), style)
            .and_then(checked)
            .map_err(|cause| {
                entry.error(format!(
                    "there is no `address`, and the sender's default will not do: {cause}"
                ));
            })
            .ok();
    };
    let template = Template::parse(address.text_to_compile()?, style)
        .and_then(checked)
        .map_err(|cause| address.error(format!("address {}: {cause}", address.shown())))
        .ok()?;
    if template.has_placeholder("subject") || template.has_placeholder("+subject") {
        address.warn(
            "`{subject}` is the header of that name, not the message's subject; write \
             `{header.subject}` if that is meant",
        );
    }
    Some(template)
}

/// One destination of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// A position in [`Route::bindings`].
    pub binding: u32,
    /// The rendered address.
    pub address: Address,
}
