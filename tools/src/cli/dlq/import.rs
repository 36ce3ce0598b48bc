//! `dlq import`.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use shardbridge_core::line;
use shardbridge_core::ports::settings::Settings;

use super::arguments::Place;
use super::{dead_letters, open_input};
use crate::base::data_dir::DataDir;
use crate::base::failure::{self, Usage};
use crate::base::logging;
use crate::control::dlq::parse_letter;
use crate::control::{Access, Request};

const COMMAND: &str = "dlq import";
const BATCH_BYTES: usize = 4 << 20;
/// Room for a message of the default limit however it is escaped, and for whatever else the queue may hold.
const LINE_BYTES_MAX: usize = 256 << 20;

#[derive(Args)]
pub(in crate::cli) struct Import {
    #[command(flatten)]
    place: Place,

    /// The lines, or `-` for stdin
    #[arg(value_name = "FILE", default_value = "-")]
    file: PathBuf,
}

impl Import {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.place.settings(data_dir)?;
        // All of it is checked first, so that a mended file can be imported again without duplicates.
        let mut spool = tempfile::tempfile().context("cannot create a temporary file")?;
        let line_bytes_max = LINE_BYTES_MAX.max(line::bytes_max(&settings.limits));
        let total = check(
            open_input(&self.file)?,
            BufWriter::new(&spool),
            line_bytes_max,
        )?;
        spool.rewind()?;

        let (mut spool, mut imported) = (BufReader::new(spool), 0);
        while imported < total {
            let (mut batch, mut count) = (Vec::new(), 0);
            while batch.len() < BATCH_BYTES && spool.read_until(b'\n', &mut batch)? > 0 {
                count += 1;
            }
            add(&settings, batch)
                .with_context(|| format!("only the first {imported} of {total} were imported"))?;
            imported += count;
        }
        logging::print(format!("Imported {}.\n", dead_letters(total)));
        Ok(())
    }
}

/// Copies the lines that are not blank, and counts them.
fn check(input: impl Read, mut out: impl Write, line_bytes_max: usize) -> anyhow::Result<u64> {
    let (mut input, mut text, mut count) = (BufReader::new(input), Vec::new(), 0);
    for number in 1_u64.. {
        text.clear();
        if input
            .by_ref()
            .take(line_bytes_max as u64 + 1)
            .read_until(b'\n', &mut text)
            .context("cannot read the lines")?
            == 0
        {
            break;
        }
        let refuse = |cause| {
            Usage(format!(
                "nothing was imported, because of line {number}: {cause}"
            ))
        };
        if text.len() > line_bytes_max {
            bail!(refuse(format!(
                "it is over the limit of {line_bytes_max} bytes"
            )));
        }
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            bail!(refuse("it is UTF-16; save the file as UTF-8".into()));
        }
        if let Some(content) = line::content(text.strip_suffix(b"\n").unwrap_or(&text)) {
            parse_letter(content).map_err(|error| refuse(failure::describe(&error)))?;
            out.write_all(content).and_then(|()| out.write_all(b"\n"))?;
            count += 1;
        }
    }
    out.flush()?;
    Ok(count)
}

fn add(settings: &Settings, lines: Vec<u8>) -> anyhow::Result<()> {
    let access = match Access::open(settings, COMMAND)? {
        Access::Files(_, None) => {
            Access::Files(settings, Some(DataDir::claim(&settings.data_dir, COMMAND)?))
        }
        access => access,
    };
    access.ask(&Request::Import(lines.into()), &mut io::sink())
}
