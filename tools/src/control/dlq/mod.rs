//! Answers about the dead-letter queue.
//!
//! Work that changes the queue takes two requests. [`count`] says how many entries a [`Selection`]
//! has and where the queue ends. The second carries that horizon, and so covers no later entry:
//! none that arrived during a confirmation, and none that a redrive itself created.

mod delete;
mod list;
mod redrive;
mod report;
mod selection;
mod write;

pub(super) use delete::{count, delete};
pub(crate) use list::{DlqEntry, DlqList, Form};
pub(crate) use redrive::DlqRedrive;
pub(crate) use report::{Report, Tally};
pub(crate) use selection::{Id, Selection};
pub(super) use write::import;
pub(crate) use write::{DlqEdit, parse_letter};
