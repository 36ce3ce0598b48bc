//! Commands from a person, with line editing and history.

use anyhow::Context;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use shardbridge_core::bridges::{Awaited, Command, Script, Step};

use super::completion::Completion;
use super::session::{Session, print, remark_on};
use super::{DECLINED, QUESTION};
use crate::base::{failure, text};
use crate::control::bridge_editor::Bridges;

const HISTORY_FILE: &str = "admin_history";
const HISTORY_ENTRIES_MAX: usize = 1000;

/// Runs commands until `exit` or Ctrl-D. One that fails ends nothing.
pub(super) fn converse(mut session: Session<'_>, bridges: Bridges<'_>) -> anyhow::Result<()> {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .max_history_size(HISTORY_ENTRIES_MAX)?;
    let mut editor = Editor::<_, FileHistory>::with_config(config.build())?;
    editor.set_helper(Some(Completion(bridges)));
    // History is a convenience: without a data directory to keep it in, it lasts for this shell.
    let history = bridges.settings.data_dir.join(HISTORY_FILE);
    let _ = editor.load_history(&history);

    let ready = format!("{}> ", text::escape(&bridges.settings.id));
    let (mut script, mut typed) = (Script::default(), Vec::new());
    print("Type `help` for the commands, and Tab to complete one.\n")?;
    loop {
        let awaited = script.awaited();
        let entry = match editor.readline(prompt(awaited, &ready)) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => {
                script.cancel();
                typed.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        };
        let goes_on = take(enter(&mut script, &entry), &mut session)?;
        // A skipped command may hold a password.
        let is_skipped = |line| matches!(Command::parse(line), Ok(Command::Skip(_)));
        if awaited != Awaited::Answer && !entry.lines().any(is_skipped) {
            typed.push(entry);
        }
        if matches!(script.awaited(), Awaited::Command | Awaited::Answer) {
            editor.add_history_entry(std::mem::take(&mut typed).join("\n").trim())?;
            let _ = editor.append_history(&history);
        }
        if !goes_on {
            return Ok(());
        }
    }
}

fn prompt(awaited: Awaited, ready: &str) -> &str {
    match awaited {
        Awaited::Command => ready,
        Awaited::Ends => "...> ",
        Awaited::Options { .. } => "selector=, or Enter for none> ",
        Awaited::Answer => QUESTION,
    }
}

/// Reads what was typed or pasted before Enter, which may be several lines.
fn enter(script: &mut Script, entry: &str) -> Vec<Step> {
    if entry.trim().is_empty() {
        return match script.awaited() {
            Awaited::Answer => script.push(b"no"),
            _ => script.end(),
        };
    }
    let mut steps = Vec::from_iter(entry.lines().flat_map(|line| script.push(line.as_bytes())));
    if let Awaited::Options { are_likely } = script.awaited()
        && (!are_likely || entry.contains('\n'))
    {
        steps.extend(script.end());
    }
    steps
}

/// Tells whether the shell goes on.
fn take(steps: Vec<Step>, session: &mut Session<'_>) -> anyhow::Result<bool> {
    for step in steps {
        match step {
            Step::Run(_, Command::Exit) => return Ok(false),
            Step::Run(_, command) => {
                if let Err(error) = session.run(&command) {
                    remark_on(&format!("error: {}", failure::describe(&error)));
                }
            }
            Step::Fail(_, cause) => remark_on(&format!("error: {cause}")),
            Step::Answered(false) => print(DECLINED)?,
            Step::Ask | Step::Answered(true) => {}
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "create bridge source=topic:A";

    /// How many commands each entry sets off.
    fn commands_run<const N: usize>(entries: [&str; N]) -> [usize; N] {
        let mut script = Script::default();
        entries.map(|entry| {
            let steps = enter(&mut script, entry).into_iter();
            steps.filter(|step| matches!(step, Step::Run(..))).count()
        })
    }

    #[test]
    fn only_a_command_typed_line_by_line_waits_for_its_selector() {
        assert_eq!(commands_run([&format!("{SOURCE} target=queue:B")]), [1]);
        assert_eq!(commands_run([&format!("{SOURCE}\ntarget=queue:B")]), [1]);
        assert_eq!(
            commands_run([SOURCE, "target=queue:B", "selector=a"]),
            [0, 0, 1]
        );
        assert_eq!(commands_run([SOURCE, "target=queue:B", ""]), [0, 0, 1]);
    }

    #[test]
    fn enter_alone_declines_a_deletion() {
        let delete = "delete bridge source=topic:A target=queue:B";
        assert_eq!(
            commands_run([delete, "", "y", delete, "y"]),
            [0, 0, 0, 0, 1]
        );
    }
}
