//! Commands from a pipe or a file.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::time::Duration;

use anyhow::{Context, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use shardbridge_core::bridges::{Awaited, Command, Destination, LINE_BYTES_MAX, Script, Step};

use super::session::{Session, print, remark_on};
use super::{DECLINED, QUESTION};
use crate::base::{failure, text};

/// How long a complete `create bridge` waits for a selector, as its writer may be awaiting the answer.
const CONTINUATION_PATIENCE: Duration = Duration::from_secs(1);
const LINES_AHEAD_MAX: usize = 16;
const MISSING_MAX: usize = 10_000;

/// Deletions of bridges that did not exist, with their errors. Scripts delete a bridge to be sure that they can
/// create it, so these fail only at the end, if it was not created.
type Missing = BTreeMap<(Destination, Destination), String>;

/// Runs the script on stdin, up to its first failure unless told to `keep_going`.
pub(super) fn follow(mut session: Session<'_>, keep_going: bool) -> anyhow::Result<()> {
    let lines = read_lines()?;
    let (mut script, mut failures, mut is_asking) = (Script::unattended(), 0, false);
    let (mut has_ended, mut missing) = (false, Missing::new());
    while !has_ended {
        let next = match script.awaited() {
            Awaited::Options { .. } => lines.recv_timeout(CONTINUATION_PATIENCE),
            _ => lines.recv().map_err(RecvTimeoutError::from),
        };
        let steps = match next {
            Ok(line) => script.push(&line.context("cannot read the commands")?),
            Err(cause) => {
                has_ended = cause.is_disconnected();
                script.end()
            }
        };
        for step in steps {
            let was_asking = std::mem::replace(&mut is_asking, step == Step::Ask);
            let failed = match step {
                Step::Run(_, Command::Exit) => {
                    has_ended = true;
                    break;
                }
                step => take(step, &mut session, was_asking, &mut missing)?,
            };
            if let Some(message) = failed {
                ensure!(keep_going, message);
                remark_on(&format!("error: {message}"));
                failures += 1;
            }
        }
    }
    for message in missing.values() {
        remark_on(&format!("error: {message}"));
        failures += 1;
    }
    ensure!(
        failures == 0,
        "{} failed",
        text::counted(failures, "command")
    );
    Ok(())
}

/// Gives the message of a command that has failed. Answers are echoed, so that the output reads as a dialogue.
fn take(
    step: Step,
    session: &mut Session<'_>,
    was_asking: bool,
    missing: &mut Missing,
) -> anyhow::Result<Option<String>> {
    match step {
        Step::Run(line, Command::Skip(notice)) => {
            remark_on(&format!("notice: line {line}: {notice}"))
        }
        Step::Run(line, command) => {
            let error = session.run(&command).err();
            let failed = error.map(|error| format!("line {line}: {}", failure::describe(&error)));
            match (command, failed) {
                (Command::Create(bridge), None) => {
                    drop(missing.remove(&(bridge.source, bridge.target)))
                }
                (Command::Delete(bridge), Some(message))
                    if missing.len() < MISSING_MAX && session.lacks(&bridge) =>
                {
                    print("There is no such bridge\n")?;
                    missing.insert((bridge.source, bridge.target), message);
                }
                (_, failed) => return Ok(failed),
            }
        }
        Step::Fail(line, cause) => {
            print(if was_asking { "\n" } else { "" })?;
            return Ok(Some(format!("line {line}: {cause}")));
        }
        Step::Ask => print(QUESTION)?,
        Step::Answered(true) => print("y\n")?,
        Step::Answered(false) => print(&format!("n\n{DECLINED}"))?,
    }
    Ok(None)
}

/// The lines of stdin. Of one that is too long, just enough is kept to show that.
fn read_lines() -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, lines) = crossbeam_channel::bounded(LINES_AHEAD_MAX);
    std::thread::Builder::new()
        .name("stdin".into())
        .spawn(move || {
            let mut input = io::stdin().lock();
            loop {
                let mut line = Vec::new();
                let read = (&mut input)
                    .take(LINE_BYTES_MAX as u64 + 1)
                    .read_until(b'\n', &mut line);
                let is_cut = !line.ends_with(b"\n");
                if matches!(read, Ok(0)) || sender.send(read.map(|_| line)).is_err() {
                    return;
                }
                if is_cut && let Err(error) = input.skip_until(b'\n') {
                    let _ = sender.send(Err(error));
                    return;
                }
            }
        })?;
    Ok(lines)
}
