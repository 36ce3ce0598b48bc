//! Functions of lists.

use super::operators::sum;
use super::table::Kind::{Int, Other};
use super::table::{Function, function};
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::expression::workshop::Workshop;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("size", 1..=1, Int, |_, it| Ok(Datum::Int(match it[0] {
        Datum::List(items) => items.len(),
        Datum::Map(entries) => entries.len(),
        Datum::Text(text) => text.chars().count(),
        other => other.bytes()?.len(),
    } as i128))),
    function("sum", 1..=1, Other, |shop, it| it[0].list()?.iter().try_fold(Datum::Int(0), |total, item| sum(total, shop.open(*item)?))),
    function("slice", 3..=3, Other, |_, it| {
        let [start, end] = [it[1].integer()?, it[2].integer()?].map(|bound| bound.try_into().unwrap_or(usize::MAX));
        it[0].list()?.get(start..end).map(Datum::List).ok_or(Failure::Unsuitable)
    }),
    function("reverse", 1..=1, Other, |shop, it| match it[0] {
        Datum::List(items) => shop.list(items.iter().rev().copied()),
        other => shop.text(&String::from_iter(other.text()?.chars().rev())),
    }),
    function("flatten", 1..=1, Other, flatten),
];

fn flatten<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let mut runs = shop.room(it[0].list()?.len())?;
    for item in it[0].list()? {
        let run = shop
            .open(*item)?
            .list()
            .unwrap_or(std::slice::from_ref(item));
        shop.charge(run.len())?;
        runs.push(run);
    }
    shop.list(runs.iter().copied().flatten().copied())
}
