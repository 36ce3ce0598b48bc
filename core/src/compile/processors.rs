//! The `processors` section, and a route's references to it.

use crate::ports::Separator;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::Catalog;
use crate::ports::ReceiverPlan;
use crate::routing::Binding;
use crate::routing::extension::Extensions;
use crate::routing::processor::{Chain, Processor};
use crate::syntax::{Section, Setting};

/// An entry, compiled by whether all the headers that it sees are text, and by what parts levels. Routes share the results.
type Compiled = RefCell<HashMap<(bool, Separator), Option<Arc<Processor>>>>;

pub(super) struct Processors<'a> {
    catalog: Catalog<'a, Compiled>,
    extensions: &'a Extensions,
}

impl<'a> Processors<'a> {
    pub fn read(root: &Section<'a>, extensions: &'a Extensions) -> Self {
        let catalog = Catalog::read(root, "processor", Processor::KEYS, |_| Compiled::default());
        Self {
            catalog,
            extensions,
        }
    }

    /// The processors that `route` lists. `receiver` becomes what the resolver sees behind them.
    pub fn chain(
        &self,
        route: &Section<'_>,
        receiver: &mut ReceiverPlan,
        bindings: &[Arc<Binding>],
    ) -> Chain {
        let items = route.list("processors");
        let compile = |item: &Setting<'_>, receiver: &ReceiverPlan| {
            let position = self.catalog.resolve(item).found()?;
            self.catalog.mark_used(position);
            self.compile(position, receiver)
        };
        let listed = items.iter().filter_map(|item| {
            let processor = compile(item, receiver)?;
            receiver.text_headers &= !processor.may_write_headers();
            Some((item, processor))
        });
        Chain::new(listed.collect(), bindings)
    }

    /// Reports the errors of the entries that no route has had compiled.
    pub fn check_unused(&self) {
        for (position, entry) in self.catalog.entries.iter().enumerate() {
            if !entry.is_used.get() {
                self.compile(position, &ReceiverPlan::default());
            }
        }
    }

    pub fn warn_of_unused(&self) {
        self.catalog.warn_of_unused("it sees no message");
    }

    fn compile(&self, position: usize, receiver: &ReceiverPlan) -> Option<Arc<Processor>> {
        let entry = &self.catalog.entries[position];
        let read = || Processor::read(entry.id, &entry.section, receiver, self.extensions);
        let mut compiled = entry.value.borrow_mut();
        let processor = compiled.entry((receiver.text_headers, receiver.level_separator));
        processor.or_insert_with(|| read().map(Arc::new)).clone()
    }
}
