//! The `bindings` section: its references here, and its addresses in [`Binding::read`].

use std::sync::Arc;

use super::catalog::{Catalog, Referent};
use super::endpoints::Declared;
use super::links::Links;
use crate::ports::{Sender, SenderPlan};
use crate::routing::{Binding, RateLimit};
use crate::syntax::{Report, Section, Setting};

pub(super) struct Bindings<'a, 'b> {
    /// Each with the position of its sender.
    catalog: Catalog<'a, Option<usize>>,
    declared: &'b Declared<'a>,
}

impl<'a, 'b> Bindings<'a, 'b> {
    pub fn read(root: &Section<'a>, declared: &'b Declared<'a>) -> Self {
        let catalog = Catalog::read(root, "binding", Binding::KEYS, |entry| {
            let sender = declared.senders.require(entry, "sender_id");
            if let Some(reference) = entry.get("session_id") {
                check_session(&reference, sender, declared);
            }
            sender
        });
        Self { catalog, declared }
    }

    /// Follows a route's reference, and marks all that it leads to as used.
    pub fn resolve(&self, reference: &Setting<'_>) -> Referent {
        let target = self.catalog.resolve(reference);
        if let Referent::Found(position) = target
            && let Some(sender) = *self.catalog.mark_used(position)
        {
            self.declared.mark_used(&self.declared.senders, sender);
        }
        target
    }

    /// Every binding, in the order of the file.
    pub fn compile(&self, links: &Links) -> Vec<Arc<Binding>> {
        let unknown = unknown_sender();
        let senders = &self.declared.senders.entries;
        let read_limit =
            |sender: &Section<'_>| RateLimit::read(&sender.get("rate_limit")?).map(Arc::new);
        let limits = Vec::from_iter(senders.iter().map(|sender| read_limit(&sender.section)));
        let entries = self.catalog.entries.iter();
        entries
            .map(|entry| {
                let sender = entry
                    .value
                    .and_then(|sender| links.senders_by_id.get(senders[sender].id));
                let mut binding =
                    Binding::read(entry.id, &entry.section, sender.unwrap_or(&unknown));
                binding.rate_limit = entry.value.and_then(|sender| limits[sender].clone());
                Arc::new(binding)
            })
            .collect()
    }

    pub fn warn_of_unused(&self) {
        self.catalog.warn_of_unused("nothing is sent to it");
    }
}

/// Stands in for a binding that does not exist, so that the rules which name it draw no more errors.
pub(super) fn stand_in(id: &str) -> Arc<Binding> {
    let unheard = Report::new("");
    Arc::new(Binding::read(
        id,
        &Section::empty(&unheard),
        &unknown_sender(),
    ))
}

fn check_session(reference: &Setting<'_>, sender: Option<usize>, declared: &Declared<'_>) {
    let session = declared.sessions.resolve(reference).found();
    let home = sender.and_then(|sender| declared.senders.entries[sender].value);
    if session.is_some() && home.is_some_and(|home| home.session != session) {
        reference.notice("`session_id` is ignored: the sender decides the session");
    }
}

/// Stands in for a sender that has an error. It takes any address, and needs none.
fn unknown_sender() -> SenderPlan {
    struct Unknown;

    impl Sender for Unknown {
        fn default_address(&self) -> &str {
            "unknown"
        }
    }

    SenderPlan {
        id: String::new(),
        sender: Arc::new(Unknown),
    }
}
