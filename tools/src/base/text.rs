//! Text for people: safe to print whatever a message holds.

/// Replaces with escapes what could move the cursor, forge a line or reorder one.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The same JSON value on one line, with nothing left that [`escape`] would replace.
pub(crate) fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.trim_end().chars() {
        match character {
            // Raw, these can only stand between tokens, and the others only in strings.
            '\t' | '\n' | '\r' => escaped.push(' '),
            _ if is_unsafe(character) => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes `text`, and cuts it to `characters_max` with an ellipsis.
pub(crate) fn excerpt(text: &str, characters_max: usize) -> String {
    let escaped = escape(text);
    if escaped.chars().count() <= characters_max {
        return escaped;
    }
    let kept = escaped.chars().take(characters_max.saturating_sub(1));
    kept.chain(['…']).collect()
}

/// A number with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 route`, `2 routes`.
pub(crate) fn counted(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(number as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text_and_letters_stay() {
        assert_eq!(
            escape("å\n\u{1b}[2J\u{9b}\u{202e}\"雪\""),
            r#"å\n\u{1b}[2J\u{9b}\u{202e}"雪""#
        );
    }

    #[test]
    fn an_excerpt_is_cut_between_characters() {
        assert_eq!(excerpt("雪雪雪", 3), "雪雪雪");
        assert_eq!(excerpt("雪雪雪雪", 3), "雪雪…");
    }
}
