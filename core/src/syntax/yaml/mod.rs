//! From the bytes of a YAML file to a [`Node`].
//!
//! A fault of the encoding or the syntax ends the parse, since what follows it has no sure meaning.
//! After any other fault the tree is still returned, so that the rest of the file gets checked.

mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod variables;

use super::{Node, Position, Report, Severity};

pub use text::FILE_BYTES_MAX;

/// Looks up a variable of the environment.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A fault that ends the parse.
struct Fatal(Position, String);

/// Parses one YAML document, with aliases, merge keys and `${VAR}` resolved.
///
/// Problems go to `report`. The result is `None` if they leave no tree worth reading.
pub fn parse_yaml(bytes: &[u8], report: &Report, variable: Lookup<'_>) -> Option<Node> {
    parse(bytes, report, Some(variable))
}

/// As [`parse_yaml`], for a file that is no config, and so has no variables.
pub fn parse_yaml_as_written(bytes: &[u8], report: &Report) -> Option<Node> {
    parse(bytes, report, None)
}

fn parse(bytes: &[u8], report: &Report, variable: Option<Lookup<'_>>) -> Option<Node> {
    text::decode(bytes)
        .and_then(|text| tree::build(text, report, variable))
        .map_err(|Fatal(position, message)| report.add(Severity::Error, position, message))
        .ok()
}
