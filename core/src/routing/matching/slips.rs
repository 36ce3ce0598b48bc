//! Values in a config that can only be mistakes, since they would be taken for text.

use super::number::Number;
use crate::message::json::Path;
use crate::syntax::Setting;

/// What a value is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Comparing,
    Ordering,
    Writing,
}

/// `None` after it has reported `value` with the right spelling.
pub(crate) fn refuse_slip(value: &Setting<'_>, purpose: Purpose) -> Option<()> {
    // What a variable holds may be a secret, and is nobody's slip of the pen.
    let fix = (value
        .node
        .scalar()
        .filter(|scalar| scalar.written.is_none() || purpose == Purpose::Ordering))
    .and_then(|scalar| fix(&scalar.text, scalar.quoted, purpose));
    fix.map_or(Some(()), |fix| {
        value.error(format!("{} would be taken for text; {fix}", value.shown()));
        None
    })
}

fn fix(text: &str, is_quoted: bool, purpose: Purpose) -> Option<String> {
    let bare = text.trim_start_matches('{').trim_end_matches('}');
    let is_order = purpose == Purpose::Ordering;
    let field = match Path::parse(bare) {
        Ok(path) if !path.is_root() => Some(bare.replacen('$', "payload", 1)),
        _ if is_order && bare.starts_with("header.") => Some(bare.replacen("header", "headers", 1)),
        _ => (is_order
            && ["headers.", "payload.", "properties."]
                .iter()
                .any(|start| bare.starts_with(start)))
        .then(|| bare.into()),
    };
    if let Some(field) = field {
        let field = field.escape_debug();
        return Some(match purpose {
            Purpose::Writing => format!("to copy a field, write `source` or `expr: {field}`"),
            _ => format!("to compare two fields, write `when`, as in `when: payload.a > {field}`"),
        });
    }
    if is_quoted && !is_order {
        return None;
    }
    if text.starts_with(['“', '‘', '„', '”']) && text.ends_with(['”', '’', '“']) {
        return Some(
            "replace the curly quotes with straight ones, or with none for a number".into(),
        );
    }
    let unsigned = text.trim_start_matches(['-', '+', '−']);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit())
        || Number::parse(text.as_bytes()).is_some()
    {
        return None;
    }
    let mut groups = unsigned
        .split('.')
        .next()?
        .split([',', '_', ' ', '\'', '\u{a0}', '\u{202f}']);
    let are_digits = groups
        .clone()
        .all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()));
    let is_grouped = groups.next()?.len() <= 3
        && groups.clone().count() > 0
        && groups.all(|group| group.len() == 3);
    let is_number = are_digits
        && (is_grouped || text.starts_with('−') || (is_order && unsigned.matches('.').count() < 2));
    // A date, a time or a version has an order as text. A number with a unit has none.
    let has_unit = is_order
        && !is_quoted
        && !unsigned.contains(['-', ':', '/'])
        && unsigned.matches('.').count() < 2;
    (is_number || has_unit).then(|| {
        let otherwise = if is_order && is_number {
            ""
        } else {
            ", or put it in quotes if text is meant"
        };
        format!("write a number without separators or a unit, as in 1000 or -1.5{otherwise}")
    })
}
