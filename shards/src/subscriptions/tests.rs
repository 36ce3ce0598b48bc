//! Accounts against a book, with the keeper's steps taken by the test, and the stored formats.

use shardbridge_core::ports::cluster::Failure;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use shardbridge_core::ports::ledger::Standing;
use shardbridge_core::ports::settings::StoreLocation;

use super::account::{OpenAccount, Slip};
use super::*;
use crate::store::MemoryDisk;
use crate::store::book::Edition;

fn set(entries: &[&str]) -> BTreeSet<String> {
    entries.iter().map(|entry| entry.to_string()).collect()
}

fn page(entries: &[&str]) -> LedgerPage {
    let (session, identity) = ("plant".into(), "router/01".into());
    LedgerPage {
        key: LedgerKey { session, identity },
        entries: set(entries),
    }
}

fn recorded(leftovers: &[&str]) -> Option<Standing> {
    let leftovers = set(leftovers);
    Some(Standing::Recorded { leftovers })
}

/// A book whose edition is the count of its writes, as in etcd, and which can be taken down.
struct Counting {
    file: LedgerFile,
    writes: AtomicU64,
    is_shared: bool,
    is_down: AtomicBool,
}

impl Counting {
    fn new(is_shared: bool) -> Self {
        Self {
            file: LedgerFile::on(Arc::new(MemoryDisk::default())),
            writes: AtomicU64::new(0),
            is_shared,
            is_down: AtomicBool::new(false),
        }
    }

    fn account(&self, wanted: &[&str]) -> OpenAccount {
        let mut account = OpenAccount {
            slip: Arc::new(Slip::new(page(&[]).key, Waker::noop().clone())),
            bell: crossbeam_channel::bounded(1).0,
        };
        account.want(set(wanted));
        account
    }

    fn settle(&self, account: &mut OpenAccount) -> Option<Standing> {
        let settled = account.slip.settle(self);
        assert_eq!(settled.is_err(), self.is_down.load(SeqCst));
        account.poll()
    }

    /// The account of a link that wants `b` and has just removed `a`.
    fn forgetting(&self) -> OpenAccount {
        self.settle(&mut self.account(&["a"]));
        let mut account = self.account(&["b"]);
        assert_eq!(account.poll(), None);
        assert_eq!(self.settle(&mut account), recorded(&["a"]));
        assert_eq!(self.pages().unwrap(), [page(&["a", "b"])]);
        account.forget("a");
        account
    }
}

impl Book for Counting {
    fn read(&self, key: &LedgerKey) -> Result<(BTreeSet<String>, Edition), LedgerError> {
        if self.is_down.load(SeqCst) {
            return Err(Failure::Unavailable("it is down".into()).into());
        }
        Ok((self.file.read(key)?.0, self.writes.load(SeqCst)))
    }

    fn write(&self, page: &LedgerPage, expected: Edition) -> Result<Option<Edition>, LedgerError> {
        assert_eq!(self.writes.fetch_add(1, SeqCst), expected);
        self.file.write(page, self.file.read(&page.key)?.1)?;
        Ok(Some(expected + 1))
    }

    fn pages(&self) -> Result<Vec<LedgerPage>, LedgerError> {
        self.file.pages()
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }
}

#[test]
fn a_leftover_stays_until_it_is_forgotten_and_an_unchanged_start_writes_nothing() {
    let book = Counting::new(false);
    let mut account = book.forgetting();
    account.forget("b");
    assert_eq!(book.settle(&mut account), None);
    assert_eq!(book.pages().unwrap(), [page(&["b"])]);

    let writes = book.writes.load(SeqCst);
    assert_eq!(book.settle(&mut book.account(&["b"])), recorded(&[]));
    assert_eq!(book.writes.load(SeqCst), writes);
}

#[test]
fn an_entry_that_is_wanted_again_is_not_forgotten() {
    let book = Counting::new(false);
    let mut account = book.forgetting();
    account.want(set(&["a"]));
    assert_eq!(book.settle(&mut account), recorded(&["b"]));
    assert_eq!(book.pages().unwrap(), [page(&["a", "b"])]);
}

#[test]
fn a_deposed_owner_does_not_forget_what_its_successor_wants() {
    let book = Counting::new(true);
    let deposed = book.forgetting().slip.clone();
    assert_eq!(book.settle(&mut book.account(&["a", "b"])), recorded(&[]));
    deposed.settle(&book).unwrap();
    assert_eq!(book.pages().unwrap(), [page(&["a", "b"])]);
}

#[test]
fn nothing_counts_as_recorded_while_the_book_fails() {
    let book = Counting::new(true);
    let mut account = book.account(&["a"]);
    book.is_down.store(true, SeqCst);
    let standing = book.settle(&mut account);
    assert!(matches!(standing, Some(Standing::Failing(cause)) if cause.contains("it is down")));
    assert!(account.slip.is_due());

    book.is_down.store(false, SeqCst);
    assert_eq!(book.settle(&mut account), recorded(&[]));
    book.is_down.store(true, SeqCst);
    assert_eq!(book.settle(&mut account), None);
}

fn open(directory: &Path) -> Result<Ledgers, LedgerError> {
    Ledgers::open(&Settings {
        managed_subscriptions: StoreLocation::Directory(directory.into()),
        ..Settings::default()
    })
}

/// A file that an earlier build wrote. It is never regenerated.
fn format_1() -> Vec<u8> {
    let packed = &include_bytes!("subscriptions-format-1.redb.gz")[..];
    let mut bytes = Vec::new();
    let mut decoder = flate2::read::GzDecoder::new(packed);
    decoder.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_file_of_format_1_opens_and_takes_more() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("subscriptions.redb"), format_1()).unwrap();
    let ledger = open(directory.path()).unwrap();
    assert_eq!(ledger.seed(&page(&["a/#", "b"]), true).unwrap(), 1);
    drop(ledger);
    assert_eq!(
        open(directory.path()).unwrap().embedded_pages().unwrap(),
        [page(&["$share/g/雪/+", "a/#", "b"])]
    );
}

#[test]
fn a_damaged_file_is_refused_with_the_way_out() {
    let directory = tempfile::tempdir().unwrap();
    let mut bytes = format_1();
    let starts = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"a/#")));
    starts.into_iter().for_each(|start| bytes[start] = b'z');
    std::fs::write(directory.path().join("subscriptions.redb"), bytes).unwrap();
    let error = open(directory.path()).err().unwrap().to_string();
    assert!(
        error.contains("subscriptions.redb") && error.contains("subscriptions seed"),
        "{error}"
    );
}

#[test]
fn a_page_of_format_1_is_read_and_a_later_one_refused() {
    let stored = r#"{"format":1,"session":"plant","identity":"router/01","entries":["a/#"]}"#;
    assert_eq!(LedgerPage::decode(stored.as_bytes()), Ok(page(&["a/#"])));
    assert_eq!(page(&[]).key.name(), "plant/router%2F01");
    let later = LedgerPage::decode(br#"{"format":2,"entries":7}"#);
    assert!(later.unwrap_err().contains("format 2"));
}
