//! A bridge and its two ends.

use std::fmt;

use crate::message::excerpt;

const NAME_CHARACTERS_MAX: usize = 249;

/// What a [`Destination`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Every subscriber gets each message.
    Topic,
    /// One consumer gets each message.
    Queue,
}

impl Kind {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Topic, Self::Queue];

    /// `topic` or `queue`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Queue => "queue",
        }
    }

    /// The kind that `word` names, in any letter case.
    pub fn from_name(word: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(word))
    }
}

/// A topic or a queue, or a pattern of them. Displays as `topic:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    kind: Kind,
    name: String,
}

impl Destination {
    /// Checks a name: elements parted by dots, of which any may be `*` and the last `>`.
    pub fn new(kind: Kind, name: &str) -> Result<Self, String> {
        let count = name.split('.').count();
        let mut elements = name.split('.').enumerate();
        let flaw = if name.chars().count() > NAME_CHARACTERS_MAX {
            "is longer than 249 characters"
        } else if name.split('.').any(str::is_empty) {
            "has an empty element; part the elements by single dots"
        } else if name
            .contains(|c: char| c.is_whitespace() || c.is_control() || "\"[]#".contains(c))
        {
            "has a space, a control character or one of `\"[]#`; remove it"
        } else if elements.any(|(position, element)| {
            element.contains(['*', '>'])
                && element != "*"
                && (element != ">" || position + 1 < count)
        }) {
            "misplaces a wildcard: `*` stands for one whole element, and a final `>` for one or more"
        } else {
            return Ok(Self {
                kind,
                name: name.into(),
            });
        };
        Err(format!("the name {} {flaw}", excerpt(name.as_bytes())))
    }

    /// Reads `topic:NAME` or `queue:NAME`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = text
            .split_once(':')
            .and_then(|(kind, name)| Some((Kind::from_name(kind.trim())?, name)));
        let (kind, name) = parts.ok_or_else(|| {
            format!(
                "{} is no destination; write `topic:NAME` or `queue:NAME`",
                excerpt(text.as_bytes())
            )
        })?;
        Self::new(kind, name.trim())
    }

    /// Whether it is a topic or a queue.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its name or pattern.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a pattern.
    pub fn has_wildcard(&self) -> bool {
        self.name.contains(['*', '>'])
    }

    /// Whether `name` is this destination's, or fits its pattern.
    pub fn matches(&self, name: &str) -> bool {
        let mut elements = name.split('.');
        for own in self.name.split('.') {
            match (own, elements.next()) {
                (">", Some(_)) => return true,
                (_, Some(element)) if own == "*" || own == element => {}
                _ => return false,
            }
        }
        elements.next().is_none()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.kind.name(), self.name)
    }
}

/// Copies the messages of a source to a target. The pair identifies it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    /// Where messages come from.
    pub source: Destination,
    /// Where their copies go.
    pub target: Destination,
    /// Which messages are copied, if not all.
    pub selector: Option<String>,
    /// Whether it may take the messages away from the source's own consumers.
    pub consume: bool,
}

impl Bridge {
    /// A bridge without a selector. A target is one destination, and not the source itself.
    pub fn new(source: Destination, target: Destination) -> Result<Self, String> {
        if target.has_wildcard() {
            return Err(format!(
                "the target {target} has a wildcard; name one destination"
            ));
        }
        if source == target {
            return Err(format!(
                "{target} is both source and target; name another target"
            ));
        }
        Ok(Self {
            source,
            target,
            selector: None,
            consume: false,
        })
    }

    /// The id of its binding, under which the outbox and the dead-letter queue keep its messages.
    pub fn id(&self) -> String {
        format!("{}->{}", self.source, self.target)
    }

    /// Its line in the bridges file: `queue=NAME`, and its options.
    pub fn target_line(&self) -> String {
        let mut text = format!("{}={}", self.target.kind().name(), self.target.name());
        if let Some(selector) = &self.selector {
            text += &format!(" selector=\"{}\"", selector.replace('"', "\"\""));
        }
        if self.consume {
            text += " consume=true";
        }
        text
    }

    /// Takes `selector=...` or `consume=...`. False if `key` is neither.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, String> {
        match (
            key.to_ascii_lowercase().as_str(),
            value.to_ascii_lowercase().as_str(),
        ) {
            ("selector", _) if value.contains(['\r', '\n']) => {
                return Err("a selector must be on one line".into());
            }
            ("selector", _) => {
                self.selector = Some(value.into()).filter(|_| !value.trim().is_empty())
            }
            ("consume", "true") => self.consume = true,
            ("consume", "false") => self.consume = false,
            ("consume", _) => return Err("`consume` must be `true` or `false`".into()),
            _ => return Ok(false),
        }
        Ok(true)
    }
}
