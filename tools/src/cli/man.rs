//! `shardbridge man`: one page for all commands, made from the definitions that `--help` shows.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::Arguments;
use crate::base::failure::Output;

pub(super) fn execute() -> anyhow::Result<()> {
    let root = Arguments::command();
    let mut page = Vec::new();
    let man = Man::new(root.clone())
        .title("SHARDBRIDGE")
        // An empty date would shift the arguments after it.
        .date("\"\"")
        .manual("User Commands");
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    page.extend(include_bytes!("man/opening.roff"));
    man.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    describe_commands(&root, root.get_name(), &mut page)?;
    page.extend(include_bytes!("man/closing.roff"));
    Ok(io::stdout().write_all(&page).map_err(Output::from)?)
}

/// Writes a subsection for each command under `parent`, which is called as `prefix`.
fn describe_commands(parent: &Command, prefix: &str, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|each| !each.is_hide_set()) {
        let name = format!("{prefix} {}", command.get_name());
        if command.has_subcommands() {
            describe_commands(command, &name, page)?;
            continue;
        }
        let mut command = command.clone().bin_name(&name).disable_help_flag(true);
        let usage = command.render_usage().to_string();
        let about = command.get_long_about().or(command.get_about());
        Roff::new()
            .control("SS", [name.as_str()])
            .text([roman(about.map(ToString::to_string).unwrap_or_default())])
            .control("PP", [])
            .text([bold(usage.trim_start_matches("Usage: "))])
            .to_writer(page)?;

        let mut options = Vec::new();
        Man::new(command).render_options_section(&mut options)?;
        // Their heading would end the section of the commands.
        let lines = options.split_inclusive(|&byte| byte == b'\n');
        page.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    }
    Ok(())
}
