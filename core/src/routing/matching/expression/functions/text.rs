//! Functions of text. Positions count characters, from 0.

use super::table::Kind::{Bool, Int, Other};
use super::table::{Function, function};
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::expression::workshop::Workshop;

/// More decimals than this tell nothing about a double.
const PRECISION_MAX: usize = 20;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("contains", 2..=2, Bool, |_, it| Ok(Datum::Bool(it[0].text()?.contains(it[1].text()?)))),
    function("startsWith", 2..=2, Bool, |_, it| Ok(Datum::Bool(it[0].text()?.starts_with(it[1].text()?)))),
    function("endsWith", 2..=2, Bool, |_, it| Ok(Datum::Bool(it[0].text()?.ends_with(it[1].text()?)))),
    function("lowerAscii", 1..=1, Other, |shop, it| shop.text(&it[0].text()?.to_ascii_lowercase())),
    function("upperAscii", 1..=1, Other, |shop, it| shop.text(&it[0].text()?.to_ascii_uppercase())),
    function("trim", 1..=1, Other, |_, it| Ok(Datum::Text(it[0].text()?.trim()))),
    function("indexOf", 2..=2, Int, |_, it| Ok(position(it[0].text()?, it[0].text()?.find(it[1].text()?)))),
    function("lastIndexOf", 2..=2, Int, |_, it| Ok(position(it[0].text()?, it[0].text()?.rfind(it[1].text()?)))),
    function("charAt", 2..=2, Other, |_, it| {
        let rest = &it[0].text()?[offset(it[0].text()?, it[1])?..];
        Ok(Datum::Text(&rest[..rest.chars().next().map_or(0, char::len_utf8)]))
    }),
    function("substring", 2..=3, Other, |_, it| {
        let text = it[0].text()?;
        let end = it.get(2).map_or(Ok(text.len()), |end| offset(text, *end))?;
        text.get(offset(text, it[1])?..end).map(Datum::Text).ok_or(Failure::Unsuitable)
    }),
    function("split", 2..=3, Other, |shop, it| match (it[0].text()?, it[1].text()?) {
        (text, "") => shop.list(text.split_inclusive(|_| true).map(Datum::Text)),
        (text, separator) => shop.list(text.splitn(limit(it.get(2))?, separator).map(Datum::Text)),
    }),
    function("replace", 3..=4, Other, |shop, it| {
        shop.join(it[0].text()?.splitn(limit(it.get(3))?.saturating_add(1), it[1].text()?), it[2].text()?)
    }),
    function("join", 1..=2, Other, join),
    function("format", 2..=2, Other, format),
];

fn position<'a>(text: &str, offset: Option<usize>) -> Datum<'a> {
    Datum::Int(offset.map_or(-1, |offset| text[..offset].chars().count() as i128))
}

fn offset<'a>(text: &str, position: Datum<'a>) -> Outcome<'a, usize> {
    let mut offsets = text
        .char_indices()
        .map(|(offset, _)| offset)
        .chain([text.len()]);
    (usize::try_from(position.integer()?)
        .ok()
        .and_then(|position| offsets.nth(position)))
    .ok_or(Failure::Unsuitable)
}

/// A negative count, or none, is no limit.
fn limit<'a>(count: Option<&Datum<'a>>) -> Outcome<'a, usize> {
    Ok(count
        .map_or(Ok(-1), |count| count.integer())?
        .try_into()
        .unwrap_or(usize::MAX))
}

fn join<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let mut parts = shop.room(it[0].list()?.len())?;
    for item in it[0].list()? {
        parts.push(shop.spell(*item)?);
    }
    shop.join(
        parts.iter().copied(),
        it.get(1).map_or(Ok(""), |separator| separator.text())?,
    )
}

fn format<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let (mut rest, mut values) = (it[0].text()?, it[1].list()?.iter());
    let mut parts = shop.room(2 * rest.matches('%').count() + 1)?;
    while let Some((before, clause)) = rest.split_once('%') {
        let verb = clause.trim_start_matches(|next: char| next == '.' || next.is_ascii_digit());
        let precision = clause[..clause.len() - verb.len()]
            .strip_prefix('.')
            .and_then(|digits| digits.parse().ok());
        let mut next = || shop.open(*values.next().ok_or(Failure::Unsuitable)?);
        let part = match (verb.bytes().next(), precision, verb.len() == clause.len()) {
            (Some(b'%'), _, true) => "%",
            (Some(b's'), _, true) => next().and_then(|value| shop.spell(value))?,
            (Some(b'd'), _, true) => next()?.integer().and_then(|number| shop.display(number))?,
            (Some(b'x'), _, true) => next()?
                .integer()
                .and_then(|number| shop.display(format_args!("{number:x}")))?,
            (Some(b'f'), None, true) | (Some(b'f'), Some(..=PRECISION_MAX), _) => {
                let (number, precision) = (next()?.float()?, precision.unwrap_or(6));
                shop.display(format_args!("{number:.precision$}"))?
            }
            _ => return Err(Failure::wrong("`format` takes %s, %d, %x, %f, %.2f and %%")),
        };
        parts.extend([before, part]);
        rest = &verb[1..];
    }
    parts.push(rest);
    shop.join(parts.iter().copied(), "")
}
