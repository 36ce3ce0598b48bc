//! Lists, maps and arrays as JSON, within bounds that a publisher cannot stretch.

use serde_json::Value as Json;
use shardbridge_core::message::Value;

use super::item::Item;
use super::item::code::{LIST, MAP, STRING};
use super::put::{Compound, put_typed, put_variable};

/// How deep lists and maps are converted.
const NESTING_MAX: usize = 64;

/// Why a value has no JSON.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Unreadable,
    /// It is too deep, or an array declares far more elements than it has bytes.
    Excessive,
}

/// The JSON that this many encoded bytes may become. Only elements of no width can exceed it.
pub fn budget_bytes(encoded_bytes: usize) -> usize {
    encoded_bytes.saturating_mul(8).saturating_add(64)
}

/// An item as a header's value. What has no JSON stays encoded. `None` if it cannot be read.
#[inline]
pub fn header_value<'a>(item: Item<'a>, scratch: &'a mut Vec<u8>) -> Option<Value<'a>> {
    if !item.is_compound() {
        return item.scalar(scratch);
    }
    scratch.clear();
    match write(scratch, item, 0, budget_bytes(item.raw.len())) {
        Ok(()) => Some(Value::Json(scratch)),
        Err(Obstacle::Excessive) => Some(Value::Bytes(item.raw)),
        Err(Obstacle::Unreadable) => None,
    }
}

/// Appends an item's JSON, while `out` is within `bytes_max`.
pub fn write(
    out: &mut Vec<u8>,
    item: Item<'_>,
    depth: usize,
    bytes_max: usize,
) -> Result<(), Obstacle> {
    if out.len() > bytes_max || (item.is_compound() && depth == NESTING_MAX) {
        return Err(Obstacle::Excessive);
    }
    if !item.is_compound() {
        return write_scalar(out, item, false).ok_or(Obstacle::Unreadable);
    }
    let mut members = item.members().ok_or(Obstacle::Unreadable)?;
    let is_map = item.kind() == MAP;
    out.push(if is_map { b'{' } else { b'[' });
    while members.count > 0 {
        if is_map {
            let key = members.take().ok_or(Obstacle::Unreadable)?;
            if key.is_compound() {
                return Err(Obstacle::Excessive);
            }
            write_scalar(out, key, true).ok_or(Obstacle::Unreadable)?;
            out.push(b':');
        }
        let member = members.take().ok_or(Obstacle::Unreadable)?;
        write(out, member, depth + 1, bytes_max)?;
        out.extend((members.count > 0).then_some(b','));
    }
    out.push(if is_map { b'}' } else { b']' });
    Ok(())
}

fn write_scalar(out: &mut Vec<u8>, item: Item<'_>, is_key: bool) -> Option<()> {
    match item.scalar(&mut Vec::new())? {
        text @ Value::Text(_) => serde_json::to_writer(out, text.as_str()?).ok()?,
        Value::Null if !is_key => out.extend(b"null"),
        Value::Float(number) if !is_key => serde_json::to_writer(out, &number).ok()?,
        value => {
            let quote = (is_key || matches!(value, Value::Bytes(_))).then_some(b'"');
            out.extend(quote);
            value.write_text(out);
            out.extend(quote);
        }
    }
    Some(())
}

/// Appends JSON as the AMQP value of the same shape. Its parser has bounded the depth.
pub fn put(out: &mut Vec<u8>, json: &Json) -> Option<()> {
    match json {
        Json::Null => put_typed(out, Value::Null),
        Json::Bool(flag) => put_typed(out, Value::Bool(*flag)),
        Json::String(text) => put_typed(out, text.as_str().into()),
        Json::Number(number) => {
            let whole = number.as_i128().map(Value::Int);
            put_typed(out, whole.or(number.as_f64().map(Value::Float))?)
        }
        Json::Array(items) => {
            let list = Compound::begin(out, LIST);
            items.iter().try_for_each(|item| put(out, item))?;
            list.end(out, items.len());
            Some(())
        }
        Json::Object(entries) => {
            let map = Compound::begin(out, MAP);
            for (name, item) in entries {
                put_variable(out, STRING, name.as_bytes());
                put(out, item)?;
            }
            map.end(out, entries.len() * 2);
            Some(())
        }
    }
}
