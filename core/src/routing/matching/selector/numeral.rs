//! Java's numeric literals. Every integer is a `long`, with or without its `L`.

use super::Literal;

const MALFORMED: &str = "this is no number; write one like `57`, `5.7`, `7E3` or `0x1F`, or put a \
    name that starts with a digit in double quotes";
const INTEGER_RANGE: &str =
    "this integer does not fit 64 bits; compare it as a string, or add `.0` to make it approximate";
const FLOAT_RANGE: &str = "this number is out of the range of its floating-point type; use a less \
    extreme exponent";

/// The length of the numeral that `text` starts with, and of any letters that cling to it.
pub(super) fn length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_hex = matches!(bytes, [b'0', b'x' | b'X', ..]);
    let exponent = if is_hex { b'p' } else { b'e' };
    (1..bytes.len())
        .find(|&index| match bytes[index] {
            b'+' | b'-' => bytes[index - 1].to_ascii_lowercase() != exponent,
            byte => !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_')),
        })
        .unwrap_or(bytes.len())
}

/// The value of `numeral` after its sign, without which the least `long` could not be written.
pub(super) fn value(numeral: &str, negative: bool) -> Result<Literal, &'static str> {
    let lower = numeral.to_ascii_lowercase();
    let (radix, body) = match lower.split_at_checked(2) {
        Some(("0x", body)) => (16, body),
        Some(("0b", body)) => (2, body),
        _ => (10, lower.as_str()),
    };
    let is_digit = |character: char| character.is_digit(radix);
    let separates_digits = (body.split('_').filter(|group| !group.is_empty()))
        .is_sorted_by(|left, right| left.ends_with(is_digit) && right.starts_with(is_digit));
    if !separates_digits || body.starts_with('_') || body.ends_with('_') {
        return Err(MALFORMED);
    }
    let body = body.replace('_', "");
    let digits = body.strip_suffix('l').unwrap_or(&body);
    if !digits.is_empty() && digits.chars().all(is_digit) {
        return integer(digits, radix, negative).map(Literal::Int);
    }
    let magnitude = float(&body, radix)?;
    Ok(Literal::Float(if negative {
        -magnitude
    } else {
        magnitude
    }))
}

fn integer(digits: &str, radix: u32, negative: bool) -> Result<i64, &'static str> {
    let is_octal = radix == 10 && digits.starts_with('0');
    if is_octal && digits.contains(['8', '9']) {
        return Err("a leading 0 makes a number octal, which has no 8 or 9; remove the 0");
    }
    let radix = if is_octal { 8 } else { radix };
    let magnitude = u64::from_str_radix(digits, radix).map_err(|_| INTEGER_RANGE)?;
    // The other radixes spell bits, so they may set the sign.
    if radix == 10 && magnitude > i64::MAX.unsigned_abs() + u64::from(negative) {
        return Err(INTEGER_RANGE);
    }
    let number = magnitude.cast_signed();
    Ok(if negative {
        number.wrapping_neg()
    } else {
        number
    })
}

fn float(body: &str, radix: u32) -> Result<f64, &'static str> {
    let is_single = body.ends_with('f');
    let body = body.strip_suffix(['f', 'd']).unwrap_or(body);
    let number = match (radix, is_single) {
        (10, true) => body.parse::<f32>().ok().map(f64::from),
        (10, false) => body.parse().ok(),
        (16, true) => hex_float(body).map(|number| f64::from(number as f32)),
        (16, false) => hex_float(body),
        _ => None,
    };
    let number = number.ok_or(MALFORMED)?;
    let mantissa = body.split(if radix == 16 { 'p' } else { 'e' }).next();
    let spells_zero = mantissa.is_some_and(|digits| digits.trim_matches(['0', '.']).is_empty());
    if !number.is_finite() || (number == 0.0 && !spells_zero) {
        return Err(FLOAT_RANGE);
    }
    Ok(number)
}

/// Reads the `1.8p3` of `0x1.8p3`.
fn hex_float(body: &str) -> Option<f64> {
    let (mantissa, exponent) = body.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mantissa = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let exponent = i32::from(exponent.parse::<i16>().ok()?) - 4 * fraction.len() as i32;
    // In two steps, as the whole power may be out of range where the product is not.
    let half = exponent / 2;
    Some(mantissa as f64 * 2_f64.powi(half) * 2_f64.powi(exponent - half))
}
