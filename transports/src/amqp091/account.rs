//! An account in the ledger, for a script that can wait for it.

use std::collections::BTreeSet;

use shardbridge_core::ports::ledger::{Account, Ledger, LedgerKey, Standing};

use super::client::next_step;
use super::feed::Feed;

pub struct OpenAccount {
    account: Box<dyn Account>,
    is_recorded: bool,
}

impl OpenAccount {
    pub fn new(ledger: &dyn Ledger, key: &LedgerKey, is_exclusive: bool, feed: &Feed) -> Self {
        Self {
            account: ledger.open(key, is_exclusive, feed.waker.clone()),
            is_recorded: true,
        }
    }

    pub fn into_inner(self) -> Box<dyn Account> {
        self.account
    }

    /// Gives the leftovers, once `entries` are recorded. `what` names them while that fails.
    pub async fn record(
        &mut self,
        entries: BTreeSet<String>,
        what: &str,
        feed: &Feed,
    ) -> BTreeSet<String> {
        self.account.want(entries);
        loop {
            match self.account.poll() {
                Some(Standing::Recorded { leftovers }) => return leftovers,
                Some(Standing::Failing(cause)) => feed
                    .standing
                    .set(Some(Err(format!("{what} cannot be recorded: {cause}")))),
                None => next_step().await,
            }
        }
    }

    /// Has `entries` recorded, without waiting for that.
    pub fn want(&mut self, entries: BTreeSet<String>) {
        self.account.want(entries);
        self.is_recorded = false;
    }

    /// Strikes out all that is no longer wanted, if what is wanted has been recorded by now.
    pub fn forget_leftovers(&mut self) {
        if let Some(Standing::Recorded { leftovers }) = self.account.poll() {
            leftovers
                .iter()
                .for_each(|entry| self.account.forget(entry));
            self.is_recorded = true;
        }
    }

    /// Waits until what is wanted is recorded, and strikes out the rest.
    pub async fn settle(&mut self) {
        while !self.is_recorded {
            next_step().await;
            self.forget_leftovers();
        }
    }
}
