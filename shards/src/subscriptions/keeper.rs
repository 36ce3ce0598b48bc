//! The thread that does the blocking work of one book.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use shardbridge_core::ports::ledger::{LedgerKey, LedgerPage};
use shardbridge_core::time::Moment;

use super::ATTEMPTS_MAX;
use super::account::{OpenAccount, Slip};
use crate::store::book::{Book, LedgerError};
use crate::store::lock;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How often the pages of a shared book are read for what was seeded elsewhere.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Keeper {
    desk: Arc<Desk>,
    bell: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

struct Desk {
    book: Arc<dyn Book>,
    /// Oldest first, so that a link's last wishes come before its successor's first.
    slips: Mutex<Vec<Arc<Slip>>>,
    was_seeded: AtomicBool,
    is_closing: AtomicBool,
}

/// Does a keeper's work, a round at a time.
pub(crate) struct Attendant {
    desk: Arc<Desk>,
    rings: Receiver<()>,
    review_at: Moment,
    must_review: bool,
    /// Set while the book fails, which has then been logged.
    retry_at: Option<Moment>,
}

impl Keeper {
    pub fn spawn(book: Arc<dyn Book>) -> io::Result<Self> {
        let (mut keeper, attendant) = Self::unattended(book);
        let builder = thread::Builder::new().name("ledger".into());
        keeper.thread = Some(builder.spawn(move || attendant.run())?);
        Ok(keeper)
    }

    pub fn unattended(book: Arc<dyn Book>) -> (Self, Attendant) {
        let desk = Arc::new(Desk {
            book,
            slips: Mutex::default(),
            was_seeded: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        });
        let (bell, rings) = crossbeam_channel::bounded(1);
        let attendant = Attendant {
            desk: desk.clone(),
            rings,
            review_at: if desk.book.is_shared() {
                Moment::default()
            } else {
                Moment::NEVER
            },
            must_review: false,
            retry_at: None,
        };
        (
            Self {
                desk,
                bell,
                thread: None,
            },
            attendant,
        )
    }

    pub fn book(&self) -> &dyn Book {
        &*self.desk.book
    }

    pub fn open(&self, key: &LedgerKey, waker: Waker) -> OpenAccount {
        let slip = Arc::new(Slip::new(key.clone(), waker));
        lock(&self.desk.slips).push(slip.clone());
        let bell = self.bell.clone();
        OpenAccount { slip, bell }
    }

    pub fn seed(&self, seeds: &LedgerPage) -> Result<usize, LedgerError> {
        for _ in 0..ATTEMPTS_MAX {
            let (stored, edition) = self.book().read(&seeds.key)?;
            let page = LedgerPage {
                key: seeds.key.clone(),
                entries: &stored | &seeds.entries,
            };
            let added = page.entries.len() - stored.len();
            if added == 0 || self.book().write(&page, edition)?.is_some() {
                self.raise(&self.desk.was_seeded);
                return Ok(added);
            }
        }
        Err(LedgerError::Contended)
    }

    fn raise(&self, flag: &AtomicBool) {
        flag.store(true, Ordering::Release);
        let _ = self.bell.try_send(());
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.raise(&self.desk.is_closing);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Attendant {
    fn run(mut self) {
        let start = Instant::now();
        let now = || Moment::default() + start.elapsed();
        while self.round(now()) {
            let _ = self.rings.recv_timeout(self.due() - now());
        }
    }

    /// When the next round is due.
    pub fn due(&self) -> Moment {
        if self.rings.is_empty() {
            self.retry_at.unwrap_or(self.review_at)
        } else {
            Moment::default()
        }
    }

    /// False if this round was the last.
    pub fn round(&mut self, now: Moment) -> bool {
        let (_, desk) = (self.rings.try_recv(), &self.desk);
        let is_last = desk.is_closing.load(Ordering::Acquire);
        self.must_review |= desk.was_seeded.swap(false, Ordering::AcqRel) || now >= self.review_at;
        let failure = desk.settle_all(self.must_review && !is_last);
        match &failure {
            None if std::mem::take(&mut self.must_review) && desk.book.is_shared() => {
                self.review_at = now + REVIEW_INTERVAL
            }
            Some(failure) if self.retry_at.is_none() => tracing::warn!("{failure}"),
            _ => {}
        }
        self.retry_at = failure.map(|_| now + RETRY_AFTER);
        !is_last
    }
}

impl Desk {
    /// Returns the first failure. One page that fails does not hold up the others.
    fn settle_all(&self, reviews: bool) -> Option<String> {
        let mut failure = None;
        let slips = lock(&self.slips).clone();
        for slip in slips {
            if failure.is_some() && self.is_closing.load(Ordering::Acquire) {
                break;
            }
            let is_closed = slip.is_closed();
            if (slip.is_due() || (reviews && !is_closed))
                && let Err(error) = slip.settle(&*self.book)
            {
                failure.get_or_insert(format!("session {:?}: {error}", slip.key().session));
            }
            // What it failed to forget is unsubscribed once more by the session's next link.
            if is_closed {
                lock(&self.slips).retain(|other| !Arc::ptr_eq(other, &slip));
            }
        }
        failure
    }
}
