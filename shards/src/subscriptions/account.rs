//! One link's account: what the link wishes, and the step that brings its page in line.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crossbeam_channel::Sender;
use shardbridge_core::ports::ledger::{Account, LedgerKey, LedgerPage, Standing};

use super::ATTEMPTS_MAX;
use crate::store::book::{Book, Edition, LedgerError};
use crate::store::lock;

/// What a link and the keeper share. The lock is never held over I/O.
pub(super) struct Slip {
    key: LedgerKey,
    waker: Waker,
    has_news: AtomicBool,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    wanted: BTreeSet<String>,
    /// How many times `wanted` has been set.
    wish: u64,
    /// The last wish that is recorded.
    recorded_wish: u64,
    forgotten: BTreeSet<String>,
    /// The page that the leftovers were taken from.
    edition: Edition,
    /// What the link knows, or will at its next poll.
    standing: Option<Standing>,
    is_closed: bool,
    /// Whether the page had entries when it was first read.
    was_in_use: Option<bool>,
}

impl Slip {
    pub fn new(key: LedgerKey, waker: Waker) -> Self {
        Self {
            key,
            waker,
            has_news: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    pub fn key(&self) -> &LedgerKey {
        &self.key
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Whether something waits to be written.
    pub fn is_due(&self) -> bool {
        let state = lock(&self.state);
        !state.forgotten.is_empty() || (state.wish != state.recorded_wish && !state.is_closed)
    }

    /// Writes what is due, and tells the link of any change in its leftovers.
    pub fn settle(&self, book: &dyn Book) -> Result<(), LedgerError> {
        let asked = lock(&self.state).clone();
        if asked.wish == 0 {
            return Ok(());
        }
        let written = self.write(&asked, book);
        let mut state = lock(&self.state);
        let (entries, edition) = match written {
            Ok(page) => page,
            Err(error) => {
                if state.wish != state.recorded_wish {
                    self.tell(&mut state, Standing::Failing(error.to_string()));
                }
                return Err(error);
            }
        };
        state.forgotten = &state.forgotten - &asked.forgotten;
        // What was forgotten meanwhile rests on a page that another writer may have replaced.
        if !edition.follows {
            state.forgotten.clear();
        }
        state.edition = edition.number;
        if state.wish == asked.wish {
            state.recorded_wish = asked.wish;
            let leftovers = &(&entries - &state.wanted) - &state.forgotten;
            self.tell(&mut state, Standing::Recorded { leftovers });
        }
        Ok(())
    }

    fn write(
        &self,
        asked: &State,
        book: &dyn Book,
    ) -> Result<(BTreeSet<String>, Succession), LedgerError> {
        for _ in 0..ATTEMPTS_MAX {
            let (stored, number) = book.read(&self.key)?;
            lock(&self.state)
                .was_in_use
                .get_or_insert(!stored.is_empty());
            // Whoever wrote since may be the session's next owner, and have subscribed again.
            let follows = number == asked.edition;
            let mut entries = if follows {
                &stored - &asked.forgotten
            } else {
                stored.clone()
            };
            let is_claiming = asked.wish != asked.recorded_wish && !asked.is_closed;
            if !asked.is_closed {
                entries.extend(asked.wanted.iter().cloned());
            }
            // A new edition is what stops an earlier owner from forgetting these entries.
            let must_renew = is_claiming && book.is_shared() && !entries.is_empty();
            if entries == stored && !must_renew {
                return Ok((entries, Succession { number, follows }));
            }
            let key = self.key.clone();
            let page = LedgerPage { key, entries };
            if let Some(number) = book.write(&page, number)? {
                return Ok((page.entries, Succession { number, follows }));
            }
        }
        Err(LedgerError::Contended)
    }

    fn tell(&self, state: &mut State, standing: Standing) {
        if state.standing.as_ref() != Some(&standing) {
            state.standing = Some(standing);
            self.has_news.store(true, Ordering::Release);
            self.waker.wake_by_ref();
        }
    }
}

/// A page's edition, and whether nobody else wrote between the last one and this.
struct Succession {
    number: Edition,
    follows: bool,
}

/// The link's end of a [`Slip`].
pub(super) struct OpenAccount {
    pub slip: Arc<Slip>,
    pub bell: Sender<()>,
}

impl OpenAccount {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.slip.state));
        // A bell that is full has been rung.
        let _ = self.bell.try_send(());
    }
}

impl Account for OpenAccount {
    fn want(&mut self, entries: BTreeSet<String>) {
        self.change(|state| {
            state.forgotten.retain(|entry| !entries.contains(entry));
            (state.wanted, state.standing) = (entries, None);
            state.wish += 1;
        });
    }

    fn forget(&mut self, entry: &str) {
        self.change(|state| {
            if let Some(Standing::Recorded { leftovers }) = &mut state.standing {
                state.forgotten.extend(leftovers.take(entry));
            }
        });
    }

    fn was_in_use(&self) -> bool {
        lock(&self.slip.state).was_in_use == Some(true)
    }

    fn poll(&mut self) -> Option<Standing> {
        let has_news = &self.slip.has_news;
        if !(has_news.load(Ordering::Relaxed) && has_news.swap(false, Ordering::Acquire)) {
            return None;
        }
        lock(&self.slip.state).standing.clone()
    }
}

impl Drop for OpenAccount {
    fn drop(&mut self) {
        self.change(|state| state.is_closed = true);
    }
}
