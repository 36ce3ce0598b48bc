//! A config's `tests`: messages, and what their routes are expected to make of them.
//!
//! Run a [`Case`]'s message through its route, and give the result to [`Case::differences`].

mod compare;
mod message;
mod read;

use std::sync::Arc;

use crate::message::Envelope;
use crate::routing::Route;
use crate::syntax::Position;
use message::Parts;

/// An entry of `tests`.
#[derive(Clone)]
pub struct Case {
    /// Its name.
    pub name: String,
    /// The route that it tests.
    pub route: Arc<Route>,
    /// The message as it arrives.
    pub message: Envelope,
    expected: Expected,
}

/// One way in which a result is not the expected one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Where the config states the expectation.
    pub position: Position,
    /// What was expected, and what was found.
    pub message: String,
}

/// A case's `expect`. What is absent is not compared.
#[derive(Clone)]
struct Expected {
    position: Position,
    outcome: Option<Placed<&'static str>>,
    reason: Option<Placed<String>>,
    deliveries: Option<Placed<Vec<Placed<Delivery>>>>,
}

#[derive(Clone)]
struct Delivery {
    /// A position in the route's bindings.
    binding: u32,
    address: Option<Placed<String>>,
    message: Option<Parts>,
    without_headers: Vec<Placed<String>>,
}

/// A value, and where the config has it.
type Placed<T> = (Position, T);
