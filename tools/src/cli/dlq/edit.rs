//! `dlq edit`.

use std::fs;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::value::RawValue;
use shardbridge_core::line;
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::store::EntryId;

use super::arguments::Place;
use super::open_input;
use crate::base::failure::{Output, Usage};
use crate::base::logging;
use crate::control::dlq::{DlqEdit, DlqList, Form, Id, Selection};
use crate::control::{Access, Request};

const COMMAND: &str = "dlq edit";

#[derive(Args)]
pub(in crate::cli) struct Edit {
    #[command(flatten)]
    place: Place,

    /// The entry, as `dlq list` names it
    id: EntryId,

    /// Take the new message from this file, or from stdin for `-`, and open no editor
    #[arg(long, value_name = "FILE")]
    message: Option<PathBuf>,
}

impl Edit {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.place.settings(data_dir)?;
        let Some(file) = &self.message else {
            return self.edit_in_editor(&settings);
        };
        self.save(&settings, read_message(file, &settings)?)
    }

    fn edit_in_editor(&self, settings: &Settings) -> anyhow::Result<()> {
        let chosen = ["VISUAL", "EDITOR"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|it| !it.is_empty());
        let editor = chosen
            .or_else(|| io::stdin().is_terminal().then(|| "vi".into()))
            .ok_or_else(|| {
                Usage(
                    "there is no terminal for an editor; give the new message with --message FILE"
                        .into(),
                )
            })?;
        let before = self.current_message(settings)?;
        let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
        file.write_all(before.as_bytes())?;
        // The variable may hold arguments, as `code --wait` does.
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-c", &format!("{editor} \"$1\""), "sh"])
            .arg(file.path())
            .status()?;
        ensure!(
            status.success(),
            "nothing was changed, as the editor ended with {status}"
        );
        if fs::read(file.path())?.trim_ascii() == before.trim_ascii().as_bytes() {
            logging::print("Nothing was changed.\n".into());
            return Ok(());
        }
        let saved =
            read_message(file.path(), settings).and_then(|message| self.save(settings, message));
        saved.or_else(|error| {
            let (_, kept) = file.keep()?;
            Err(error.context(format!(
                "your version is kept in {}, for --message",
                kept.display()
            )))
        })
    }

    /// As it is stored, since a payload is its JSON text byte for byte.
    fn current_message(&self, settings: &Settings) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Listed {
            message: Box<RawValue>,
        }
        let request = Request::List(DlqList {
            selection: Selection {
                ids: vec![Id(self.id)],
                ..Selection::default()
            },
            limit: None,
            form: Form::Json,
        });
        let mut listed = Vec::new();
        Access::open(settings, COMMAND)?.ask(&request, &mut listed)?;
        Ok(format!(
            "{}\n",
            serde_json::from_slice::<Listed>(&listed)?.message
        ))
    }

    fn save(&self, settings: &Settings, message: Vec<u8>) -> anyhow::Result<()> {
        let request = Request::Edit(DlqEdit {
            id: Id(self.id),
            message: message.into(),
        });
        let mut answer = Vec::new();
        Access::open(settings, COMMAND)?.ask(&request, &mut answer)?;
        let Id(id) = serde_json::from_slice(&answer)?;
        logging::print(format!(
            "Saved under a new id. `dlq redrive {id}` sends it.\n"
        ));
        Ok(writeln!(io::stdout(), "{id}").map_err(Output::from)?)
    }
}

fn read_message(file: &Path, settings: &Settings) -> anyhow::Result<Vec<u8>> {
    let (mut message, limit) = (Vec::new(), line::bytes_max(&settings.limits));
    (open_input(file)?
        .take(limit as u64 + 1)
        .read_to_end(&mut message))
    .with_context(|| format!("cannot read {}", file.display()))?;
    if message.len() > limit {
        bail!(Usage(format!(
            "the message is over the limit of {limit} bytes; raise `bridge.limits.max_message_bytes`"
        )));
    }
    line::parse_posted(&message).map_err(|error| Usage(format!("nothing was changed: {error}")))?;
    Ok(message)
}
