//! Where a report goes: to the terminal as tables or JSON, to an HdrHistogram log, and to a page.
//!
//! A command flattens [`OutputOptions`] into its flags, calls [`check`](OutputOptions::check)
//! before it measures, and gives its report and a [`Page`] to [`write`](OutputOptions::write).

mod hdr_log;
mod page;
mod plot;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub use self::page::Page;
pub use self::plot::Series;

/// The flags that choose the forms of a report.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
    /// Also write the latencies as an HdrHistogram interval log, with one tag for each case
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
    /// Also write the report as one self-contained page, with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl OutputOptions {
    /// Fails now if a file cannot be written, and not after minutes of measuring. Changes no file.
    pub fn check(&self) -> Result<()> {
        let absolute = |path: &Option<PathBuf>| std::path::absolute(path.as_ref()?).ok();
        ensure!(
            absolute(&self.html).is_none() || absolute(&self.html) != absolute(&self.hdr_log),
            "--html and --hdr-log name the same file; give each its own"
        );
        for (flag, path) in [("--hdr-log", &self.hdr_log), ("--html", &self.html)] {
            if let Some(path) = path {
                probe(path).with_context(|| cannot_write(path, flag))?;
            }
        }
        Ok(())
    }

    /// Prints the report, and writes the files that were asked for. One failure spoils no other form.
    pub fn write(&self, report: &(impl Serialize + Display), page: &Page) -> Result<()> {
        let printed = super::report::print(report, self.json);
        let logged = self.hdr_log.as_deref().map_or(Ok(()), |path| {
            fs::write(path, hdr_log::render(page.latencies())?)
                .with_context(|| cannot_write(path, "--hdr-log"))
        });
        let drawn = self.html.as_deref().map_or(Ok(()), |path| {
            fs::write(path, page.to_html()).with_context(|| cannot_write(path, "--html"))
        });
        printed.and(logged).and(drawn)
    }
}

fn probe(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => {
            fs::OpenOptions::new().append(true).open(path).map(drop)
        }
        // Opening a pipe would wait for its reader, and closing it would end that reader.
        Ok(_) => Ok(()),
        Err(_) if path.is_symlink() => Ok(()),
        Err(_) => fs::File::create_new(path).and_then(|_| fs::remove_file(path)),
    }
}

fn cannot_write(path: &Path, flag: &str) -> String {
    format!("cannot write {path:?}; name another file with {flag}")
}

/// Text that stays text in an element or a quoted attribute.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(character)),
            '\n' => escaped.push(character),
            _ if character.is_control() => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}
