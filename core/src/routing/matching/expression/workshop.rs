//! The memory of one evaluation, and the count of its work. Whatever makes or walks a value pays first.

use std::fmt::Display;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::de::IgnoredAny;

use super::datum::{Datum, Failure, Outcome};
use crate::message::Value;
use crate::message::json::{Buffers, Flaw, split_member, write_compact, write_string};

/// What an operation costs beside the bytes that it reads and makes.
pub(super) const STEP_WORK: usize = 16;
/// How deep values are compared, which takes stack.
const DEPTH_MAX: usize = 64;

const NOT_JSON: Failure<'static> = Failure::Flawed(Flaw::NotJson);

pub(super) struct Workshop<'a> {
    pub arena: &'a Bump,
    pub json: &'a mut Buffers,
    /// Where text is put together.
    pub draft: &'a mut Vec<u8>,
    pub work_left: usize,
}

impl<'a> Workshop<'a> {
    #[inline]
    pub fn charge(&mut self, work: usize) -> Outcome<'a, ()> {
        let left = self.work_left.checked_sub(work);
        self.work_left = left.unwrap_or(0);
        left.map(drop).ok_or(Failure::Flawed(Flaw::TooMuchWork))
    }

    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Outcome<'a, &'a [u8]> {
        self.charge(bytes.len())?;
        Ok(self.arena.alloc_slice_copy(bytes))
    }

    pub fn text(&mut self, text: &str) -> Outcome<'a> {
        self.charge(text.len())?;
        Ok(Datum::Text(self.arena.alloc_str(text)))
    }

    /// Room for `count` items.
    #[inline]
    pub fn room<T>(&mut self, count: usize) -> Outcome<'a, ArenaVec<'a, T>> {
        self.charge(count.saturating_mul(size_of::<T>()))?;
        Ok(ArenaVec::with_capacity_in(count, self.arena))
    }

    pub fn list(&mut self, items: impl Iterator<Item = Datum<'a>> + Clone) -> Outcome<'a> {
        let mut list = self.room(items.clone().count())?;
        list.extend(items);
        Ok(Datum::List(list.into_bump_slice()))
    }

    pub fn join(
        &mut self,
        parts: impl Iterator<Item = &'a str> + Clone,
        separator: &str,
    ) -> Outcome<'a> {
        let size_bytes = parts.clone().map(|part| part.len() + separator.len()).sum();
        self.charge(size_bytes)?;
        let mut joined = bumpalo::collections::String::with_capacity_in(size_bytes, self.arena);
        for (position, part) in parts.enumerate() {
            joined.push_str(if position > 0 { separator } else { "" });
            joined.push_str(part);
        }
        Ok(Datum::Text(joined.into_bump_str()))
    }

    /// `datum` as anything but JSON text. What a list or a map holds stays so.
    #[inline]
    pub fn open(&mut self, datum: Datum<'a>) -> Outcome<'a> {
        match datum {
            Datum::Json(json) => self.open_json(json),
            _ => Ok(datum),
        }
    }

    fn open_json(&mut self, json: &'a [u8]) -> Outcome<'a> {
        self.charge(json.len())?;
        let [first @ (b'[' | b'{'), ..] = json else {
            return Ok(match self.json.decode(json).ok_or(NOT_JSON)? {
                Value::Text(text) => {
                    Datum::of_value(Value::Text(self.arena.alloc_slice_copy(text)))
                }
                Value::Int(number) => Datum::Int(number),
                Value::Float(number) => Datum::Float(number),
                Value::Bool(flag) => Datum::Bool(flag),
                _ => Datum::Null,
            });
        };
        let items = (self.json.items(json, self.work_left / size_of::<Datum>())).map_err(
            |flaw| match flaw {
                Flaw::TooLarge => Failure::Flawed(Flaw::TooMuchWork),
                _ => NOT_JSON,
            },
        )?;
        if *first == b'[' {
            return self.list(items.iter().copied().map(Datum::Json));
        }
        let mut entries = self.room(items.len())?;
        for item in items {
            let (key, value) = split_member(item).ok_or(NOT_JSON)?;
            entries.push((self.open_json(key)?.text()?, Datum::Json(value)));
        }
        Ok(Datum::Map(entries.into_bump_slice()))
    }

    /// Equality across types: numbers by value, also with text that spells one, and lists and maps by content.
    pub fn equal(&mut self, left: Datum<'a>, right: Datum<'a>, depth: usize) -> Outcome<'a, bool> {
        if depth == DEPTH_MAX {
            return Err(Failure::wrong("the values nest too deeply to be compared"));
        }
        let (left, right) = (self.open(left)?, self.open(right)?);
        self.charge(STEP_WORK + left.size_bytes().min(right.size_bytes()))?;
        Ok(match (left, right) {
            (Datum::Null, Datum::Null) => true,
            (Datum::Bool(left), Datum::Bool(right)) => left == right,
            (Datum::Span(left), Datum::Span(right)) => left == right,
            (Datum::Time(time), other) | (other, Datum::Time(time)) => {
                other.time().is_ok_and(|other| other == time)
            }
            (Datum::Text(_) | Datum::Bytes(_), Datum::Text(_) | Datum::Bytes(_)) => {
                left.bytes()? == right.bytes()?
            }
            (Datum::List(left), Datum::List(right)) if left.len() == right.len() => {
                for (left, right) in left.iter().zip(right) {
                    if !self.equal(*left, *right, depth + 1)? {
                        return Ok(false);
                    }
                }
                true
            }
            (Datum::Map(left), Datum::Map(right)) if left.len() == right.len() => {
                for (key, value) in left {
                    match self.entry(right, key)? {
                        Some(other) if self.equal(*value, other, depth + 1)? => {}
                        _ => return Ok(false),
                    }
                }
                true
            }
            _ => {
                self.charge(left.size_bytes().max(right.size_bytes()))?;
                let numbers = left.number().ok().zip(right.number().ok());
                numbers.is_some_and(|(left, right)| {
                    left.compare(right).is_some_and(|order| order.is_eq())
                })
            }
        })
    }

    pub fn entry(
        &mut self,
        entries: &'a [(&'a str, Datum<'a>)],
        key: &str,
    ) -> Outcome<'a, Option<Datum<'a>>> {
        self.charge(entries.len() * (1 + key.len() / STEP_WORK))?;
        Ok(entries
            .iter()
            .rfind(|(own, _)| *own == key)
            .map(|(_, value)| *value))
    }

    /// What `string()` makes of `datum`. That of a list or a map is its JSON.
    pub fn spell(&mut self, datum: Datum<'a>) -> Outcome<'a, &'a str> {
        match self.open(datum)? {
            Datum::Null => Ok("null"),
            Datum::Bool(flag) => self.display(flag),
            Datum::Int(number) => self.display(number),
            Datum::Float(number) => self.display(number),
            Datum::Time(time) => self.display(time),
            Datum::Span(span) => self.display(format_args!("{}s", span.as_secs_f64())),
            Datum::List(_) | Datum::Map(_) => Datum::Bytes(self.json_of(datum)?).text(),
            other => other.text(),
        }
    }

    pub fn display(&mut self, value: impl Display) -> Outcome<'a, &'a str> {
        let start = self.draft.len();
        write!(self.draft, "{value}").map_err(Failure::wrong)?;
        self.charge(self.draft.len() - start)?;
        let text = self.arena.alloc_slice_copy(&self.draft[start..]);
        self.draft.truncate(start);
        Datum::Bytes(text).text()
    }

    pub fn json_of(&mut self, datum: Datum<'a>) -> Outcome<'a, &'a [u8]> {
        let start = self.draft.len();
        self.write_json(datum)?;
        let json = self.arena.alloc_slice_copy(&self.draft[start..]);
        self.draft.truncate(start);
        Ok(json)
    }

    /// Only an expression's own text nests lists and maps, so this goes no deeper than that.
    fn write_json(&mut self, datum: Datum<'a>) -> Outcome<'a, ()> {
        self.charge(STEP_WORK)?;
        let start = self.draft.len();
        match datum {
            Datum::List(items) => {
                self.draft.push(b'[');
                for (position, item) in items.iter().enumerate() {
                    self.draft.extend((position > 0).then_some(b','));
                    self.write_json(*item)?;
                }
                self.draft.push(b']');
                return Ok(());
            }
            Datum::Map(entries) => {
                self.draft.push(b'{');
                for (position, (key, value)) in entries.iter().enumerate() {
                    self.draft.extend((position > 0).then_some(b','));
                    self.write_json(Datum::Text(key))?;
                    self.draft.push(b':');
                    self.write_json(*value)?;
                }
                self.draft.push(b'}');
                return Ok(());
            }
            Datum::Json(json) => {
                serde_json::from_str::<IgnoredAny>(str::from_utf8(json).or(Err(NOT_JSON))?)
                    .or(Err(NOT_JSON))?;
                write_compact(json, self.draft);
            }
            Datum::Null => self.draft.extend_from_slice(b"null"),
            Datum::Bool(flag) => Value::Bool(flag).write_text(self.draft),
            Datum::Int(number) => Value::Int(number).write_text(self.draft),
            Datum::Float(number) if !number.is_finite() => {
                return Err(Failure::wrong("the result is no finite number"));
            }
            Datum::Float(number) => {
                serde_json::to_writer(&mut *self.draft, &number).map_err(Failure::wrong)?
            }
            Datum::Bytes(bytes) => write_string(&STANDARD.encode(bytes), self.draft),
            _ => {
                let text = self.spell(datum)?;
                write_string(text, self.draft);
            }
        }
        self.charge(self.draft.len() - start)
    }
}
