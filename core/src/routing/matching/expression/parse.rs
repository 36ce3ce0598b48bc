//! From text to CEL's syntax tree, with the fixes for what is often typed instead.

use cel::common::ast::{IdedExpr, SourceInfo};
use cel::parser::Parser;

/// These bound the stack that parsing and evaluating take.
const TEXT_BYTES_MAX: usize = 16 << 10;
const DEPTH_MAX: u16 = 32;
/// At that depth, an unoptimised parser takes more than a thread usually has.
const STACK_BYTES: usize = 12 << 20;

/// What is wrong, at which byte of the text.
pub(super) struct Mistake(pub usize, pub String);

/// How the rest of the text may start at a syntax error, and the fix.
const SLIPS: [(&[&str], &str); 9] = [
    (&["and ", "AND "], "write `&&` for \"and\""),
    (&["or ", "OR "], "write `||` for \"or\""),
    (&["="], "write `==` to compare"),
    (&["$"], "write a path as `payload.a.b`"),
    (
        &["“", "”", "‘", "’", "„"],
        "replace the curly quotes with straight ones",
    ),
    (
        &[","],
        "write a number without separators, as in 1000 or 1.5",
    ),
    (&["&"], "write `&&`, or `math.bitAnd(a, b)`"),
    (&["|"], "write `||`, or `math.bitOr(a, b)`"),
    (
        &["like ", "LIKE "],
        "write `a.matches('…')` or `a.startsWith('…')`",
    ),
];

pub(super) fn parse(text: &str) -> Result<(IdedExpr, SourceInfo), Mistake> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(Mistake(
            0,
            "it is longer than the limit of 16 KiB; split it among several rules or mappings"
                .into(),
        ));
    }
    std::thread::scope(|scope| {
        let parsing = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || parse_here(text));
        let parsing = parsing
            .map_err(|error| Mistake(0, format!("there is no thread to parse it: {error}")))?;
        parsing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse_here(text: &str) -> Result<(IdedExpr, SourceInfo), Mistake> {
    let parser = Parser::new()
        .max_recursion_depth(DEPTH_MAX)
        .error_recovery_limit(1)
        .enable_optional_syntax(true);
    parser.parse_with_source_info(text).map_err(|errors| {
        let first = errors
            .errors
            .iter()
            .min_by_key(|error| (error.pos.0 <= 0, error.pos));
        let Some(error) = first.filter(|_| {
            !errors
                .errors
                .iter()
                .any(|error| error.msg.contains("ecursion"))
        }) else {
            return Mistake(
                0,
                format!(
                    "it nests more than {DEPTH_MAX} deep; split it among several rules or mappings"
                ),
            );
        };
        let offset = offset_of(text, error.pos);
        let (before, rest) = text.split_at(offset);
        let slip = SLIPS
            .iter()
            .find(|(starts, _)| starts.iter().any(|start| rest.starts_with(start)));
        let cause = match slip {
            Some((_, fix)) => (*fix).into(),
            None if ["not", "NOT"]
                .iter()
                .any(|word| before.trim_end().ends_with(word)) =>
            {
                "write `!(…)` for \"not\"".into()
            }
            None if rest.trim().is_empty() => {
                "it ends too early; complete it, and close each bracket".into()
            }
            None if error.msg.contains("token recognition") && rest.starts_with(['\'', '"']) => {
                "this text has no closing quote, or a wrong escape; write a pattern as r'\\d+'"
                    .into()
            }
            None if error.msg.starts_with("Syntax error") => {
                "this cannot stand here; check the operator or bracket before it".into()
            }
            None => error.msg.escape_debug().to_string(),
        };
        Mistake(offset, cause)
    })
}

/// Lines and columns count from 1.
fn offset_of(text: &str, (line, column): (isize, isize)) -> usize {
    let start: usize = text
        .split_inclusive('\n')
        .take((line.max(1) - 1) as usize)
        .map(str::len)
        .sum();
    let found = text[start..]
        .char_indices()
        .nth((column.max(1) - 1) as usize);
    found.map_or(text.len(), |(offset, _)| start + offset)
}
