//! Carrying out commands, wherever they come from.

use std::collections::HashSet;
use std::io::{self, Write};

use shardbridge_core::bridges::{Bridge, Command};

use super::layouts;
use crate::base::failure::Output;
use crate::base::{logging, text};
use crate::control::bridge_editor::Bridges;
use crate::control::bridges::Edit;

pub(super) struct Session<'a> {
    bridges: Bridges<'a>,
    /// What the config drew before the last edit. Only what an edit adds is worth a line.
    remarks: HashSet<String>,
    has_said_stopped: bool,
    reports_changes: bool,
}

impl<'a> Session<'a> {
    pub fn new(bridges: Bridges<'a>, remarks: impl Iterator<Item = String>) -> Self {
        Self {
            bridges,
            remarks: remarks.collect(),
            has_said_stopped: false,
            reports_changes: true,
        }
    }

    /// Carries out `command`, and prints its answer.
    pub fn run(&mut self, command: &Command) -> anyhow::Result<()> {
        let answer = match command {
            Command::Create(bridge) => {
                let existed = self.edit(Edit::Create(bridge.into()))?;
                layouts::created(bridge, existed).into()
            }
            Command::Delete(bridge) => {
                self.edit(Edit::Delete(bridge.into()))?;
                "Bridge has been deleted\n".into()
            }
            Command::ShowBridges(patterns) => layouts::sources(&self.bridges.list()?, patterns)?,
            Command::ShowBridge(source) => layouts::targets(&self.bridges.list()?, source)?,
            Command::ShowDestination(source) => layouts::destination(&self.bridges.list()?, source),
            Command::Commit => "Configuration has been saved\n".into(),
            Command::Help => layouts::HELP.into(),
            Command::Exit => String::new(),
            Command::Echo(is_on) => {
                self.reports_changes = *is_on;
                String::new()
            }
            Command::Skip(notice) => {
                remark_on(&format!("notice: {notice}"));
                String::new()
            }
        };
        let is_change = matches!(
            command,
            Command::Create(_) | Command::Delete(_) | Command::Commit
        );
        if is_change && !self.reports_changes {
            return Ok(());
        }
        print(&answer)
    }

    /// Whether there is certainly no bridge with this one's source and target.
    pub fn lacks(&self, bridge: &Bridge) -> bool {
        let is_same =
            |other: &Bridge| other.source == bridge.source && other.target == bridge.target;
        (self.bridges.list()).is_ok_and(|bridges| !bridges.iter().any(is_same))
    }

    /// Tells whether the bridge existed.
    fn edit(&mut self, edit: Edit) -> anyhow::Result<bool> {
        let edited = self.bridges.edit(edit)?;
        let is_new = |remark: &&String| !self.remarks.contains(*remark);
        edited
            .remarks
            .iter()
            .filter(is_new)
            .for_each(|remark| remark_on(remark));
        self.remarks = edited.remarks.into_iter().collect();
        for link in &edited.down {
            remark_on(&format!(
                "warning: the change is saved, and takes effect once this link is up: {link}"
            ));
        }
        if !edited.is_applied && !self.has_said_stopped {
            remark_on(&format!(
                "notice: no router is running on {}, so changes take effect when one starts",
                self.bridges.settings.data_dir.display()
            ));
        }
        self.has_said_stopped = !edited.is_applied;
        Ok(edited.existed)
    }
}

/// Writes an answer. A reader that has left is no reason to leave a script half done.
pub(super) fn print(answer: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(answer.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Output::from(error).into()),
        _ => Ok(()),
    }
}

/// Writes a line on standard error.
pub(super) fn remark_on(line: &str) {
    logging::print(text::escape(line) + "\n");
}
