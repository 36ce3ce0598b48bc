//! Reading a message line.

use super::members::{Member, for_each_member};
use super::{expiry, value};
use crate::message::json::without_bom;
use crate::message::{Envelope, Limits, Property, PropertyType, Value, excerpt};
use crate::syntax::closest;

/// What holds a message: its name in errors, and its keys.
struct Form {
    noun: &'static str,
    advice: &'static str,
    keys: &'static [&'static str],
}

const LINE: Form = Form {
    noun: "line",
    advice: "write one object a line",
    keys: KEYS.split_at(KEYS.len() - 1).0,
};
const POSTED: Form = Form {
    noun: "body",
    advice: "post one object",
    keys: &KEYS,
};

/// The last is for posted messages alone.
const KEYS: [&str; 10] = [
    "id",
    "subject",
    "source",
    "headers",
    "properties",
    "payload",
    "payload_text",
    "payload_base64",
    "address",
    "expires_at",
];

/// Keeps every part within the reach of an envelope's offsets.
const LINE_BYTES_MAX: usize = (2 << 30) - 1;

/// Why a line is no message. Displays the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LineError(String);

/// The longest line worth holding in memory. Base64 and escapes make a line longer than its
/// message, so this is generous; routing applies the exact limit.
pub fn bytes_max(limits: &Limits) -> usize {
    const KEYS_BYTES: usize = 4096;
    2 * limits.max_message_bytes + KEYS_BYTES
}

/// A line of a stream without its byte order mark and carriage return, or `None` if it is blank.
pub fn content(line: &[u8]) -> Option<&[u8]> {
    // Files that were joined bring their byte order marks along.
    let line = without_bom(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    (!line.trim_ascii().is_empty()).then_some(line)
}

/// Reads a message. An `address` is ignored, so that one router's output can be another's input.
pub fn parse(line: &[u8]) -> Result<Envelope, LineError> {
    read(line, &LINE)
}

/// Reads the body of an HTTP request: a message that may span lines, and have `expires_at` at its top.
pub fn parse_posted(body: &[u8]) -> Result<Envelope, LineError> {
    read(body, &POSTED)
}

/// The message that the body of an HTTP request spells out, if it does: it is valid, and has a payload or headers.
pub fn recognize_posted(body: &[u8]) -> Option<Envelope> {
    // Most bodies are told apart here, before an error is worded for them.
    let names = [&b"\"payload"[..], b"\"headers\""];
    names
        .iter()
        .find_map(|name| memchr::memmem::find(body, name))?;
    let members = top_level(body, &POSTED).ok()?;
    let has_content = |(key, _): &Member<'_>| key == "headers" || key.starts_with("payload");
    members
        .iter()
        .any(has_content)
        .then(|| from_members(&members).ok())?
}

fn read(text: &[u8], form: &Form) -> Result<Envelope, LineError> {
    from_members(&top_level(text, form)?)
}

fn from_members(members: &[Member<'_>]) -> Result<Envelope, LineError> {
    let mut envelope = Envelope::new(payload(members)?);
    for (key, json) in members.iter().filter(|(_, json)| *json != "null") {
        match key.as_ref() {
            "id" => set_property(&mut envelope, Property::Id, json)?,
            "subject" => set_property(&mut envelope, Property::Subject, json)?,
            "source" => envelope.set_source(&value::read_string(json).map_err(blame(key))?),
            "headers" => read_headers(&mut envelope, json)?,
            "properties" => read_properties(&mut envelope, json)?,
            "expires_at" => {
                let unix_ms = expiry::read(json).map_err(blame(key))?;
                set_property(&mut envelope, Property::ExpiresAt, &unix_ms.to_string())?;
            }
            _ => {}
        }
    }
    Ok(envelope)
}

/// The members of the line, whose keys are known and come once each.
fn top_level<'a>(line: &'a [u8], form: &Form) -> Result<Vec<Member<'a>>, LineError> {
    const EXAMPLE: &str = r#"such as {"headers": {"a": 1}, "payload": {"b": 2}}"#;
    let Form { noun, advice, keys } = form;
    if line.len() > LINE_BYTES_MAX {
        return Err(LineError(format!(
            "the {noun} has 2 GiB or more; send smaller messages"
        )));
    }
    let line = str::from_utf8(without_bom(line)).map_err(|_| {
        LineError(format!(
            "the {noun} is not UTF-8; put binary data in `payload_base64`"
        ))
    })?;
    let mut members: Vec<Member<'a>> = Vec::new();
    let keep = |(key, json): Member<'a>| {
        if !keys.contains(&key.as_ref()) {
            return Err(unknown("key", &key, keys));
        }
        if members.iter().any(|(earlier, _)| *earlier == key) {
            return Err(blame(&key)("is given twice; keep one"));
        }
        members.push((key, json));
        Ok(())
    };
    for_each_member(line, keep).map_err(|error| {
        LineError(if error.is_data() {
            format!("the {noun} is no JSON object; {advice}, {EXAMPLE}")
        } else {
            let cause = error
                .to_string()
                .replace(" at line 1 column ", " at column ");
            format!("the {noun} is not JSON: {cause}; {advice}, {EXAMPLE}")
        })
    })??;
    Ok(members)
}

fn payload(members: &[Member<'_>]) -> Result<Vec<u8>, LineError> {
    let mut forms = members
        .iter()
        .filter(|(key, json)| key == "payload" || (key.starts_with("payload_") && *json != "null"));
    match (forms.next(), forms.next()) {
        (None, _) => Ok(Vec::new()),
        (Some((first, _)), Some((second, _))) => Err(LineError(format!(
            "`{first}` and `{second}` both give the payload; keep one"
        ))),
        (Some((key, json)), None) => match key.as_ref() {
            "payload_text" => value::read_string(json).map(String::into_bytes),
            "payload_base64" => value::read_base64(json),
            _ => Ok(json.as_bytes().into()),
        }
        .map_err(blame(key)),
    }
}

fn read_headers(envelope: &mut Envelope, json: &str) -> Result<(), LineError> {
    read_object("headers", json, |(name, json)| {
        let mut decoded = Vec::new();
        let found = value::read(json, &mut decoded)
            .map_err(|cause| LineError(format!("header {} {cause}", excerpt(name.as_bytes()))))?;
        envelope.push_header(&name, found);
        Ok(())
    })
}

fn read_properties(envelope: &mut Envelope, json: &str) -> Result<(), LineError> {
    read_object("properties", json, |(name, json)| {
        let property = Property::from_name(name.as_bytes())
            .ok_or_else(|| unknown("property", &name, &Property::ALL.map(Property::name)))?;
        set_property(envelope, property, json)
    })
}

fn set_property(envelope: &mut Envelope, property: Property, json: &str) -> Result<(), LineError> {
    let fail = blame(property.name());
    let mut decoded = Vec::new();
    let found = value::read(json, &mut decoded).map_err(&fail)?;
    let fits_64_bits = |number| (i64::MIN.into()..=u64::MAX.into()).contains(&number);
    match (property.value_type(), found) {
        (_, Value::Null) => return Ok(()),
        _ if envelope.property(property).is_some() => return Err(fail("is given twice; keep one")),
        (PropertyType::Text, Value::Text(_) | Value::Bytes(_))
        | (PropertyType::Bool, Value::Bool(_)) => {}
        (PropertyType::Int, Value::Int(number)) if fits_64_bits(number) => {}
        (PropertyType::Text, _) => return Err(fail("must be a string; put it in quotes")),
        (PropertyType::Int, _) => {
            return Err(fail("must be a whole number of 64 bits, without quotes"));
        }
        (PropertyType::Bool, _) => return Err(fail("must be true or false, without quotes")),
    }
    envelope.set_property(property, found);
    Ok(())
}

fn read_object<'a>(
    key: &str,
    json: &'a str,
    read: impl FnMut(Member<'a>) -> Result<(), LineError>,
) -> Result<(), LineError> {
    for_each_member(json, read).map_err(|_| {
        blame(key)(r#"must be an object with Unicode keys, such as {"name": "value"}"#)
    })?
}

/// Makes the error for a known key out of what is wrong with its value.
fn blame(key: &str) -> impl Fn(&str) -> LineError {
    move |cause| LineError(format!("`{key}` {cause}"))
}

fn unknown(kind: &str, name: &str, known: &[&str]) -> LineError {
    let fix = match closest(name, known.iter().copied()) {
        Some(likely) => format!("did you mean `{likely}`?"),
        None => format!(
            "use one of {}, or move it under `headers` or `payload`",
            known.join(", ")
        ),
    };
    LineError(format!(
        "unknown {kind} {}; {fix}",
        excerpt(name.as_bytes())
    ))
}
