//! What a sound outbox file is.

use std::collections::BTreeMap;

use bytes::Bytes;
use redb::{ReadableTable, ReadableTableMetadata, WriteTransaction};

use super::survey::Survey;
use super::table::{Key, Table, UNMATCHED, key};
use super::{BATCH_BYTES_MAX, FileCheck, FileRepair, Format, Holding, note};
use crate::store::StoreError;
use crate::store::error::Damage;
use crate::store::file::{Failure, StoreFile, table};
use crate::store::outbox::rows::{Pending, Share};
use crate::store::outbox::segment::Section;
use crate::store::outbox::tables::{self, Tables};
use crate::store::outbox::{Done, FileId, Part, Records, Segment};

const SEGMENTS: Table = Table::Id("segments");
const PENDING: Table = Table::BindingAndId("pending");

struct OutboxFormat(FileId);

pub(super) fn format(name: &str) -> Option<Box<dyn Format>> {
    Some(Box::new(OutboxFormat(FileId::from_name(name)?)))
}

impl OutboxFormat {
    /// The segment in `row`, with every message verified.
    fn decode(&self, id: u64, row: &[u8]) -> Result<Segment, Damage> {
        let segment = Segment::decode(Bytes::copy_from_slice(row))?;
        if segment.id != id || segment.file != self.0 {
            return Err(Damage("its frame belongs elsewhere"));
        }
        let mut sections = segment.sections.iter();
        sections.try_for_each(|section| Part::new(&segment, section, Vec::new()).verify())?;
        Ok(segment)
    }
}

impl Format for OutboxFormat {
    fn tables(&self) -> &'static [Table] {
        &[SEGMENTS, PENDING]
    }

    fn owns(&self, table: Table, key: &Key, row: &[u8]) -> bool {
        match table {
            SEGMENTS => self.decode(key.id, row).is_ok(),
            _ => Pending::decode(&key.binding, key.id, row).is_ok(),
        }
    }

    fn is_scanned(&self, table: Table) -> bool {
        // A stray pending row may be of a commit that failed, and call done what is not.
        table == SEGMENTS
    }

    fn audit(&self, file: &mut StoreFile) -> Result<FileCheck, StoreError> {
        let mut damage = Vec::new();
        let mut totals = BTreeMap::<String, (u64, u64)>::new();
        file.read(|transaction| {
            let Some(rows) = table(transaction, tables::PENDING)? else {
                return Ok(());
            };
            let shares = transaction.open_table(tables::SHARES)?;
            let mut unmatched = rows.len()?;
            SEGMENTS.each(transaction, |Key { id, .. }, row| {
                let mut fault = |cause| note(&mut damage, format!("segment {id}: {cause}"));
                let segment = match self.decode(id, row) {
                    Ok(segment) => segment,
                    Err(Damage(cause)) => {
                        fault(cause);
                        return Ok(());
                    }
                };
                let (mut holders, mut is_shared) = (0, false);
                for section in &*segment.sections {
                    let Some(row) = rows.get((&*section.binding, id))? else {
                        continue;
                    };
                    holders += 1;
                    let pending = Pending::decode(&section.binding, id, row.value()).ok();
                    let Some(pending) = pending.filter(|it| describes(it, section)) else {
                        fault("the row that says what is done fails its check");
                        continue;
                    };
                    is_shared |= pending.is_shared;
                    let (messages, bytes) = pending.remaining();
                    let total = totals.entry(section.binding.to_string()).or_default();
                    *total = (total.0 + messages, total.1.saturating_add(bytes));
                }
                unmatched = unmatched.saturating_sub(holders);
                let expected = match shares.get(id)? {
                    Some(row) => Share::decode(id, row.value()).ok().map(|it| it.holders),
                    None => (!is_shared).then_some(1),
                };
                if expected != Some(holders) {
                    fault("the count of the bindings that need it is wrong");
                }
                Ok(())
            })?;
            if unmatched > 0 {
                let text = format!("pending rows without an intact segment: {unmatched}");
                note(&mut damage, text);
            }
            Ok(())
        })?;
        let holdings = totals
            .into_iter()
            .map(|(binding, (messages, bytes))| Holding {
                binding: Some(binding),
                messages,
                bytes,
            });
        let holdings = holdings.collect();
        Ok(FileCheck { damage, holdings })
    }

    fn reconcile(
        &self,
        draft: &mut StoreFile,
        surveys: &[Survey],
    ) -> Result<FileRepair, StoreError> {
        let (segments, pending) = (&surveys[0], &surveys[1]);
        let mut repair = FileRepair {
            may_have_lost_more: !segments.is_complete() && !pending.is_complete(),
            ..FileRepair::default()
        };
        let mut next = Some(0);
        while let Some(first) = next {
            next = draft.write(|transaction| rebuild(transaction, first, pending, &mut repair))?;
        }
        draft.write(|transaction| {
            for pair in transaction.open_table(UNMATCHED)?.iter()? {
                let (key, row) = pair?;
                let (binding, id) = key.value();
                let pending = Pending::decode(binding, id, row.value());
                let messages = pending.map_or(0, |pending| pending.remaining().0);
                repair.lost_messages += messages;
                let text = format!("segment {id}, with {messages} for binding \"{binding}\"");
                note(&mut repair.losses, text);
            }
            transaction.delete_table(UNMATCHED)?;
            Ok(())
        })?;
        Ok(repair)
    }
}

/// Stores some salvaged segments from `first` on as a router would, which restores every row that
/// depends on them. Gives the id to go on from.
fn rebuild(
    transaction: &WriteTransaction,
    first: u64,
    survey: &Survey,
    repair: &mut FileRepair,
) -> Result<Option<u64>, Failure> {
    let segments = take_segments(transaction, first)?;
    let mut unmatched = transaction.open_table(UNMATCHED)?;
    let mut tables = Tables::open(transaction)?;
    for segment in &segments {
        tables.insert(segment)?;
        for section in &*segment.sections {
            let (binding, id) = (&*section.binding, segment.id);
            let pending = (unmatched.get((binding, id))?)
                .and_then(|row| Pending::decode(binding, id, row.value()).ok());
            let records = match pending {
                Some(pending) if describes(&pending, section) => {
                    unmatched.remove((binding, id))?;
                    let done = (0..).zip(pending.quota_bytes).filter(|it| it.1 == 0);
                    Records::Some {
                        numbers: done.map(|(record, _)| record).collect(),
                        bytes: 0,
                    }
                }
                // In doubt, a duplicate is better than a loss.
                _ if pending.is_some() || survey.misses(&key(binding, id, 0)) => {
                    repair.may_repeat = true;
                    continue;
                }
                _ => Records::All,
            };
            tables.mark(&[Done {
                binding: section.binding.clone(),
                segment: id,
                records,
            }])?;
        }
    }
    tables.finish()?;
    Ok(segments.last().and_then(|last| last.id.checked_add(1)))
}

fn take_segments(transaction: &WriteTransaction, first: u64) -> Result<Vec<Segment>, Failure> {
    let mut table = transaction.open_table(tables::SEGMENTS)?;
    let (mut segments, mut taken_bytes) = (Vec::new(), 0);
    for pair in table.range(first..)? {
        let segment = Segment::decode(Bytes::copy_from_slice(pair?.1.value()));
        let segment = segment.map_err(|Damage(cause)| redb::Error::Corrupted(cause.into()))?;
        taken_bytes += segment.size_bytes();
        segments.push(segment);
        if taken_bytes >= BATCH_BYTES_MAX {
            break;
        }
    }
    for segment in &segments {
        table.remove(segment.id)?;
    }
    Ok(segments)
}

/// Whether `pending` was written for this section, and not for another that once had its id.
fn describes(pending: &Pending, section: &Section) -> bool {
    let mut pairs = pending.quota_bytes.iter().zip(section.deliveries());
    pending.quota_bytes.len() == section.count
        && pairs.all(|(&bytes, delivery)| bytes == 0 || bytes == delivery.quota_bytes)
}
