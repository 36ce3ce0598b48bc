//! From one type to another, and to and from encodings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::table::Kind::{Bool, Int, Other, Unknown};
use super::table::{Function, function};
use crate::message::encoding::Encoding;
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::expression::workshop::Workshop;
use crate::routing::matching::number::Number;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("int", 1..=1, Int, |_, it| to_int(it[0])),
    function("uint", 1..=1, Int, |_, it| Datum::whole(Some(to_int(it[0])?.integer()?).filter(|number| *number >= 0))),
    function("double", 1..=1, Other, |_, it| it[0].float().map(Datum::Float)),
    function("bool", 1..=1, Bool, |_, it| to_bool(it[0]).map(Datum::Bool)),
    function("string", 1..=1, Other, |shop, it| shop.spell(it[0]).map(Datum::Text)),
    function("bytes", 1..=1, Other, |_, it| it[0].bytes().map(Datum::Bytes)),
    function("dyn", 1..=1, Unknown, |_, it| Ok(it[0])),
    function("type", 1..=1, Other, |_, it| Ok(Datum::Text(it[0].type_name()))),
    function("base64.encode", 1..=1, Other, |shop, it| shop.text(&STANDARD.encode(it[0].bytes()?))),
    function("base64.decode", 1..=1, Other, |shop, it| {
        let mut decoded = Vec::new();
        Encoding::Base64.decode(it[0].bytes()?, usize::MAX, &mut decoded).or(Err(Failure::Unsuitable))?;
        shop.keep(&decoded).map(Datum::Bytes)
    }),
    function("hex.encode", 1..=1, Other, encode_hex),
    function("hex.decode", 1..=1, Other, decode_hex),
    function("url.encode", 1..=1, Other, |shop, it| {
        shop.text(&String::from_iter(form_urlencoded::byte_serialize(it[0].bytes()?)).replace('+', "%20"))
    }),
    function("json.encode", 1..=1, Other, |shop, it| Datum::Bytes(shop.json_of(it[0])?).text().map(Datum::Text)),
    function("json.decode", 1..=1, Unknown, |_, it| {
        serde_json::from_str::<serde::de::IgnoredAny>(it[0].text()?).or(Err(Failure::Unsuitable))?;
        Ok(Datum::Json(it[0].bytes()?.trim_ascii()))
    }),
];

fn to_int(datum: Datum<'_>) -> Outcome<'_> {
    match datum {
        Datum::Bool(flag) => Ok(Datum::Int(flag.into())),
        Datum::Time(time) => Ok(Datum::Int(time.as_second().into())),
        _ => Datum::whole(match datum.number()? {
            Number::Int(number) => Some(number),
            Number::Float(number) => number.is_finite().then_some(number as i128),
        }),
    }
}

fn to_bool(datum: Datum<'_>) -> Outcome<'_, bool> {
    match datum {
        Datum::Bool(flag) => Ok(flag),
        Datum::Text("t" | "true" | "True" | "TRUE") => Ok(true),
        Datum::Text("f" | "false" | "False" | "FALSE") => Ok(false),
        _ => Ok(datum.float()? != 0.0),
    }
}

fn encode_hex<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let nibbles = it[0]
        .bytes()?
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    shop.text(&String::from_iter(
        nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)),
    ))
}

fn decode_hex<'a>(shop: &mut Workshop<'a>, it: &[Datum<'a>]) -> Outcome<'a> {
    let nibble = |digit: Option<&u8>| char::from(*digit?).to_digit(16);
    let bytes = (it[0].bytes()?.chunks(2))
        .map(|pair| Some((nibble(pair.first())? << 4 | nibble(pair.get(1))?) as u8));
    shop.keep(
        &bytes
            .collect::<Option<Vec<_>>>()
            .ok_or(Failure::Unsuitable)?,
    )
    .map(Datum::Bytes)
}
