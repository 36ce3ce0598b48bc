//! The commands of the admin shell, and their parser.

use super::vocabulary::{Opening, verbs, written_out_noun};
use super::{Bridge, Destination, Kind, Word, words};
use crate::message::excerpt;
use crate::syntax::closest;

const CREATE: &str =
    "create bridge source=TYPE:NAME target=TYPE:NAME [selector=\"...\"] [consume=true]";
const DELETE: &str = "delete bridge source=TYPE:NAME target=TYPE:NAME";
const SHOW_BRIDGES: &str = "show bridges [type=topic|queue] [PATTERN]";

/// What an operator asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// `create bridge`.
    Create(Bridge),
    /// `delete bridge`. Only its source and target count.
    Delete(Bridge),
    /// `show bridges`: the sources that fit one of these patterns.
    ShowBridges(Vec<Destination>),
    /// `show bridge`: the targets of a source.
    ShowBridge(Destination),
    /// `show topic` or `show queue`.
    ShowDestination(Destination),
    /// `commit`, which EMS's scripts end with.
    Commit,
    /// `echo`: whether a change that succeeds is reported.
    Echo(bool),
    /// A command of EMS that has no meaning here, and the notice that says so.
    Skip(String),
    /// `help`.
    Help,
    /// `exit` or `quit`.
    Exit,
}

/// Why a text is no command. Each holds the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// A further line may supply what is missing.
    #[error("{0}")]
    Incomplete(String),
    /// No further line can mend it.
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for CommandError {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

impl Command {
    /// Reads one command, which may span lines. Keywords are in any letter case, and may be abbreviated.
    pub fn parse(text: &str) -> Result<Self, CommandError> {
        let opening = Opening::of(text);
        // Before its words are read, as a password may hold any quote.
        if let Some(reason) = opening.reason_to_skip().filter(|_| !names_an_end(text)) {
            let name = opening.name();
            return Ok(Self::Skip(format!("`{name}` is skipped: {reason}")));
        }
        let mut all = Vec::new();
        for line in text.lines() {
            all.extend(words(line)?.0);
        }
        let rest = all.get(2..).unwrap_or_default();
        Ok(match (opening.verb, opening.noun) {
            ("create", "bridge") => Self::Create(bridge(rest, CREATE)?),
            ("delete", "bridge") => Self::Delete(bridge(rest, DELETE)?),
            ("show", "bridges") => Self::ShowBridges(patterns(rest)?),
            ("show", "bridge") if rest.is_empty() => Self::ShowBridges(patterns(rest)?),
            ("show", "bridge") => Self::ShowBridge(destination(rest, "show bridge")?),
            ("show", "topic" | "queue") => Self::ShowDestination(destination(&all[1..], "show")?),
            ("echo", _) => Self::Echo(!all.iter().any(|word| word.key.eq_ignore_ascii_case("off"))),
            ("help", _) => Self::Help,
            ("commit", _) if all.len() == 1 => Self::Commit,
            ("exit" | "quit" | "bye" | "end", _) if all.len() == 1 => Self::Exit,
            (verb, _) => return Err(unknown(verb, all.first()).into()),
        })
    }
}

/// Such a command is meant for a bridge, whatever it starts with.
fn names_an_end(text: &str) -> bool {
    let packed = String::from_iter(text.split_whitespace()).to_ascii_lowercase();
    let packed = packed.replace('"', "");
    [
        "source=topic:",
        "source=queue:",
        "target=topic:",
        "target=queue:",
    ]
    .iter()
    .any(|end| packed.contains(end))
}

fn unknown(verb: &str, first: Option<&Word>) -> String {
    let written = first.map_or("", |word| &word.key);
    let shown = excerpt(written.as_bytes());
    match verb {
        "create" => format!("write `{CREATE}`"),
        "delete" => format!("write `{DELETE}`"),
        "show" => "`show` takes `bridges`, `bridge`, `topic` or `queue`".into(),
        "commit" | "exit" | "quit" | "bye" | "end" => format!("`{verb}` takes nothing after it"),
        _ if first.is_some_and(|word| word.value.is_some()) => format!(
            "{shown} continues no command, and a bridge just created is without it; \
             give the whole command again"
        ),
        "" => match closest(written, verbs()) {
            Some(verb) => format!("{shown} is no command; did you mean `{verb}`?"),
            None => format!("{shown} is no command; `help` lists them"),
        },
        _ => format!("`{verb}` is no command for a bridge; use `create bridge` or `delete bridge`"),
    }
}

fn bridge(attributes: &[Word], syntax: &str) -> Result<Bridge, CommandError> {
    let keys = ["source", "target", "selector", "consume"];
    let allowed = if syntax == CREATE { 4 } else { 2 };
    let mut values = [None; 4];
    for Word { key, value } in attributes {
        let position = (keys[..allowed].iter()).position(|known| known.eq_ignore_ascii_case(key));
        let flaw = match (position, value) {
            (Some(position), _) if values[position].is_some() => "is given twice",
            (Some(position), Some(value)) => {
                values[position] = Some(value.as_str());
                continue;
            }
            _ => "is unexpected",
        };
        return Err(format!("{} {flaw}; write `{syntax}`", excerpt(key.as_bytes())).into());
    }
    let [source, target] = [0, 1].map(|end| values[end].map(Destination::parse).transpose());
    let missing = |key| CommandError::Incomplete(format!("`{key}=` is missing; write `{syntax}`"));
    let (source, target) = (source?, target?);
    let mut bridge = Bridge::new(
        source.ok_or_else(|| missing("source"))?,
        target.ok_or_else(|| missing("target"))?,
    )?;
    for (key, value) in keys.into_iter().zip(values).skip(2) {
        if let Some(value) = value {
            bridge.set(key, value)?;
        }
    }
    Ok(bridge)
}

fn patterns(arguments: &[Word]) -> Result<Vec<Destination>, String> {
    let (mut only, mut pattern) = (None, None);
    for Word { key, value } in arguments {
        match value.as_deref().map(Kind::from_name) {
            Some(Some(kind)) if key.eq_ignore_ascii_case("type") && only.is_none() => {
                only = Some(kind);
            }
            None if pattern.is_none() => pattern = Some(key.as_str()),
            _ => return Err(format!("write `{SHOW_BRIDGES}`")),
        }
    }
    (Kind::ALL.into_iter())
        .filter(|kind| only.is_none_or(|only| only == *kind))
        .map(|kind| Destination::new(kind, pattern.unwrap_or(">")))
        .collect()
}

fn destination(arguments: &[Word], command: &str) -> Result<Destination, String> {
    match arguments {
        [kind, name]
            if arguments.iter().all(|word| word.value.is_none())
                && let Some(kind) = Kind::from_name(written_out_noun(&kind.key)) =>
        {
            Destination::new(kind, &name.key)
        }
        _ => Err(format!("write `{command} topic|queue NAME`")),
    }
}
