//! What is known of a condition without a message.

use std::cmp::Ordering;
use std::slice;

use super::{Condition, Test};
use crate::message::Value;
use crate::routing::matching::Field;
use crate::routing::matching::literal::Literal;
use crate::routing::matching::probe::{Cover, Form, LookupKey, Origin, Probe};

const ORDERS: [Ordering; 3] = [Ordering::Less, Ordering::Equal, Ordering::Greater];

impl Condition {
    pub fn field(&self) -> &Field {
        &self.field
    }

    pub fn cover(&self) -> Option<Cover> {
        let keys = match (&self.test, &self.field) {
            // Reading a path for its key would write out all that is nested there.
            (Test::Exists(_), Field::Payload(_)) => return None,
            (Test::Exists(true), _) => vec![(Form::Presence, LookupKey::new())],
            (test, _) => test.equals()?.iter().filter_map(Literal::key).collect(),
        };
        let keys = keys.into_iter().map(|(form, key)| {
            let origin = Origin::Field(self.field.clone());
            (Probe { origin, form }, key)
        });
        Some(Cover::new(keys))
    }

    pub fn identity(&self) -> String {
        let test = match &self.test {
            Test::Equal(literal) => format!("eq {literal:?}"),
            Test::Unequal(literal) => format!("ne {literal:?}"),
            Test::Different(literal) => format!("!= {literal:?}"),
            Test::Prefix(prefix) => format!("prefix {prefix:?}"),
            Test::Contains(finder) => format!("contains {:?}", finder.needle()),
            Test::Regex(pattern) => format!("regex {:?}", pattern.as_str()),
            Test::Order(literal, accepts) => format!("{:?} {literal:?}", ORDERS.map(accepts)),
            Test::Exists(wanted) => format!("exists {wanted}"),
            Test::In(set) => format!("in {:?}", set.literals()),
        };
        format!("match {:?} {test}", self.field)
    }

    /// True only if `wide` holds whenever this does.
    pub fn implies(&self, wide: &Self) -> bool {
        self.field == wide.field && self.test.implies(&wide.test)
    }
}

impl Test {
    /// The values of `eq` or `in`.
    fn equals(&self) -> Option<&[Literal]> {
        match self {
            Self::Equal(literal) => Some(slice::from_ref(literal)),
            Self::In(set) => Some(set.literals()),
            _ => None,
        }
    }

    fn implies(&self, wide: &Self) -> bool {
        match (self, wide) {
            (Self::Exists(narrow), Self::Exists(wide)) => narrow == wide,
            (_, Self::Exists(wide)) => *wide,
            (Self::Prefix(narrow), Self::Prefix(wide)) => narrow.starts_with(wide),
            (Self::Prefix(narrow), Self::Contains(wide)) => wide.find(narrow).is_some(),
            (Self::Contains(narrow), Self::Contains(wide)) => wide.find(narrow.needle()).is_some(),
            (Self::Order(bound, narrow), Self::Order(wide_bound, wide)) => {
                let order = match (bound, wide_bound) {
                    (Literal::Number(left), Literal::Number(right)) => left.compare(*right),
                    (Literal::Text(left), Literal::Text(right)) => Some(left.cmp(right)),
                    _ => None,
                };
                match order {
                    Some(Ordering::Equal) => ORDERS.iter().all(|&side| !narrow(side) || wide(side)),
                    // Both must open away from the wide bound.
                    Some(side) => narrow(side) && wide(side),
                    None => false,
                }
            }
            _ => self
                .equals()
                .is_some_and(|literals| literals.iter().all(|literal| wide.accepts_all(literal))),
        }
    }

    /// True only if this accepts every value that equals `literal`.
    fn accepts_all(&self, literal: &Literal) -> bool {
        match (literal, self) {
            (
                Literal::Text(text),
                Self::Prefix(_)
                | Self::Contains(_)
                | Self::Regex(_)
                | Self::Unequal(Literal::Text(_)),
            ) => self.accepts(Value::Text(text)),
            (
                Literal::Number(number),
                Self::Unequal(Literal::Number(_)) | Self::Order(Literal::Number(_), _),
            ) => self.accepts(number.value()),
            _ => false,
        }
    }
}
