//! What the compiler knows of a function.

use std::fmt;
use std::ops::RangeInclusive;

use crate::routing::matching::expression::datum::{Datum, Outcome};
use crate::routing::matching::expression::workshop::Workshop;

/// What is known of a value without a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::routing::matching) enum Kind {
    Unknown,
    Bool,
    Int,
    /// Neither of those two.
    Other,
}

/// Its arguments, of which the receiver of a method is the first, are as many as it says, and no JSON text.
type Call = for<'a> fn(&mut Workshop<'a>, &[Datum<'a>]) -> Outcome<'a>;

pub(in crate::routing::matching::expression) struct Function {
    pub name: &'static str,
    pub arguments: RangeInclusive<usize>,
    pub gives: Kind,
    /// The position of the argument that names a time zone.
    pub zone: Option<usize>,
    pub call: Call,
}

pub(super) const fn function(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    gives: Kind,
    call: Call,
) -> Function {
    Function {
        name,
        arguments,
        gives,
        zone: None,
        call,
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
