//! Where the events went, as the sinks and the dead-letter queue saw it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;
use serde_json::value::RawValue;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Value};

use super::transport::{Inbox, Observations};
use crate::base::text::{self, grouped};
use crate::cli::table::Table;

/// What the demo needs of a line of `dlq list --json`.
#[derive(Deserialize)]
pub(super) struct DeadLetter {
    reason: String,
    message: Box<RawValue>,
}

/// The dead letters with one reason code.
struct Pile {
    count: u64,
    sample: Envelope,
    sample_reason: String,
}

pub(super) struct Report {
    generated: u64,
    acknowledged: u64,
    elapsed: Duration,
    inboxes_by_sender: BTreeMap<String, Inbox>,
    piles_by_code: BTreeMap<String, Pile>,
}

impl Report {
    pub fn new(observations: &Observations, elapsed: Duration) -> Self {
        Self {
            generated: observations.generated.load(Ordering::Relaxed),
            acknowledged: observations.acknowledged.load(Ordering::Relaxed),
            elapsed,
            inboxes_by_sender: observations.take_inboxes(),
            piles_by_code: BTreeMap::new(),
        }
    }

    pub fn add_dead_letter(&mut self, letter: DeadLetter) -> io::Result<()> {
        let code = letter
            .reason
            .split(':')
            .next()
            .unwrap_or_default()
            .to_owned();
        let sample = line::parse(letter.message.get().as_bytes())
            .map_err(|error| io::Error::other(error.to_string()))?;
        let pile = self.piles_by_code.entry(code).or_insert(Pile {
            count: 0,
            sample,
            sample_reason: letter.reason,
        });
        pile.count += 1;
        Ok(())
    }

    /// Fails unless every event is accounted for.
    pub fn verify(&self) -> anyhow::Result<()> {
        let (generated, acknowledged) = (self.generated, self.acknowledged);
        let found = self.delivered() + self.dead_lettered();
        ensure!(
            found == generated && acknowledged == generated,
            "of {generated} events, {found} were delivered or dead-lettered and {acknowledged} \
             acknowledged; this is a fault in Shardbridge"
        );
        Ok(())
    }

    /// `kept_dir` is the data directory, if it outlasts the demo.
    pub fn print(&self, mut out: impl Write, kept_dir: Option<&Path>) -> io::Result<()> {
        writeln!(out, "Some decisions:\n")?;
        for (sender, inbox) in &self.inboxes_by_sender {
            if let Some((event, address)) = &inbox.sample {
                let address = String::from_utf8_lossy(address);
                print_decision(&mut out, event, &format!("{sender}, at {address}"))?;
            }
        }
        for pile in self.piles_by_code.values() {
            let fate = format!("dead letter, {}", pile.sample_reason);
            print_decision(&mut out, &pile.sample, &fate)?;
        }

        writeln!(out, "\nWhere they went:\n")?;
        self.print_destinations(&mut out)?;
        writeln!(
            out,
            "\n{} generated, {} delivered, {} dead-lettered, {} acknowledged, in {:.2} s.",
            grouped(self.generated),
            grouped(self.delivered()),
            grouped(self.dead_lettered()),
            grouped(self.acknowledged),
            self.elapsed.as_secs_f64()
        )?;
        match kept_dir.map(|directory| text::escape(&directory.to_string_lossy())) {
            Some(directory) => writeln!(
                out,
                "To see the dead letters: shardbridge dlq list --data-dir {directory}"
            ),
            None => writeln!(
                out,
                "To keep the dead letters, run again with --data-dir DIR."
            ),
        }
    }

    fn print_destinations(&self, out: impl Write) -> io::Result<()> {
        const ADDRESSES_SHOWN: usize = 2;
        let mut table = Table::new(out, ["", "DESTINATION", "  EVENTS", "ADDRESSES"]);
        let number = |count| format!("{:>8}", grouped(count));
        for (sender, inbox) in &self.inboxes_by_sender {
            let counts = &inbox.counts_by_address;
            let shown = counts.keys().take(ADDRESSES_SHOWN);
            let shown: Vec<_> = shown
                .map(|address| String::from_utf8_lossy(address))
                .collect();
            let addresses = match counts.len() - shown.len() {
                0 => shown.join(", "),
                more => format!("{} and {more} more", shown.join(", ")),
            };
            table.row(["", sender, &number(counts.values().sum()), &addresses])?;
        }
        for (code, pile) in &self.piles_by_code {
            table.row(["", &format!("DLQ: {code}"), &number(pile.count), ""])?;
        }
        table.finish()
    }

    fn delivered(&self) -> u64 {
        let inboxes = self.inboxes_by_sender.values();
        inboxes
            .flat_map(|inbox| inbox.counts_by_address.values())
            .sum()
    }

    fn dead_lettered(&self) -> u64 {
        self.piles_by_code.values().map(|pile| pile.count).sum()
    }
}

fn print_decision(mut out: impl Write, event: &Envelope, fate: &str) -> io::Result<()> {
    let factory = event.header("factory_id").and_then(Value::as_str);
    let header = factory.map_or("(no header)".to_owned(), |id| format!("factory_id={id}"));
    let source = String::from_utf8_lossy(event.source());
    let payload = String::from_utf8_lossy(event.payload());
    let event = format!("{source:20}  {header:17}  {payload}");
    writeln!(
        out,
        "  {}\n      -> {}",
        text::escape(&event),
        text::escape(fate)
    )
}
