//! What `store` says of one file, as JSON and as text.

use std::collections::BTreeSet;

use indicatif::HumanBytes;
use serde::Serialize;
use shardbridge_shards::store::StoreError;
use shardbridge_shards::store::repair::{FileCheck, FileRepair, Holding, StoredFile};

use crate::base::text;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    file: String,
    store: &'static str,
    status: &'static str,
    backlog: Vec<Backlog>,
    damage: Vec<String>,
    #[serde(flatten)]
    repair: Option<Repair>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    configured: Option<&'a BTreeSet<String>>,
}

#[derive(Serialize)]
struct Backlog {
    binding: Option<String>,
    messages: u64,
    bytes: u64,
    in_config: Option<bool>,
}

#[derive(Serialize)]
struct Repair {
    original: String,
    saved_messages: u64,
    lost_messages: u64,
    losses: Vec<String>,
    may_have_lost_more: bool,
    may_repeat: bool,
}

impl<'a> Report<'a> {
    pub fn new(file: &StoredFile, configured: Option<&'a BTreeSet<String>>) -> Self {
        Self {
            file: file.path().to_string_lossy().into_owned(),
            store: file.store(),
            status: "ok",
            backlog: Vec::new(),
            damage: Vec::new(),
            repair: None,
            error: None,
            configured,
        }
    }

    pub fn check(&mut self, check: FileCheck) {
        if !check.damage.is_empty() {
            self.status = "damaged";
        }
        self.damage = check.damage;
        self.hold(check.holdings);
    }

    pub fn repair(&mut self, damage: Vec<String>, repair: Result<FileRepair, StoreError>) {
        self.damage = damage;
        let repair = match repair {
            Ok(repair) => repair,
            Err(error) => return self.fail(&error),
        };
        self.status = "repaired";
        self.repair = Some(Repair {
            original: repair.original.to_string_lossy().into_owned(),
            saved_messages: repair.saved.iter().map(|saved| saved.messages).sum(),
            lost_messages: repair.lost_messages,
            losses: repair.losses,
            may_have_lost_more: repair.may_have_lost_more,
            may_repeat: repair.may_repeat,
        });
        self.hold(repair.saved);
    }

    pub fn fail(&mut self, error: &StoreError) {
        self.status = "failed";
        self.error = Some(error.to_string());
    }

    fn hold(&mut self, holdings: Vec<Holding>) {
        let configured = self.configured;
        let backlog = holdings.into_iter().map(|holding| Backlog {
            in_config: (configured.zip(holding.binding.as_ref()))
                .map(|(configured, binding)| configured.contains(binding)),
            binding: holding.binding,
            messages: holding.messages,
            bytes: holding.bytes,
        });
        self.backlog = backlog.collect();
    }

    /// Lines that are not yet escaped.
    pub fn lines(&self) -> Vec<String> {
        let mut details: Vec<_> = self
            .damage
            .iter()
            .map(|it| format!("damage: {it}"))
            .collect();
        details.extend(self.error.clone());
        details.extend(self.backlog.iter().map(Backlog::line));
        match &self.repair {
            Some(repair) => details.extend(repair.lines()),
            None if details.is_empty() => details.push("no messages".into()),
            None => {}
        }
        let heading = format!("{:9} {}", self.status, self.file);
        let details = details.iter().map(|detail| format!("  {detail}"));
        std::iter::once(heading).chain(details).collect()
    }
}

impl Backlog {
    fn line(&self) -> String {
        let binding = match &self.binding {
            Some(binding) => format!("binding \"{binding}\""),
            None => "no binding".into(),
        };
        let remark = match self.in_config {
            Some(false) => " (not in the config)",
            _ => "",
        };
        let messages = text::counted(self.messages as usize, "message");
        format!("{binding}{remark}: {messages}, {}", HumanBytes(self.bytes))
    }
}

impl Repair {
    fn lines(&self) -> Vec<String> {
        let saved = text::counted(self.saved_messages as usize, "message");
        let lost = text::grouped(self.lost_messages);
        let mut lines = vec![match (self.may_have_lost_more, self.lost_messages) {
            (true, 0) => format!("saved {saved}; the file no longer tells whether any are lost"),
            (true, _) => format!("saved {saved}, lost at least {lost}"),
            (false, _) => format!("saved {saved}, lost {lost}"),
        }];
        lines.extend(self.losses.iter().map(|loss| format!("lost: {loss}")));
        if self.may_repeat {
            lines.push("warning: messages that were delivered or deleted may have returned".into());
        }
        lines.push(format!("the original is kept as {}", self.original));
        lines
    }
}
