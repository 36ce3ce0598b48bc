//! `dlq list` and `dlq show`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use clap::Args;
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::store::EntryId;

use super::arguments::{Entries, Filters, Place};
use super::say_none_found;
use crate::base::failure::{Output, Usage};
use crate::base::{logging, text};
use crate::cli::table::Table;
use crate::control::dlq::{DlqEntry, DlqList, Form, Id, Selection};
use crate::control::{Access, Request};

const TABLE_ROWS_DEFAULT: usize = 50;

#[derive(Args)]
pub(in crate::cli) struct List {
    #[command(flatten)]
    place: Place,

    /// Print one JSON object a line, with the whole message
    #[arg(long)]
    json: bool,

    /// List at most this many [default: 50 in the table, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Begin behind this entry, which is the last of the page before
    #[arg(long, value_name = "ID")]
    after: Option<EntryId>,

    /// List all, in the table too
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.place.settings(data_dir)?;
        let selection = Selection {
            after: self.after.map(Id),
            ..self.filters.into()
        };
        if self.json {
            let list = DlqList {
                selection,
                limit: self.limit,
                form: Form::Json,
            };
            return pass_on(&settings, "dlq list", list).map(drop);
        }
        let default = if self.all {
            usize::MAX
        } else {
            TABLE_ROWS_DEFAULT
        };
        print_table(&settings, selection, self.limit.unwrap_or(default))
    }
}

#[derive(Args)]
pub(in crate::cli) struct Show {
    #[command(flatten)]
    place: Place,

    /// Print one JSON object a line, as `dlq list` does
    #[arg(long)]
    json: bool,

    /// Write the exact bytes of one entry's payload, and nothing else
    #[arg(long, conflicts_with = "json")]
    payload: bool,

    #[command(flatten)]
    entries: Entries,
}

impl Show {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let selection = self.entries.stated()?;
        let form = match (self.json, self.payload) {
            (true, _) => Form::Json,
            (_, false) => Form::Text,
            _ if selection.ids.len() != 1 => {
                return Err(Usage(
                    "--payload takes the id of one entry; for several, use --json".into(),
                )
                .into());
            }
            _ if io::stdout().is_terminal() => {
                return Err(Usage(
                    "raw bytes can upset a terminal; send --payload to a file or a pipe".into(),
                )
                .into());
            }
            _ => Form::Payload,
        };
        let settings = self.place.settings(data_dir)?;
        let list = DlqList {
            selection,
            limit: None,
            form,
        };
        if !pass_on(&settings, "dlq show", list)? && form == Form::Text {
            say_none_found(&settings);
        }
        Ok(())
    }
}

/// Copies the answer to stdout. False if it is empty.
fn pass_on(settings: &Settings, command: &str, list: DlqList) -> anyhow::Result<bool> {
    let mut out = Noting {
        out: BufWriter::new(io::stdout().lock()),
        has_written: false,
    };
    Access::open(settings, command)?.ask(&Request::List(list), &mut out)?;
    out.flush().map_err(Output::from)?;
    Ok(out.has_written)
}

struct Noting<W> {
    out: W,
    has_written: bool,
}

impl<W: Write> Write for Noting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_written = true;
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn print_table(settings: &Settings, selection: Selection, rows_max: usize) -> anyhow::Result<()> {
    // One more than is shown tells whether there are more.
    let limit = rows_max.checked_add(1);
    let request = Request::List(DlqList {
        selection,
        limit,
        form: Form::Summary,
    });
    let out = BufWriter::new(io::stdout().lock());
    let mut table = Table::new(out, ["ID", "TIME", "ROUTE", "BINDING", "SOURCE", "REASON"]);
    let (mut found, mut last_shown) = (0, None);
    let access = Access::open(settings, "dlq list")?;
    let listed = access.ask_each(&request, &|| false, |entry: DlqEntry| {
        found += 1;
        if found > rows_max {
            return Ok(());
        }
        let binding = entry.binding.unwrap_or_default();
        let source = text::excerpt(&entry.source, 40);
        let id = &*last_shown.insert(entry.id);
        let cells = [
            id,
            &entry.time,
            &entry.route,
            &binding,
            &source,
            &entry.reason,
        ];
        table.row(cells.map(|cell| if cell.is_empty() { "-" } else { cell.as_str() }))
    });
    let printed = table.finish();
    listed?;
    printed.map_err(Output::from)?;
    match last_shown {
        Some(id) if found > rows_max => logging::print(format!(
            "There are more; add --all to see them, or --after {id} for the next page.\n"
        )),
        _ if found == 0 => say_none_found(settings),
        _ => {}
    }
    Ok(())
}
