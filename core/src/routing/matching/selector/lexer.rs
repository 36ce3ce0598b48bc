//! From a selector's text to its tokens.

use std::sync::LazyLock;

use regex::Regex;

use super::operand::{Arithmetic, Comparison};
use super::{SelectorError, numeral};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    QuotedName(String),
    Text(String),
    Numeral(&'a str),
    Keyword(Keyword),
    Comparison(Comparison),
    Arithmetic(Arithmetic),
    Open,
    Close,
    Comma,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keyword {
    And,
    Between,
    Escape,
    False,
    In,
    Is,
    Like,
    Not,
    Null,
    Or,
    True,
}

const KEYWORDS: [(&str, Keyword); 11] = [
    ("and", Keyword::And),
    ("between", Keyword::Between),
    ("escape", Keyword::Escape),
    ("false", Keyword::False),
    ("in", Keyword::In),
    ("is", Keyword::Is),
    ("like", Keyword::Like),
    ("not", Keyword::Not),
    ("null", Keyword::Null),
    ("or", Keyword::Or),
    ("true", Keyword::True),
];

/// The tokens of `text` with their offsets. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, usize)>, SelectorError> {
    let mut tokens = Vec::new();
    let mut end = 0;
    loop {
        let rest = text[end..].trim_ascii_start();
        if rest.is_empty() {
            tokens.push((Token::End, end));
            return Ok(tokens);
        }
        let offset = text.len() - rest.len();
        let (token, length) = token(rest).map_err(|cause| SelectorError::new(offset, cause))?;
        tokens.push((token, offset));
        end = offset + length;
    }
}

/// The token that `rest` starts with, and its length.
fn token(rest: &str) -> Result<(Token<'_>, usize), &'static str> {
    Ok(match rest.as_bytes() {
        [b'(', ..] => (Token::Open, 1),
        [b')', ..] => (Token::Close, 1),
        [b',', ..] => (Token::Comma, 1),
        [b'+', ..] => (Token::Arithmetic(Arithmetic::Add), 1),
        [b'-', ..] => (Token::Arithmetic(Arithmetic::Subtract), 1),
        [b'*', ..] => (Token::Arithmetic(Arithmetic::Multiply), 1),
        [b'/', ..] => (Token::Arithmetic(Arithmetic::Divide), 1),
        [b'<', b'>', ..] => (Token::Comparison(Comparison::NotEqual), 2),
        [b'<', b'=', ..] => (Token::Comparison(Comparison::LessOrEqual), 2),
        [b'>', b'=', ..] => (Token::Comparison(Comparison::GreaterOrEqual), 2),
        [b'=', b'=', ..] => return Err("`==` is no operator; write `=`"),
        [b'<', ..] => (Token::Comparison(Comparison::Less), 1),
        [b'>', ..] => (Token::Comparison(Comparison::Greater), 1),
        [b'=', ..] => (Token::Comparison(Comparison::Equal), 1),
        [b'\'', ..] => {
            let (text, length) = quoted(rest, "'").ok_or(
                "this string never ends; close it with `'`, and write `''` for a quote inside it",
            )?;
            (Token::Text(text), length)
        }
        [b'"', ..] => match quoted(rest, "\"").ok_or("this name never ends; close it with `\"`")? {
            (name, _) if name.is_empty() => {
                return Err("this name is empty; write `''` for the empty string");
            }
            (name, length) => (Token::QuotedName(name), length),
        },
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let length = numeral::length(rest);
            (Token::Numeral(&rest[..length]), length)
        }
        [b'$', b'.' | b'[', ..] => {
            return Err("a selector cannot read the payload; test the path under `match`");
        }
        _ => match &rest[..name_length(rest)] {
            "" => return Err(stray(rest)),
            name => (word(name), name.len()),
        },
    })
}

fn word(name: &str) -> Token<'_> {
    let keyword = KEYWORDS
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(name));
    keyword.map_or(Token::Name(name), |(_, keyword)| Token::Keyword(*keyword))
}

/// Whether `name` could stand without quotes.
pub(super) fn is_plain_name(name: &str) -> bool {
    name_length(name) == name.len() && matches!(word(name), Token::Name(_))
}

/// The length of the Java identifier that `text` starts with, or 0.
fn name_length(text: &str) -> usize {
    // Java's classes, less the invisible characters that it would ignore.
    static JAVA_IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[\pL\p{Nl}\p{Sc}\p{Pc}][\pL\p{Nl}\p{Sc}\p{Pc}\p{Nd}\p{Mc}\p{Mn}]*")
            .expect("the pattern is valid")
    });
    let ascii = (text.bytes())
        .take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$'))
        .count();
    match text.as_bytes() {
        [b'0'..=b'9', ..] => 0,
        bytes if bytes.get(ascii).is_none_or(u8::is_ascii) => ascii,
        _ => JAVA_IDENTIFIER.find(text).map_or(0, |name| name.end()),
    }
}

/// What the `quote` at the start of `rest` encloses, and the length with both quotes.
fn quoted(rest: &str, quote: &str) -> Option<(String, usize)> {
    let mut content = String::new();
    let mut remaining = &rest[1..];
    loop {
        let (part, after) = remaining.split_once(quote)?;
        content.push_str(part);
        let Some(after_doubled) = after.strip_prefix(quote) else {
            return Some((content, rest.len() - after.len()));
        };
        content.push_str(quote);
        remaining = after_doubled;
    }
}

/// Why `rest` starts no token, by what its writer probably meant.
fn stray(rest: &str) -> &'static str {
    match rest.chars().next().unwrap_or_default() {
        '!' if rest.starts_with("!=") => "`!=` is no operator; write `<>`",
        '!' => "`!` is no operator; write `NOT`",
        '&' => "`&` is no operator; write `AND`",
        '|' => "`|` is no operator; write `OR`",
        '%' => "`%` is no operator; for a pattern write `name LIKE 'a%'`",
        '[' | ']' => "square brackets have no meaning; write a list as `('a', 'b')`",
        '‘' | '’' | '“' | '”' | '`' => {
            "this is not a plain quote; write `'` around a string and `\"` around a name"
        }
        space if space.is_whitespace() => "this is not an ordinary space; replace it with one",
        _ => {
            "this character may stand only in quotes; write a string as `'a.b'`, and a header's \
            whole name as `\"a.b\"`"
        }
    }
}
