//! Quoting what a user or a publisher wrote.

/// Someone's text for use in a message: quoted, short, and with control characters escaped.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const SHOWN_BYTES_MAX: usize = 80;
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES_MAX)]);
    let ellipsis = if text.len() > SHOWN_BYTES_MAX {
        "..."
    } else {
        ""
    };
    format!("{shown:?}{ellipsis}")
}
