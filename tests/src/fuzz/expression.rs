//! A `when` that is lowered to conditions agrees with the machine. An input is an expression, a header, and a payload.

use shardbridge_core::fuzzing::Cel;
use shardbridge_core::message::{Envelope, Value};

use super::{FuzzTarget, assert_printable, fields, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "expression",
    check,
    seeds: || owned(SEEDS),
    tokens: b"payload payload.a headers.h levels now && || == != < >= in ! - + * / % ? : ( ) [ ] { } , ' '5' 'x' 5 -0.5 1e308 \
        9223372036854775807 true null has( .map(x,x) .all(x, .size() .split('') .?a .orValue( string( timestamp( \xc3\xa9",
};

const SEEDS: &[&str] = &[
    "payload.a > 5 && (headers.h == 'x' || payload.b != 'y')\nx\n{\"a\": 7, \"b\": \"y\"}",
    "payload.a in [1, '2', null, true] || 3 <= headers.h || has(payload.c.d)\n5\n{\"a\": \"2\"}",
    "payload.a.map(x, x * 2 / 3).sum() >= math.round(1.55, 1)\n\n{\"a\": [1, 2.5, \"3\"]}",
    "'%s %.1f'.format([{'k': payload}, 2]).substring(1, 4).replace('k', headers.h) < 'z'\né\n[1]",
    "(timestamp(payload.t) + duration('1h')).strftime('%H', '+02:00').matches('^0')\n\n{\"t\": 5}",
];

fn check(input: &[u8]) -> bool {
    let [text, header, payload] = fields(input);
    let Ok(Ok(expression)) = str::from_utf8(text)
        .map(|text| Cel::parse(text).inspect_err(|message| assert_printable(message)))
    else {
        return false;
    };
    let mut envelope = Envelope::new(payload.to_vec());
    envelope.set_header("h", Value::text_or_bytes(header));
    if let [Some(matches), Some(is_true)] = expression.verdicts(&envelope) {
        assert_eq!(matches, is_true);
    }
    true
}
