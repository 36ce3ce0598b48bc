//! The addresses that a template can give, known without a message.

use super::levels::Levels;
use super::{Placeholder, Template};
use crate::ports::AddressStyle;
use crate::ports::Separator;
use crate::ports::pattern::{Pattern, Piece};

/// No address is longer, so an outline that is has been blown up by a repeated `{source}`.
const PIECES_MAX: usize = super::ADDRESS_BYTES_MAX;

impl Template {
    /// Whether its addresses depend on the message's source.
    pub fn reads_source(&self) -> bool {
        self.placeholders.iter().any(Placeholder::reads_source)
    }

    /// Covers its addresses for the messages from `sources`, whose levels `separator` parts. `None`
    /// if those lack a level that it needs.
    pub fn outline(&self, sources: &Pattern, separator: Separator) -> Option<Pattern> {
        let is_reshaped = match self.style {
            AddressStyle::MqttTopic { .. } => separator == Separator::Dot,
            AddressStyle::RoutingKey => separator == Separator::Slash,
            AddressStyle::Plain => false,
        };
        let separator = separator.byte();
        let mut outline = Pattern::exact(&self.head);
        for placeholder in &self.placeholders {
            let is_one_level =
                matches!(self.style, AddressStyle::MqttTopic { .. }) && !placeholder.spans_levels;
            match placeholder
                .levels
                .map(|levels| (levels, pick(levels, &sources.0, separator)))
            {
                // It may take a separator with it, on either side.
                Some((Levels::Range(_, i32::MAX), None)) if self.style != AddressStyle::Plain => {
                    outline.0.pop();
                    if placeholder.ends_level && placeholder.tail.is_empty() {
                        continue;
                    }
                    outline.0.push(Piece::Any);
                    break;
                }
                Some((Levels::Range(start, i32::MAX), _))
                    if self.style != AddressStyle::Plain
                        && may_end_before(start, &sources.0, separator) =>
                {
                    let skipped = usize::from(outline.0.pop().is_none());
                    outline.0.push(Piece::Any);
                    let tail = placeholder.tail.bytes().skip(skipped);
                    outline.0.extend(tail.map(Piece::Byte));
                    continue;
                }
                Some((_, None)) => return None,
                _ if is_reshaped => outline.0.push(Piece::Any),
                Some((_, Some(picked))) => outline.0.extend(picked),
                None if placeholder.reads_source() => outline.0.extend(&sources.0),
                None if is_one_level => outline.0.push(Piece::Level(b'/')),
                None => outline.0.push(Piece::Any),
            }
            outline.0.extend(placeholder.tail.bytes().map(Piece::Byte));
            if outline.0.len() > PIECES_MAX {
                outline.0.truncate(PIECES_MAX);
                outline.0.push(Piece::Any);
                break;
            }
        }
        Some(outline)
    }
}

/// Whether some of `sources` may have no more than `levels` levels.
fn may_end_before(levels: i32, sources: &[Piece], separator: u8) -> bool {
    let is_separator = |piece: &&Piece| **piece == Piece::Byte(separator);
    (sources.iter().filter(is_separator).count() as i64) < levels.into()
}

fn pick(wanted: Levels, sources: &[Piece], separator: u8) -> Option<Vec<Piece>> {
    let levels: Vec<_> = sources
        .split(|piece| *piece == Piece::Byte(separator))
        .collect();
    // Behind a piece that may hold separators, levels cannot be counted.
    let is_single = |level: &&&[Piece]| !level.iter().any(|piece| piece.takes(separator));
    let counted = levels.iter().take_while(is_single).count();
    let (start, end, unknown) = match wanted {
        Levels::One(level) => (level, level.saturating_add(1), Piece::Level(separator)),
        Levels::Range(start, end) => (start, end, Piece::Any),
    };
    let (Ok(start), Ok(end)) = (usize::try_from(start), usize::try_from(end)) else {
        return Some(vec![unknown]);
    };
    let is_open = matches!(wanted, Levels::Range(_, i32::MAX));
    if counted < levels.len() && end > counted && !(is_open && start <= counted) {
        return Some(vec![unknown]);
    }
    let picked = levels.get(start..end.min(levels.len()))?;
    (!picked.is_empty()).then(|| picked.join(&Piece::Byte(separator)))
}
