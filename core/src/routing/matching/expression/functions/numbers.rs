//! The functions under `math.`.

use std::cmp::Ordering;

use super::operators::order;
use super::table::Kind::{Bool, Int, Other};
use super::table::{Function, function};
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::expression::workshop::Workshop;
use crate::routing::matching::number::Number;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("math.abs", 1..=1, Other, |_, it| match it[0].number()? {
        Number::Int(number) => Datum::whole(number.checked_abs()),
        Number::Float(number) => Ok(Datum::Float(number.abs())),
    }),
    function("math.sign", 1..=1, Int, |_, it| Ok(Datum::Int(order(it[0], Datum::Int(0))? as i128))),
    function("math.ceil", 1..=1, Other, |_, it| to_whole(it[0], f64::ceil)),
    function("math.floor", 1..=1, Other, |_, it| to_whole(it[0], f64::floor)),
    function("math.trunc", 1..=1, Other, |_, it| to_whole(it[0], f64::trunc)),
    function("math.round", 1..=2, Other, |_, it| match it.get(1).map_or(Ok(0), |decimals| decimals.integer())? {
        0 => to_whole(it[0], f64::round),
        decimals @ 1..=15 => {
            let scale = 10f64.powi(decimals as i32);
            Ok(Datum::Float((it[0].float()? * scale).round() / scale))
        }
        _ => Err(Failure::Unsuitable),
    }),
    function("math.sqrt", 1..=1, Other, |_, it| Ok(Datum::Float(it[0].float()?.sqrt()))),
    function("math.log", 1..=1, Other, |_, it| Ok(Datum::Float(it[0].float()?.ln()))),
    function("math.pow", 2..=2, Other, |_, it| Ok(Datum::Float(it[0].float()?.powf(it[1].float()?)))),
    function("math.isNaN", 1..=1, Bool, |_, it| Ok(Datum::Bool(it[0].float()?.is_nan()))),
    function("math.isFinite", 1..=1, Bool, |_, it| Ok(Datum::Bool(it[0].float()?.is_finite()))),
    function("math.greatest", 1..=usize::MAX, Other, |shop, it| extreme(shop, it, Ordering::Greater)),
    function("math.least", 1..=usize::MAX, Other, |shop, it| extreme(shop, it, Ordering::Less)),
    function("math.bitAnd", 2..=2, Int, |_, it| Datum::whole(Some(it[0].integer()? & it[1].integer()?))),
    function("math.bitOr", 2..=2, Int, |_, it| Datum::whole(Some(it[0].integer()? | it[1].integer()?))),
    function("math.bitXor", 2..=2, Int, |_, it| Datum::whole(Some(it[0].integer()? ^ it[1].integer()?))),
    function("math.bitShiftLeft", 2..=2, Int, |_, it| Datum::whole(it[0].integer()?.checked_mul(1 << bits(it[1])?))),
    function("math.bitShiftRight", 2..=2, Int, |_, it| Datum::whole(Some(it[0].integer()? >> bits(it[1])?))),
];

fn to_whole(datum: Datum<'_>, round: fn(f64) -> f64) -> Outcome<'_> {
    match datum.number()? {
        Number::Float(number) if number.abs() < i64::MAX as f64 => {
            Ok(Datum::Int(round(number) as i128))
        }
        whole => Ok(Datum::of_number(whole)),
    }
}

/// Of the arguments, or of the one list.
fn extreme<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>], side: Ordering) -> Outcome<'a> {
    let mut best = None;
    for item in if let [Datum::List(items)] = it {
        items
    } else {
        it
    } {
        let number = Datum::of_number(shop.open(*item)?.number()?);
        if best.map_or(Ok(side), |best| order(number, best))? == side {
            best = Some(number);
        }
    }
    best.ok_or_else(|| Failure::wrong("an empty list has no greatest or least"))
}

fn bits(count: Datum<'_>) -> Outcome<'_, i128> {
    Some(count.integer()?)
        .filter(|count| (0..64).contains(count))
        .ok_or(Failure::Unsuitable)
}
