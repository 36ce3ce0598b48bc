//! A peer's words in the log.

const TEXT_CHARS_MAX: usize = 500;

/// The start of `text`, on one line.
pub fn printable(text: &str) -> String {
    let spaced = |letter: char| if letter.is_control() { ' ' } else { letter };
    text.chars().take(TEXT_CHARS_MAX).map(spaced).collect()
}
