//! Turning comparisons with literals into conditions of `match`, which are indexed and need no machine.
//!
//! `a && b` is true just if both are, and `a || b` just if one is, whatever fails. So each part can stand alone.

use std::cmp::Ordering;

use super::datum::Datum;
use super::tree::Node;
use crate::routing::matching::condition::{Condition, Test};
use crate::routing::matching::field::Field;
use crate::routing::matching::literal::{Literal, LiteralSet};
use crate::routing::matching::number::Number;

pub(in crate::routing::matching) enum Lowered<T> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Condition(Condition),
    Other(T),
}

pub(super) fn lower<T>(
    node: &Node,
    has_text_headers: bool,
    other: &impl Fn(&Node) -> T,
) -> Lowered<T> {
    let Node::Logic(is_any, sides) = node else {
        let condition = test_of(node, has_text_headers)
            .map(|(field, test)| Condition::new(field.clone(), test));
        return condition.map_or_else(|| Lowered::Other(other(node)), Lowered::Condition);
    };
    let parts =
        sides.iter().flat_map(
            |side| match (lower(side, has_text_headers, other), is_any) {
                (Lowered::All(parts), false) | (Lowered::Any(parts), true) => parts,
                (part, _) => vec![part],
            },
        );
    let join = if *is_any { Lowered::Any } else { Lowered::All };
    join(parts.collect())
}

fn test_of(node: &Node, has_text_headers: bool) -> Option<(&Field, Test)> {
    let (operator, field, operand, is_flipped) = match node {
        Node::Has(field, _) => return Some((field, Test::Exists(true))),
        Node::Field(field, _) => return Some((field, Test::Equal(Literal::Bool(true)))),
        Node::Call(function, operands) => match &operands[..] {
            [Node::Field(field, _), operand] => (function.name, field, operand, false),
            [operand, Node::Field(field, _)] => (function.name, field, operand, true),
            _ => return None,
        },
        _ => return None,
    };
    let is_text = match field {
        // An empty payload is missing to a condition, and empty text here.
        Field::Payload(path) if path.is_root() => return None,
        Field::Source => true,
        Field::Header(_) => has_text_headers,
        _ => false,
    };
    let order = |accepts: fn(Ordering) -> bool| match literal(operand, false)? {
        Literal::Null | Literal::Bool(_) => None,
        bound => Some(Test::Order(bound, accepts)),
    };
    let test = match (operator, is_flipped, operand) {
        ("==", ..) => Test::Equal(literal(operand, is_text)?),
        ("!=", ..) => Test::Different(literal(operand, is_text)?),
        (">", false, _) | ("<", true, _) => order(Ordering::is_gt)?,
        (">=", false, _) | ("<=", true, _) => order(Ordering::is_ge)?,
        ("<", false, _) | (">", true, _) => order(Ordering::is_lt)?,
        ("<=", false, _) | (">=", true, _) => order(Ordering::is_le)?,
        ("in", false, Node::List(items)) => {
            let literals = items.iter().map(|(item, _)| literal(item, is_text));
            Test::In(LiteralSet::new(literals.collect::<Option<_>>()?))
        }
        ("startsWith", false, Node::Text(prefix)) if is_text => {
            Test::Prefix(prefix.as_bytes().into())
        }
        _ => return None,
    };
    Some((field, test))
}

/// A condition compares text with the text of any value. So text is taken only if no other value has it.
fn literal(node: &Node, field_is_text: bool) -> Option<Literal> {
    Some(match node.literal()? {
        Datum::Null => Literal::Null,
        Datum::Bool(flag) => Literal::Bool(flag),
        Datum::Int(number) => Literal::Number(Number::Int(number)),
        Datum::Float(number) if number.is_finite() => Literal::Number(Number::Float(number)),
        Datum::Text(text) => {
            let is_other = text.parse::<f64>().is_ok()
                || matches!(text, "true" | "false")
                || text.starts_with(['[', '{']);
            (field_is_text || !is_other).then(|| Literal::Text(text.as_bytes().into()))?
        }
        _ => return None,
    })
}
