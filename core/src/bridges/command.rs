//! The commands of the admin shell, and their parser.

use super::{Bridge, Destination, Kind, Word, words};
use crate::message::excerpt;
use crate::syntax::closest;

const VERBS: [&str; 7] = ["create", "delete", "show", "commit", "help", "exit", "quit"];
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
    /// Reads one command, which may span lines. Keywords are in any letter case.
    pub fn parse(text: &str) -> Result<Self, CommandError> {
        let mut all = Vec::new();
        for line in text.lines() {
            all.extend(words(line)?.0);
        }
        let keyword = |position: usize| match all.get(position) {
            Some(Word { key, value: None }) => key.to_ascii_lowercase(),
            _ => String::new(),
        };
        let rest = all.get(2..).unwrap_or_default();
        Ok(match (&*keyword(0), &*keyword(1)) {
            ("create", "bridge") => Self::Create(bridge(rest, CREATE)?),
            ("delete", "bridge") => Self::Delete(bridge(rest, DELETE)?),
            ("show", "bridges") => Self::ShowBridges(patterns(rest)?),
            ("show", "bridge") => Self::ShowBridge(destination(rest, "show bridge")?),
            ("show", "topic" | "queue") => Self::ShowDestination(destination(&all[1..], "show")?),
            ("help" | "?", _) => Self::Help,
            ("commit", _) if all.len() == 1 => Self::Commit,
            ("exit" | "quit", _) if all.len() == 1 => Self::Exit,
            (verb, noun) => return Err(unknown(verb, noun, all.first()).into()),
        })
    }
}

fn unknown(verb: &str, noun: &str, first: Option<&Word>) -> String {
    let shown = excerpt(first.map_or("", |word| &word.key).as_bytes());
    match (verb, noun) {
        ("create" | "delete", "topic" | "queue") => {
            format!(
                "{noun}s belong to the broker, and only bridges are managed here; remove this command"
            )
        }
        ("create", _) => format!("write `{CREATE}`"),
        ("delete", _) => format!("write `{DELETE}`"),
        ("show", _) => "`show` takes `bridges`, `bridge`, `topic` or `queue`".into(),
        ("commit" | "exit" | "quit", _) => format!("`{verb}` takes nothing after it"),
        _ if first.is_some_and(|word| word.value.is_some()) => format!(
            "{shown} continues no command, and a bridge just created is without it; \
             give the whole command again"
        ),
        _ => match closest(verb, VERBS) {
            Some(verb) => format!("{shown} is no command; did you mean `{verb}`?"),
            None => format!("{shown} is no command; `help` lists them"),
        },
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
                && let Some(kind) = Kind::from_name(&kind.key) =>
        {
            Destination::new(kind, &name.key)
        }
        _ => Err(format!("write `{command} topic|queue NAME`")),
    }
}
