//! Arithmetic and comparison. Whole and fractional numbers mix, and so does text that spells one.

use std::cmp::Ordering;

use super::table::Kind::{Bool, Int, Other, Unknown};
use super::table::{Function, function};
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::expression::workshop::Workshop;
use crate::routing::matching::number::Number;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("==", 2..=2, Bool, |shop, it| shop.equal(it[0], it[1], 0).map(Datum::Bool)),
    function("!=", 2..=2, Bool, |shop, it| Ok(Datum::Bool(!shop.equal(it[0], it[1], 0)?))),
    function("<", 2..=2, Bool, |_, it| Ok(Datum::Bool(order(it[0], it[1])?.is_lt()))),
    function("<=", 2..=2, Bool, |_, it| Ok(Datum::Bool(order(it[0], it[1])?.is_le()))),
    function(">", 2..=2, Bool, |_, it| Ok(Datum::Bool(order(it[0], it[1])?.is_gt()))),
    function(">=", 2..=2, Bool, |_, it| Ok(Datum::Bool(order(it[0], it[1])?.is_ge()))),
    function("in", 2..=2, Bool, is_in),
    function("!", 1..=1, Bool, |_, it| match it[0] {
        Datum::Bool(flag) => Ok(Datum::Bool(!flag)),
        _ => Err(Failure::Unsuitable),
    }),
    function("+", 2..=2, Other, add),
    function("-", 1..=2, Other, subtract),
    function("*", 2..=2, Other, |_, it| arithmetic(it[0], it[1], i128::checked_mul, |left, right| left * right)),
    function("/", 2..=2, Other, divide),
    // The compiler puts it in place of `/` between two that are integers whatever the message.
    function("//", 2..=2, Int, |_, it| arithmetic(it[0], divisor(it[1])?, i128::checked_div, |left, right| left / right)),
    function("%", 2..=2, Other, |_, it| arithmetic(it[0], divisor(it[1])?, i128::checked_rem, |left, right| left % right)),
    function("[]", 2..=2, Unknown, index),
];

/// Text is ordered as text only beside other text, and not if both spell numbers.
pub(super) fn order<'a>(left: Datum<'a>, right: Datum<'a>) -> Outcome<'a, Ordering> {
    match (left, right, left.number(), right.number()) {
        (.., Ok(left), Ok(right)) => left.compare(right).ok_or(Failure::Unsuitable),
        (Datum::Bool(left), Datum::Bool(right), ..) => Ok(left.cmp(&right)),
        (Datum::Span(left), Datum::Span(right), ..) => Ok(left.cmp(&right)),
        (Datum::Time(_), ..) | (_, Datum::Time(_), ..) => Ok(left.time()?.cmp(&right.time()?)),
        (.., Err(_), Err(_)) => Ok(left.bytes()?.cmp(right.bytes()?)),
        _ => Err(Failure::Unsuitable),
    }
}

fn is_in<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    if let Datum::Map(entries) = it[1] {
        let key = shop.spell(it[0])?;
        return Ok(Datum::Bool(shop.entry(entries, key)?.is_some()));
    }
    for item in it[1].list()? {
        if shop.equal(it[0], *item, 0)? {
            return Ok(Datum::Bool(true));
        }
    }
    Ok(Datum::Bool(false))
}

/// A negative index counts from the end.
fn index<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let found = match (it[0], it[1].integer()) {
        (Datum::Map(entries), _) => {
            let key = shop.spell(it[1])?;
            shop.entry(entries, key)?
        }
        (Datum::List(items), Ok(index)) => {
            let position = if index < 0 {
                index + items.len() as i128
            } else {
                index
            };
            usize::try_from(position)
                .ok()
                .and_then(|position| items.get(position))
                .copied()
        }
        _ => None,
    };
    found.map_or_else(|| Err(Failure::Missing(shop.spell(it[1])?)), Ok)
}

fn add<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    match (it[0], it[1]) {
        (Datum::Text(left), Datum::Text(right)) => shop.join([left, right].into_iter(), ""),
        (Datum::Bytes(left), Datum::Bytes(right)) => {
            shop.keep(&[left, right].concat()).map(Datum::Bytes)
        }
        (Datum::List(left), Datum::List(right)) => shop.list(left.iter().chain(right).copied()),
        (Datum::Span(left), Datum::Span(right)) => left
            .checked_add(right)
            .map(Datum::Span)
            .ok_or(Failure::Unsuitable),
        (time, Datum::Span(span)) | (Datum::Span(span), time) => time
            .time()?
            .checked_add(span)
            .map(Datum::Time)
            .map_err(Failure::wrong),
        (left, right) => sum(left, right).map_err(|failure| match failure.of("+", it) {
            Failure::Wrong(cause) if left.text().is_ok() || right.text().is_ok() => {
                Failure::Wrong(cause + "; to join them, write `string(…)`")
            }
            failure => failure,
        }),
    }
}

pub(super) fn sum<'a>(left: Datum<'a>, right: Datum<'a>) -> Outcome<'a> {
    arithmetic(left, right, i128::checked_add, |left, right| left + right)
}

fn subtract<'a>(_: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let difference =
        |left, right| arithmetic(left, right, i128::checked_sub, |left, right| left - right);
    match *it {
        [Datum::Span(span)] => span
            .checked_neg()
            .map(Datum::Span)
            .ok_or(Failure::Unsuitable),
        [number] => difference(Datum::Int(0), number),
        [Datum::Span(left), Datum::Span(right)] => left
            .checked_sub(right)
            .map(Datum::Span)
            .ok_or(Failure::Unsuitable),
        [time, Datum::Span(span)] => time
            .time()?
            .checked_sub(span)
            .map(Datum::Time)
            .map_err(Failure::wrong),
        [Datum::Time(_), _] | [_, Datum::Time(_)] => {
            Ok(Datum::Span(it[0].time()?.duration_since(it[1].time()?)))
        }
        _ => difference(it[0], it[1]),
    }
}

/// JSON does not tell 21 from 21.0, so a message's whole numbers must not lose their remainder.
fn divide<'a>(_: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    match (it[0].number()?, divisor(it[1])?.number()?) {
        (Number::Int(left), Number::Int(right)) if left.checked_rem(right) == Some(0) => {
            Datum::whole(left.checked_div(right))
        }
        _ => Ok(Datum::Float(it[0].float()? / it[1].float()?)),
    }
}

fn divisor(datum: Datum<'_>) -> Outcome<'_> {
    (datum.float()? != 0.0)
        .then_some(datum)
        .ok_or_else(|| Failure::wrong("it divides by zero"))
}

#[inline]
fn arithmetic<'a>(
    left: Datum<'a>,
    right: Datum<'a>,
    whole: fn(i128, i128) -> Option<i128>,
    fractional: fn(f64, f64) -> f64,
) -> Outcome<'a> {
    match (left.number()?, right.number()?) {
        (Number::Int(left), Number::Int(right)) => Datum::whole(whole(left, right)),
        _ => Ok(Datum::Float(fractional(left.float()?, right.float()?))),
    }
}
