//! `${VAR}`, `${file:PATH}` and `${VAR:-default}` inside one value. What a variable holds is never scanned again.

use std::io::ErrorKind;

use super::{FILE_BYTES_MAX, Lookup};
use crate::syntax::report::Report;
use crate::syntax::value_file::ValueFile;

const LITERAL_HINT: &str = "write `$${` for a literal `${`";

/// `written` with its variables expanded, and what was wrong with them.
///
/// Expansion stops once the text is longer than [`FILE_BYTES_MAX`], for the caller to refuse.
pub(super) fn expand(
    written: &str,
    variable: Lookup<'_>,
    report: &Report,
) -> (String, Vec<String>) {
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
        let reference = &after[..end];
        let found = match reference
            .strip_prefix("file:")
            .filter(|path| !path.starts_with('-'))
        {
            Some(path) => file_value(path, report),
            None => value(reference, variable),
        };
        match found {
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

fn file_value(reference: &str, report: &Report) -> Result<String, String> {
    let (path, default) = match reference.split_once(":-") {
        Some((path, default)) => (path, Some(default)),
        None => (reference, None),
    };
    if reference.contains("${") {
        return Err("a `${file:PATH}` cannot hold a variable; write the path out".into());
    }
    let (file, text) = ValueFile::read(report.directory().join(path.trim()));
    let name = file.path().display().to_string();
    report.note_value_file(file);
    match (text, default) {
        (Ok(text), Some(default)) if text.is_empty() => Ok(default.into()),
        (Err(error), Some(default)) if error.kind() == ErrorKind::NotFound => Ok(default.into()),
        (Ok(text), None) if text.is_empty() => {
            Err(format!("the file {name} is empty; put the value in it"))
        }
        (Ok(text), _) => Ok(text),
        (Err(error), _) => Err(format!(
            "cannot read a value from {name}: {error}; a relative path starts at the config's directory"
        )),
    }
}
