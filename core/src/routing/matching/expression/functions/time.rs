//! Functions of timestamps and durations. Without a time zone they take UTC.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::table::Kind::{Int, Other};
use super::table::{Function, function};
use crate::routing::matching::expression::datum::{Datum, Failure, Outcome};
use crate::routing::matching::number::Number;

/// More than any one conversion of `strftime` gives for each of its bytes.
const STRFTIME_GROWTH: usize = 64;

macro_rules! part {
    ($name:literal, $of_time:expr, $of_span:expr) => {
        Function {
            zone: Some(1),
            ..function($name, 1..=2, Int, |_, it| part(it, $of_time, $of_span))
        }
    };
}

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    function("timestamp", 1..=1, Other, |_, it| from_unix(it[0], 1_000_000_000).or_else(|_| it[0].time().map(Datum::Time))),
    function("fromUnixMillis", 1..=1, Other, |_, it| from_unix(it[0], 1_000_000)),
    function("unixMillis", 1..=1, Int, |_, it| Ok(Datum::Int(it[0].time()?.as_millisecond().into()))),
    function("duration", 1..=1, Other, |_, it| match it[0] {
        Datum::Span(_) => Ok(it[0]),
        other => other.text()?.parse().map(Datum::Span).or(Err(Failure::Unsuitable)),
    }),
    Function { zone: Some(2), ..function("strftime", 2..=3, Other, |shop, it| {
        shop.charge(it[1].size_bytes() * STRFTIME_GROWTH)?;
        shop.text(&jiff::fmt::strtime::format(it[1].text()?, &zoned(it[0], it.get(2))?).or(Err(Failure::Unsuitable))?)
    }) },
    part!("getFullYear", |time| time.year(), None),
    part!("getMonth", |time| i16::from(time.month()) - 1, None),
    part!("getDate", |time| time.day().into(), None),
    part!("getDayOfMonth", |time| i16::from(time.day()) - 1, None),
    part!("getDayOfYear", |time| time.day_of_year() - 1, None),
    part!("getDayOfWeek", |time| time.weekday().to_sunday_zero_offset().into(), None),
    part!("getHours", |time| time.hour().into(), Some(SignedDuration::from_hours(1))),
    part!("getMinutes", |time| time.minute().into(), Some(SignedDuration::from_mins(1))),
    part!("getSeconds", |time| time.second().into(), Some(SignedDuration::from_secs(1))),
    part!("getMilliseconds", |time| time.millisecond(), Some(SignedDuration::from_millis(1))),
];

fn from_unix(count: Datum<'_>, unit_ns: i128) -> Outcome<'_> {
    let unix_ns = match count.number()? {
        Number::Int(count) => count.saturating_mul(unit_ns),
        // A double has no digits to spare below the microsecond.
        Number::Float(count) if count.is_finite() => {
            ((count * unit_ns as f64 / 1e3).round() as i128).saturating_mul(1000)
        }
        Number::Float(_) => return Err(Failure::Unsuitable),
    };
    let is_in_range =
        (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(&unix_ns);
    let time = is_in_range
        .then(|| Timestamp::from_nanosecond(unix_ns).ok())
        .flatten();
    time.map(Datum::Time).ok_or(Failure::Unsuitable)
}

fn zoned<'a>(time: Datum<'a>, zone: Option<&Datum<'a>>) -> Outcome<'a, ZonedDateTime> {
    Ok(time.time()?.to_zoned_datetime(match zone {
        Some(Datum::Zone(zone)) => (*zone).clone(),
        _ => TimeZone::UTC,
    }))
}

/// A field of a time, or how many whole `unit`s a duration has.
fn part<'a>(
    it: &[Datum<'a>],
    of_time: fn(&ZonedDateTime) -> i16,
    unit: Option<SignedDuration>,
) -> Outcome<'a> {
    Ok(Datum::Int(match (it[0], unit) {
        (Datum::Span(span), Some(unit)) => span.as_nanos() / unit.as_nanos(),
        (time, _) => of_time(&zoned(time, it.get(1))?).into(),
    }))
}
