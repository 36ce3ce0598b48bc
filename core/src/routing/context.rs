//! What a route is read with.

use std::sync::Arc;

use super::extension::Extensions;
use super::{Binding, Chain, Policy};
use crate::message::Limits;
use crate::ports::ReceiverPlan;

/// What a route refers to, already read.
pub struct RouteContext<'a> {
    /// The receiver of its `receiver_id`.
    pub receiver: &'a ReceiverPlan,
    /// Its `bindings`, in order.
    pub bindings: Vec<Arc<Binding>>,
    /// Its `processors`.
    pub processors: Chain,
    /// The limits on messages.
    pub limits: Limits,
    /// Its `policy`.
    pub policy: Policy,
    /// The match functions and processors that it may name.
    pub extensions: &'a Extensions,
}
