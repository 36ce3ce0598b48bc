//! `${VAR}` and `${VAR:-default}` inside one value. What a variable holds is never scanned again.

use super::{FILE_BYTES_MAX, Lookup};

const LITERAL_HINT: &str = "write `$${` for a literal `${`";

/// `written` with its variables expanded, and what was wrong with them.
///
/// Expansion stops once the text is longer than [`FILE_BYTES_MAX`], for the caller to refuse.
pub(super) fn expand(written: &str, variable: Lookup<'_>) -> (String, Vec<String>) {
    let (mut text, mut problems) = (String::new(), Vec::new());
    let mut rest = written;
    while let Some((before, after)) = rest.split_once("${") {
        if text.len() > FILE_BYTES_MAX {
            break;
        }
        if let Some(before) = before.strip_suffix('$') {
            text.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some(end) = closing_brace(after) else {
            problems.push(format!("a `${{` has no `}}`; close it, or {LITERAL_HINT}"));
            break;
        };
        text.push_str(before);
        match value(&after[..end], variable) {
            Ok(value) => text.push_str(&value),
            Err(problem) if problems.last() == Some(&problem) => {}
            Err(problem) => problems.push(problem),
        }
        rest = &after[end + 1..];
    }
    text.push_str(rest);
    (text, problems)
}

/// Braces pair up, so that a default can be an address template.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1_usize;
    text.bytes().position(|byte| {
        open = open + usize::from(byte == b'{') - usize::from(byte == b'}');
        open == 0
    })
}

fn value(reference: &str, variable: Lookup<'_>) -> Result<String, String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.len() <= 255
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_name {
        return Err(format!(
            "a variable is written `${{NAME}}` or `${{NAME:-default}}`, with letters, digits and `_` in its name; {LITERAL_HINT}"
        ));
    }
    match (variable(name), default) {
        (_, Some(default)) if default.contains("${") => Err(format!(
            "the default of {name} holds another variable; use one variable with a plain default"
        )),
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) => Err(format!(
            "the environment variable {name} is not set; set it, give a default as in `${{{name}:-value}}`, or {LITERAL_HINT}"
        )),
    }
}
