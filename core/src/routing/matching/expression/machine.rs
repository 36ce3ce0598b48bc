//! Evaluating an expression for one message.

use std::cell::RefCell;

use bumpalo::Bump;
use jiff::Timestamp;
use smallvec::SmallVec;

use super::datum::{Datum, Failure, Outcome};
use super::functions::Function;
use super::tree::{Gathering, Loop, Node};
use super::workshop::{STEP_WORK, Workshop};
use crate::message::json::{Body, Buffers, Flaw};
use crate::message::{Envelope, Value};
use crate::routing::matching::field::Field;

/// More than this is given back after an evaluation.
const KEPT_BYTES_MAX: usize = 256 << 10;

#[derive(Default)]
struct Memory {
    arena: Bump,
    json: Buffers,
    draft: Vec<u8>,
}

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
}

pub(super) struct Machine<'a, 'b, 'c> {
    pub shop: Workshop<'a>,
    envelope: &'a Envelope,
    body: &'b mut Body<'c>,
    locals: SmallVec<[Datum<'a>; 2]>,
}

/// Evaluates `node`, and shows `take` the outcome. A flaw that it ends with is noted in `body`.
pub(super) fn evaluate<T>(
    node: &Node,
    envelope: &Envelope,
    body: &mut Body<'_>,
    take: impl for<'a> FnOnce(Datum<'a>, &mut Workshop<'a>) -> Outcome<'a, T>,
    fail: impl FnOnce(Failure<'_>) -> T,
) -> T {
    MEMORY.with_borrow_mut(|memory| {
        let (earlier, work_left) = (body.take_flaw(), body.terms.work_left);
        let shop = Workshop {
            arena: &memory.arena,
            json: &mut memory.json,
            draft: &mut memory.draft,
            work_left,
        };
        let mut machine = Machine {
            shop,
            envelope,
            body,
            locals: SmallVec::new(),
        };
        let outcome = machine
            .run(node)
            .and_then(|datum| take(datum, &mut machine.shop));
        machine.body.terms.work_left = machine.shop.work_left;
        drop(machine);
        let flaw = if let Err(Failure::Flawed(flaw)) = outcome {
            Some(flaw)
        } else {
            None
        };
        earlier
            .max(flaw)
            .into_iter()
            .for_each(|flaw| body.note(flaw));
        let taken = outcome.unwrap_or_else(fail);
        memory.arena.reset();
        memory.draft.clear();
        memory.json.trim();
        if work_left - body.terms.work_left > KEPT_BYTES_MAX {
            (memory.arena, memory.draft) = Default::default();
        }
        taken
    })
}

impl<'a> Machine<'a, '_, '_> {
    fn run(&mut self, node: &'a Node) -> Outcome<'a> {
        self.shop.charge(STEP_WORK)?;
        match node {
            Node::Scalar(_) | Node::Text(_) | Node::Bytes(_) | Node::Zone(_) => {
                node.literal().ok_or(Failure::Unsuitable)
            }
            Node::Field(field, written) => self.read(field)?.ok_or(Failure::Missing(written)),
            Node::Has(field, _) => {
                let exists = field.exists(self.envelope, self.body);
                self.heed_flaw().map(|()| Datum::Bool(exists))
            }
            Node::Headers => {
                let headers = self.envelope.headers();
                self.map_of(
                    headers.filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value))),
                )
            }
            Node::Properties => self.map_of(
                self.envelope
                    .properties()
                    .map(|(property, value)| (property.name(), value)),
            ),
            Node::Levels(separator) => {
                let source = Datum::Bytes(self.envelope.source()).text()?;
                self.shop.charge(source.len())?;
                self.shop.list(
                    source
                        .split(*separator)
                        .filter(|_| !source.is_empty())
                        .map(Datum::Text),
                )
            }
            Node::Now => Timestamp::from_millisecond(self.body.terms.unix_ms as i64)
                .map(Datum::Time)
                .map_err(Failure::wrong),
            Node::Local(position) => Ok(self.locals[*position]),
            Node::List(items) => {
                let mut list = self.shop.room(items.len())?;
                for (item, is_optional) in items {
                    list.extend(self.run_if_present(item, *is_optional)?);
                }
                Ok(Datum::List(list.into_bump_slice()))
            }
            Node::Map(entries) => {
                let mut map = self.shop.room(entries.len())?;
                for (key, value, is_optional) in entries {
                    let key = self.run(key).and_then(|key| self.shop.spell(key))?;
                    map.extend(
                        self.run_if_present(value, *is_optional)?
                            .map(|value| (key, value)),
                    );
                }
                Ok(Datum::Map(map.into_bump_slice()))
            }
            Node::Logic(decisive, sides) => {
                let mut failure = None;
                let is_settled = sides
                    .iter()
                    .any(|side| self.settles(side, *decisive, &mut failure));
                conclude(is_settled, *decisive, failure)
            }
            Node::Choice(parts) => {
                let holds = self.test(&parts[0])?;
                self.run(&parts[if holds { 1 } else { 2 }])
            }
            Node::OrValue(parts) => self
                .run_if_present(&parts[0], true)?
                .map_or_else(|| self.run(&parts[1]), Ok),
            Node::IsPresent(inner) => Ok(Datum::Bool(self.run_if_present(inner, true)?.is_some())),
            Node::Call(function, operands) => self.call(function, operands),
            Node::Matches(text, pattern) => {
                let text = self.operand(text)?;
                self.shop.charge(text.size_bytes())?;
                let bytes = text
                    .bytes()
                    .map_err(|failure| failure.of("matches", &[text]))?;
                Ok(Datum::Bool(pattern.is_match(bytes)))
            }
            Node::Loop(each) => {
                let depth = self.locals.len();
                let outcome = self.run_loop(each);
                self.locals.truncate(depth);
                outcome
            }
        }
    }

    #[inline]
    fn operand(&mut self, node: &'a Node) -> Outcome<'a> {
        let datum = node.literal().map_or_else(|| self.run(node), Ok)?;
        self.shop.open(datum)
    }

    fn test(&mut self, node: &'a Node) -> Outcome<'a, bool> {
        match self.operand(node)? {
            Datum::Bool(holds) => Ok(holds),
            other => Err(Failure::Wrong(format!("{other} is neither true nor false"))),
        }
    }

    /// Whether `node` is `decisive`. A failure is kept, as it counts only if nothing else is.
    fn settles(&mut self, node: &'a Node, decisive: bool, kept: &mut Option<Failure<'a>>) -> bool {
        let flaw_of = |failure: &Failure<'_>| {
            if let Failure::Flawed(flaw) = failure {
                Some(*flaw)
            } else {
                None
            }
        };
        self.test(node)
            .map(|holds| holds == decisive)
            .unwrap_or_else(|failure| {
                *kept = kept
                    .take()
                    .filter(|kept| flaw_of(kept) >= flaw_of(&failure))
                    .or(Some(failure));
                false
            })
    }

    fn run_if_present(
        &mut self,
        node: &'a Node,
        is_optional: bool,
    ) -> Outcome<'a, Option<Datum<'a>>> {
        match self.run(node) {
            Err(Failure::Missing(_)) if is_optional => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn call(&mut self, function: &Function, operands: &'a [Node]) -> Outcome<'a> {
        let mut values = SmallVec::<[Datum<'a>; 4]>::new();
        if let ("[]", [Node::Headers, name]) = (function.name, operands) {
            let name = self.run(name).and_then(|name| self.shop.spell(name))?;
            self.shop.charge(self.envelope.headers().count())?;
            return self
                .envelope
                .header(name)
                .map(Datum::of_value)
                .ok_or(Failure::Missing(name));
        }
        for operand in operands {
            let value = self.operand(operand)?;
            // Picking an item does not go through the others.
            self.shop.charge(if function.name == "[]" {
                0
            } else {
                value.size_bytes()
            })?;
            values.push(value);
        }
        (function.call)(&mut self.shop, &values)
            .map_err(|failure| failure.of(function.name, &values))
    }

    fn run_loop(&mut self, each: &'a Loop) -> Outcome<'a> {
        let items = match self.operand(&each.range)? {
            Datum::Map(entries) => self
                .shop
                .list(entries.iter().map(|(key, _)| Datum::Text(key)))?
                .list()?,
            range => range
                .list()
                .map_err(|_| Failure::Wrong(format!("{range} is no list or map")))?,
        };
        let is_list = matches!(each.result, Gathering::List(_));
        let mut gathered = self.shop.room(if is_list { items.len() } else { 0 })?;
        let (mut count, mut failure, depth) = (0, None, self.locals.len());
        for item in items {
            self.shop.charge(STEP_WORK)?;
            self.locals.truncate(depth);
            self.locals.push(*item);
            match (&each.result, &each.test) {
                (Gathering::Logic(decisive), Some(test))
                    if self.settles(test, *decisive, &mut failure) =>
                {
                    return Ok(Datum::Bool(*decisive));
                }
                (Gathering::Logic(_), _) => {}
                (_, Some(test)) if !self.test(test)? => {}
                (Gathering::ExactlyOne, _) => count += 1,
                (Gathering::List(item), _) => gathered.push(self.run(item)?),
            }
        }
        match each.result {
            Gathering::Logic(decisive) => conclude(false, decisive, failure),
            Gathering::ExactlyOne => Ok(Datum::Bool(count == 1)),
            Gathering::List(_) => Ok(Datum::List(gathered.into_bump_slice())),
        }
    }

    fn read(&mut self, field: &'a Field) -> Outcome<'a, Option<Datum<'a>>> {
        let Field::Payload(path) = field else {
            let datum = field
                .value_outside_payload(self.envelope)
                .map(Datum::of_value);
            return self
                .shop
                .charge(datum.map_or(0, Datum::size_bytes))
                .map(|()| datum);
        };
        Ok(match self.body.raw(self.envelope, path, false) {
            Some(Value::Json(json)) => Some(Datum::Json(self.shop.keep(json)?)),
            Some(Value::Text(text)) => Some(Datum::of_value(Value::Text(self.shop.keep(text)?))),
            _ => {
                self.heed_flaw()?;
                (path.is_root() && self.envelope.payload().trim_ascii().is_empty())
                    .then_some(Datum::Text(""))
            }
        })
    }

    fn heed_flaw(&mut self) -> Outcome<'a, ()> {
        self.body
            .take_flaw()
            .map_or(Ok(()), |flaw: Flaw| Err(Failure::Flawed(flaw)))
    }

    fn map_of(&mut self, entries: impl Iterator<Item = (&'a str, Value<'a>)>) -> Outcome<'a> {
        let entries = Vec::from_iter(entries.map(|(name, value)| (name, Datum::of_value(value))));
        self.shop.charge(
            entries
                .iter()
                .map(|(name, value)| name.len() + value.size_bytes())
                .sum(),
        )?;
        let mut map = self.shop.room(entries.len())?;
        map.extend(entries);
        Ok(Datum::Map(map.into_bump_slice()))
    }
}

fn conclude(is_settled: bool, decisive: bool, failure: Option<Failure<'_>>) -> Outcome<'_> {
    failure
        .filter(|_| !is_settled)
        .map_or(Ok(Datum::Bool(is_settled == decisive)), Err)
}
