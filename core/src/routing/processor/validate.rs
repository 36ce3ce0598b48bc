//! `validate`: dead-letters a payload that does not fit a JSON Schema.

use std::io::Read;

use jsonschema::paths::Location;
use jsonschema::{PatternOptions, Validator};

use super::effect::{Effect, Halt, Work};
use crate::message::json::{Path, trimmed};
use crate::message::{Envelope, Reason, ReasonCode, excerpt};
use crate::syntax::as_json::write_value;
use crate::syntax::{FILE_BYTES_MAX, Report, Section, Setting, parse_yaml_as_written};

/// The payload is checked as a tree, which takes some 100 bytes for each value.
const COMMAS_MAX: usize = 500_000;
const CAUSE_BYTES_MAX: usize = 300;

pub(super) struct Validate {
    validator: Validator,
    root: Path,
}

impl Validate {
    pub fn read(entry: &Section<'_>) -> Option<Self> {
        let mut json = Vec::new();
        let setting = match (entry.get("schema"), entry.get("schema_file")) {
            (Some(schema), None) => {
                match schema.node.scalar() {
                    Some(text) => json.extend(text.text.bytes()),
                    None => write_value(schema.node, false, &mut json),
                }
                schema
            }
            (None, Some(file)) => {
                read_file(&file, &mut json)
                    .map_err(|cause| file.error(cause))
                    .ok()?;
                file
            }
            _ => {
                entry.error("it needs either `schema`, such as `{type: object, required: [id]}`, or `schema_file`");
                return None;
            }
        };
        setting.charge(json.len() * 32)?;
        let validator = compile(&json).map_err(|cause| {
            setting.error(format!("the schema cannot be used: {}", shortened(cause)))
        });
        Some(Self {
            validator: validator.ok()?,
            root: Path::new(Vec::new()),
        })
    }

    pub fn apply(&self, envelope: &Envelope, work: &mut Work<'_, '_>) -> Result<Effect, Halt> {
        let invalid =
            |cause: String| Halt::Other(Reason::new(ReasonCode::Invalid, shortened(cause)));
        let Some(content) = work.body.content(envelope, &self.root) else {
            return work
                .heed_flaw()
                .and(Err(invalid("the payload cannot be decoded".into())));
        };
        if memchr::memchr_iter(b',', content).count() > COMMAS_MAX {
            let cause = format!(
                "the payload has over {COMMAS_MAX} values, which is the limit for a schema; split it first"
            );
            return Err(Halt::Other(Reason::new(ReasonCode::TooLarge, cause)));
        }
        let tree = serde_json::from_slice(&content[trimmed(content)])
            .map_err(|error| invalid(format!("the payload is not JSON: {error}")))?;
        self.validator.validate(&tree).map_err(|error| {
            // The value itself may be large or secret, and reasons are logged.
            let (place, rule) = (as_path(error.instance_path()), error.schema_path());
            invalid(format!("{place} fails the rule {rule}: {}", error.masked()))
        })?;
        Ok(Effect::Passes)
    }
}

/// JSON is YAML, so a file may be either.
fn read_file(setting: &Setting<'_>, json: &mut Vec<u8>) -> Result<(), String> {
    let (path, mut bytes) = (setting.path().unwrap_or_default(), Vec::new());
    let read = std::fs::File::open(&path)
        .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read the schema {}: {error}", setting.shown()))?;
    let report = Report::new(path);
    let node = parse_yaml_as_written(&bytes, &report).filter(|_| !report.has_errors());
    let faults =
        || Vec::from_iter(report.finish().iter().take(1).map(ToString::to_string)).concat();
    write_value(&node.ok_or_else(faults)?, false, json);
    Ok(())
}

fn compile(json: &[u8]) -> Result<Validator, String> {
    let schema = serde_json::from_slice(json)
        .map_err(|error| format!("it is not JSON ({error}); for a file, write `schema_file`"))?;
    // Backtracking would let one payload stop a shard.
    let options = jsonschema::options()
        .offline()
        .should_validate_formats(true)
        .with_pattern_options(PatternOptions::regex());
    options
        .build(&schema)
        .map_err(|error| format!("at {}, {error}", as_path(error.instance_path())))
}

/// A JSON pointer as the config would write it.
fn as_path(pointer: &Location) -> String {
    let steps = pointer.as_str().split('/').skip(1).map(|step| match step {
        _ if step.parse::<usize>().is_ok() => format!("[{step}]"),
        _ if step.len() < 80
            && step
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
        {
            format!(".{step}")
        }
        _ => format!(
            "[{}]",
            excerpt(step.replace("~1", "/").replace("~0", "~").as_bytes())
        ),
    });
    String::from_iter(["$".into()].into_iter().chain(steps))
}

fn shortened(text: String) -> String {
    text[..text.floor_char_boundary(CAUSE_BYTES_MAX)].replace(char::is_control, " ")
}
