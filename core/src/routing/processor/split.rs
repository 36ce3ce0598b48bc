//! `split`: one message for each element of an array, or for each line.

use super::effect::{Effect, Halt, Work};
use crate::message::encoding::Encoding;
use crate::message::json::{Flaw, Path, trimmed, without_bom};
use crate::message::{Envelope, Property, Reason, ReasonCode, Value};
use crate::routing::admission::over_limit;
use crate::routing::matching::Field;
use crate::syntax::Section;

/// The annotation that names the split which a message has come out of. A redrive goes on behind that.
pub(super) const SPLIT_ANNOTATION: &str = "shardbridge.split";

pub(super) struct Split {
    path: Path,
    /// For the reason of a dead letter.
    wanted: String,
    by_lines: bool,
}

impl Split {
    pub fn read(entry: &Section<'_>) -> Option<Self> {
        let by_lines = entry.get("lines").map_or(Some(false), |flag| flag.flag())?;
        match (entry.get("path"), by_lines) {
            (None, true) => {
                return Some(Self {
                    path: Path::new(Vec::new()),
                    wanted: "lines that can be read".into(),
                    by_lines,
                });
            }
            (None, false) => {
                entry.error("it needs `path`, such as `$.readings` or `$`, or else `lines: true`")
            }
            (Some(path), true) => path.error("it splits by `path` or by `lines`; remove one"),
            (Some(setting), false) => match Field::read(&setting)? {
                Field::Payload(path) => {
                    return Some(Self {
                        path,
                        wanted: format!("array at {}", setting.shown()),
                        by_lines,
                    });
                }
                _ => setting.error(format!(
                    "{} is no path; write it as `$.readings`, or `$` for the whole payload",
                    setting.shown()
                )),
            },
        }
        None
    }

    pub fn apply(
        &self,
        id: &str,
        envelope: &Envelope,
        work: &mut Work<'_, '_>,
    ) -> Result<Effect, Halt> {
        let (count_max, limits) = (work.pieces_max, work.limits);
        let too_many = || {
            Halt::Other(over_limit(
                "it makes too many messages",
                "max_split_messages",
                limits.max_split_messages,
            ))
        };
        let found = match self.by_lines {
            true => work.body.content(envelope, &self.path),
            false => match work.body.raw(envelope, &self.path, false) {
                Some(Value::Json(array @ [b'[', ..])) => Some(array),
                _ => None,
            },
        };
        let Some(whole) = found else {
            work.heed_flaw()?;
            return Err(Halt::Failed(format!("the payload has no {}", self.wanted)));
        };
        let parts = match self.by_lines {
            true => Ok(lines(whole).take(count_max + 1).collect()),
            false => work.scratch.json.items(whole, count_max),
        };
        let parts = parts.map_err(|flaw| {
            if flaw == Flaw::TooLarge {
                too_many()
            } else {
                Halt::Flawed(flaw)
            }
        })?;
        if parts.len() > count_max {
            return Err(too_many());
        }
        if parts.is_empty() {
            return Err(Halt::Other(Reason::new(
                ReasonCode::Filtered,
                "there is nothing to split",
            )));
        }
        let head = self.head_of(id, envelope);
        if head.size_bytes() * parts.len() > work.piece_bytes_max {
            return Err(Halt::TooLarge);
        }
        let pieces = parts.iter().zip(1..).map(|(part, number): (_, usize)| {
            let mut piece = head.with_payload(part.to_vec());
            // A target that drops repeats of an id would keep only the first.
            if let Some(own) = head.property(Property::Id) {
                let mut id = Vec::new();
                own.write_text(&mut id);
                id.extend(format!("-{number}").bytes());
                piece.set_property(Property::Id, Value::text_or_bytes(&id));
            }
            piece
        });
        Ok(Effect::Splits(pieces.collect()))
    }

    /// What all the messages share.
    fn head_of(&self, id: &str, envelope: &Envelope) -> Envelope {
        let mut head = envelope.with_payload(Vec::new());
        head.annotate(SPLIT_ANNOTATION, id);
        if let Some(encoding) = head.declared_encoding() {
            head.undeclare(encoding);
        }
        if head.declares_form() {
            head.undeclare(Encoding::Form);
        }
        head
    }
}

/// Those that are not blank, without their ends.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = without_bom(text).split(|byte| matches!(byte, b'\n' | b'\r'));
    lines.filter(|line| !trimmed(line).is_empty())
}
