//! A compiled expression.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::datum::Datum;
use super::functions::{Function, Kind};
use crate::routing::matching::field::Field;
use crate::routing::matching::pattern::Pattern;

#[derive(Clone, Debug)]
pub(super) enum Node {
    Scalar(Datum<'static>),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    Zone(TimeZone),
    /// A part of the message, and how it is written. Of the payload, only this is decoded.
    Field(Field, Box<str>),
    Has(Field, Box<str>),
    Headers,
    Properties,
    /// With the separator of the receiver.
    Levels(char),
    Now,
    /// The variable of a loop, counted from the outermost.
    Local(usize),
    /// Each item with whether it is left out where it is missing.
    List(Vec<(Self, bool)>),
    Map(Vec<(Self, Self, bool)>),
    /// `||` if true, and `&&` if false: the value of either side that settles it.
    Logic(bool, Box<[Self; 2]>),
    Choice(Box<[Self; 3]>),
    /// The second where the first is missing.
    OrValue(Box<[Self; 2]>),
    IsPresent(Box<Self>),
    Call(&'static Function, Vec<Self>),
    Matches(Box<Self>, Arc<Pattern>),
    Loop(Box<Loop>),
}

/// `all`, `exists`, `exists_one`, `map` or `filter`.
#[derive(Clone, Debug)]
pub(super) struct Loop {
    pub range: Node,
    pub test: Option<Node>,
    pub result: Gathering,
}

#[derive(Clone, Debug)]
pub(super) enum Gathering {
    /// As [`Node::Logic`], over the tests of all items.
    Logic(bool),
    ExactlyOne,
    List(Node),
}

impl Node {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Scalar(Datum::Bool(_))
            | Self::Has(..)
            | Self::Logic(..)
            | Self::IsPresent(_)
            | Self::Matches(..) => Kind::Bool,
            Self::Scalar(Datum::Int(_)) => Kind::Int,
            Self::Field(Field::Source | Field::Subject, _) => Kind::Other,
            Self::Field(..) | Self::Local(_) | Self::OrValue(_) => Kind::Unknown,
            Self::Choice(parts) => Some(parts[1].kind())
                .filter(|kind| *kind == parts[2].kind())
                .unwrap_or(Kind::Unknown),
            Self::Call(function, operands)
                if matches!(function.name, "+" | "-" | "*" | "%") && Self::are_ints(operands) =>
            {
                Kind::Int
            }
            Self::Call(function, _) => function.gives,
            Self::Loop(each) if !matches!(each.result, Gathering::List(_)) => Kind::Bool,
            _ => Kind::Other,
        }
    }

    pub fn are_ints(nodes: &[Self]) -> bool {
        nodes.iter().all(|node| node.kind() == Kind::Int)
    }

    /// Its value, if it is a literal.
    #[inline]
    pub fn literal(&self) -> Option<Datum<'_>> {
        match self {
            Self::Scalar(datum) => Some(*datum),
            Self::Text(text) => Some(Datum::Text(text)),
            Self::Bytes(bytes) => Some(Datum::Bytes(bytes)),
            Self::Zone(zone) => Some(Datum::Zone(zone)),
            _ => None,
        }
    }

    /// Shows `visit` this node and all within it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        let children: Vec<&Self> = match self {
            Self::List(items) => items.iter().map(|(item, _)| item).collect(),
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, value, _)| [key, value])
                .collect(),
            Self::Logic(_, parts) | Self::OrValue(parts) => parts.iter().collect(),
            Self::Choice(parts) => parts.iter().collect(),
            Self::Call(_, operands) => operands.iter().collect(),
            Self::IsPresent(inner) | Self::Matches(inner, _) => vec![inner],
            Self::Loop(each) => {
                let item = if let Gathering::List(item) = &each.result {
                    Some(item)
                } else {
                    None
                };
                [Some(&each.range), each.test.as_ref(), item]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            _ => Vec::new(),
        };
        children.into_iter().for_each(|child| child.walk(visit));
    }
}
