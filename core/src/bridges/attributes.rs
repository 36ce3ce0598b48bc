//! The words of a line of the bridges file, or of a command.

use crate::message::excerpt;

/// `create`, `queue=ORDERS` or `selector="qty > 3"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    /// What stands before the `=`, or the whole word.
    pub key: String,
    /// What stands after it, without its quotes.
    pub value: Option<String>,
}

/// Splits `line` into words, and its comment from `#` on. A `"` in quotes is doubled.
pub fn words(line: &str) -> Result<(Vec<Word>, &str), String> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let key = take(&mut rest, |character| character == '=')?;
        rest = rest.trim_start();
        let mut value = None;
        if let Some(after) = rest.strip_prefix('=') {
            rest = after.trim_start();
            if rest.is_empty() || rest.starts_with('#') {
                let key = excerpt(key.as_bytes());
                return Err(format!(
                    "{key} has no value; put it after the `=`, on the same line"
                ));
            }
            value = Some(take(&mut rest, |_| false)?);
        }
        rest = rest.trim_start();
        words.push(Word { key, value });
    }
    Ok((words, rest))
}

fn take(rest: &mut &str, also_ends: impl Fn(char) -> bool) -> Result<String, String> {
    let Some(mut quoted) = rest.strip_prefix('"') else {
        let end = rest
            .find(|c: char| c.is_whitespace() || also_ends(c))
            .unwrap_or(rest.len());
        let word = rest[..end].into();
        *rest = &rest[end..];
        return Ok(word);
    };
    let mut text = String::new();
    loop {
        let (part, after) = quoted
            .split_once('"')
            .ok_or("a quote is not closed; add the final `\"`")?;
        text.push_str(part);
        let Some(more) = after.strip_prefix('"') else {
            *rest = after;
            return Ok(text);
        };
        text.push('"');
        quoted = more;
    }
}
