//! `bridges.conf`, in a form that can be edited and written back with its comments.

use std::collections::HashMap;

use super::{Bridge, Destination, Kind, Word, words};
use crate::message::excerpt;
use crate::syntax::FILE_BYTES_MAX;

const BOM: &str = "\u{feff}";
/// Nobody reads more.
const ERRORS_MAX: usize = 100;

/// What is wrong with a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineError {
    /// Its number, from 1.
    pub line: u32,
    /// The cause and the fix.
    pub message: String,
}

#[derive(Clone, Debug)]
enum Meaning {
    Nothing,
    Section(Destination),
    Target(Box<Bridge>),
}

#[derive(Clone, Debug)]
struct Line {
    text: String,
    meaning: Meaning,
}

/// A bridges file without errors.
#[derive(Clone, Debug, Default)]
pub struct BridgesFile {
    has_bom: bool,
    has_crlf: bool,
    lines: Vec<Line>,
}

impl BridgesFile {
    /// Reads a file. Selectors are checked when the config is compiled.
    pub fn parse(bytes: &[u8]) -> Result<Self, Vec<LineError>> {
        let text = decode(bytes).map_err(|error| vec![error])?;
        let mut file = Self {
            has_bom: text.starts_with(BOM),
            has_crlf: text.contains("\r\n"),
            lines: Vec::new(),
        };
        let (mut errors, mut section, mut seen) = (Vec::new(), None, HashMap::new());
        for (text, line) in text.trim_start_matches(BOM).lines().zip(1..) {
            let meaning = read_line(text, &mut section).and_then(|meaning| match &meaning {
                Meaning::Target(bridge) if let Some(first) = seen.insert(bridge.id(), line) => {
                    Err(format!("line {first} already bridges {} to {}; remove one, or join their selectors with OR", bridge.source, bridge.target))
                }
                _ => Ok(meaning),
            });
            match meaning {
                Ok(meaning) => file.lines.push(Line {
                    text: text.into(),
                    meaning,
                }),
                Err(message) if errors.len() < ERRORS_MAX => {
                    errors.push(LineError { line, message })
                }
                Err(_) => break,
            }
        }
        if errors.is_empty() {
            Ok(file)
        } else {
            Err(errors)
        }
    }

    /// Every bridge, with the number of its line.
    pub fn bridges(&self) -> impl Iterator<Item = (u32, &Bridge)> {
        (1..)
            .zip(&self.lines)
            .filter_map(|(number, line)| match &line.meaning {
                Meaning::Target(bridge) => Some((number, &**bridge)),
                _ => None,
            })
    }

    /// Adds a bridge, or replaces the one with its source and target and returns that.
    pub fn upsert(&mut self, bridge: Bridge) -> Option<Bridge> {
        let text = bridge.target_line();
        if let Some((index, old)) = self.find(&bridge.source, &bridge.target) {
            let line = &mut self.lines[index];
            let indent = &line.text[..line.text.len() - line.text.trim_start().len()];
            line.text = format!("{indent}{text} {}", line.comment())
                .trim_end()
                .into();
            line.meaning = Meaning::Target(bridge.into());
            return Some(old);
        }
        let last = self.lines.iter().rposition(|line| match &line.meaning {
            Meaning::Section(source) => *source == bridge.source,
            Meaning::Target(other) => other.source == bridge.source,
            Meaning::Nothing => false,
        });
        let last = last.unwrap_or_else(|| {
            self.lines.push(Line {
                text: format!("[{}]", bridge.source),
                meaning: Meaning::Section(bridge.source.clone()),
            });
            self.lines.len() - 1
        });
        self.lines.insert(
            last + 1,
            Line {
                text: format!("  {text}"),
                meaning: Meaning::Target(bridge.into()),
            },
        );
        None
    }

    /// Removes a bridge, and its section if that is then empty. Comments stay.
    pub fn remove(&mut self, source: &Destination, target: &Destination) -> Option<Bridge> {
        let (index, bridge) = self.find(source, target)?;
        self.erase(index);
        let has_meaning = |line: &Line| !matches!(line.meaning, Meaning::Nothing);
        let is_target = |line: &Line| matches!(line.meaning, Meaning::Target(_));
        if let Some(before) = self.lines[..index].iter().rposition(has_meaning)
            && !is_target(&self.lines[before])
            && !self.lines[index..]
                .iter()
                .find(|line| has_meaning(line))
                .is_some_and(is_target)
        {
            self.erase(before);
        }
        Some(bridge)
    }

    /// The file, with the line endings that it came with.
    pub fn to_bytes(&self) -> Vec<u8> {
        let ending = if self.has_crlf { "\r\n" } else { "\n" };
        let lines = self.lines.iter().flat_map(|line| [&*line.text, ending]);
        self.has_bom
            .then_some(BOM)
            .into_iter()
            .chain(lines)
            .collect::<String>()
            .into_bytes()
    }

    fn find(&self, source: &Destination, target: &Destination) -> Option<(usize, Bridge)> {
        let (number, bridge) = self
            .bridges()
            .find(|(_, bridge)| bridge.source == *source && bridge.target == *target)?;
        Some((number as usize - 1, bridge.clone()))
    }

    fn erase(&mut self, index: usize) {
        match self.lines[index].comment().to_owned() {
            text if text.is_empty() => drop(self.lines.remove(index)),
            text => {
                self.lines[index] = Line {
                    text,
                    meaning: Meaning::Nothing,
                }
            }
        }
    }
}

impl Line {
    fn comment(&self) -> &str {
        match self.meaning {
            Meaning::Target(_) => words(&self.text).map_or("", |(_, comment)| comment),
            _ => self.text.find('#').map_or("", |start| &self.text[start..]),
        }
    }
}

fn decode(bytes: &[u8]) -> Result<&str, LineError> {
    if bytes.len() > FILE_BYTES_MAX {
        return Err(LineError {
            line: 1,
            message: "the file exceeds the limit of 16 MiB".into(),
        });
    }
    std::str::from_utf8(bytes).map_err(|error| LineError {
        line: memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() as u32 + 1,
        message: "the file is not UTF-8; save it as that".into(),
    })
}

/// `section` is `Some(None)` under a heading that has an error.
fn read_line(text: &str, section: &mut Option<Option<Destination>>) -> Result<Meaning, String> {
    if text.contains('\r') {
        return Err(
            "it has a carriage return without a line feed; end lines with LF or CRLF".into(),
        );
    }
    if let Some(heading) = text.trim_start().strip_prefix('[') {
        *section = Some(None);
        let (inner, after) = heading
            .split_once(']')
            .ok_or("the section's `]` is missing")?;
        if !words(after)?.0.is_empty() {
            return Err(
                "text follows the section's `]`; give each target a line of its own".into(),
            );
        }
        let source = Destination::parse(inner)?;
        *section = Some(Some(source.clone()));
        return Ok(Meaning::Section(source));
    }
    let (words, _) = words(text)?;
    let Some((Word { key, value }, options)) = words.split_first() else {
        return Ok(Meaning::Nothing);
    };
    let (Some(kind), Some(name)) = (Kind::from_name(key), value) else {
        return Err(format!(
            "{} is no target; write `queue=NAME` or `topic=NAME`",
            excerpt(key.as_bytes())
        ));
    };
    let target = Destination::new(kind, name)?;
    let Some(source) = section
        .clone()
        .ok_or("the target has no source; put `[topic:NAME]` or `[queue:NAME]` above it")?
    else {
        return Ok(Meaning::Nothing);
    };
    let mut bridge = Bridge::new(source, target)?;
    for (position, Word { key, value }) in options.iter().enumerate() {
        let is_repeat = options[..position]
            .iter()
            .any(|earlier| earlier.key.eq_ignore_ascii_case(key));
        match value {
            Some(value) if !is_repeat && bridge.set(key, value)? => {}
            _ => {
                return Err(format!(
                    "{} is unexpected; a target takes one `selector=\"...\"`, in double quotes, and `consume=true`",
                    excerpt(key.as_bytes())
                ));
            }
        }
    }
    Ok(Meaning::Target(bridge.into()))
}
