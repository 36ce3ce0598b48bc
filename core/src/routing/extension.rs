//! What a program that embeds the router can plug into it.
//!
//! Match functions and processors run on the shards, for many messages at once, and must not block.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use crate::message::json::{Body, Path};
use crate::message::{Envelope, Value};
use crate::ports::{Transport, cluster, database};

/// Everything that a config can name besides the built-in resolvers and processors.
#[derive(Clone, Default)]
pub struct Extensions {
    /// For `transport: NAME`.
    pub transports: Vec<Arc<dyn Transport>>,
    /// For `resolver: {type: custom, function: NAME}`.
    pub match_functions: BTreeMap<String, Arc<dyn MatchFunction>>,
    /// For a processor with `type: NAME`.
    pub processors: BTreeMap<String, Arc<dyn Processor>>,
    /// For `stores.lease` with `type: etcd`.
    pub etcd: Option<cluster::ReadOptions>,
    /// For a store with `type: postgres`.
    pub postgres: Option<database::ReadOptions>,
}

impl Extensions {
    /// These transports and nothing else.
    pub fn with_transports(transports: impl IntoIterator<Item = Arc<dyn Transport>>) -> Self {
        Self {
            transports: transports.into_iter().collect(),
            ..Self::default()
        }
    }
}

/// Decides whether a message goes to a binding.
///
/// It is asked about the route's bindings in order. The first that matches is selected, or under
/// `fan_out` each that does.
pub trait MatchFunction: Send + Sync {
    /// Whether `message` goes to the binding with this id.
    fn matches(&self, message: &mut Inspection<'_, '_>, binding_id: &str) -> bool;
}

impl<F: Fn(&mut Inspection<'_, '_>, &str) -> bool + Send + Sync> MatchFunction for F {
    fn matches(&self, message: &mut Inspection<'_, '_>, binding_id: &str) -> bool {
        self(message, binding_id)
    }
}

/// A message that is being routed.
pub struct Inspection<'a, 'payload> {
    pub(crate) envelope: &'a Envelope,
    pub(crate) body: &'a mut Body<'payload>,
}

impl<'a> Inspection<'a, '_> {
    /// The message.
    pub fn envelope(&self) -> &'a Envelope {
        self.envelope
    }

    /// A value of the JSON payload, which is parsed once for all rules and functions.
    pub fn json(&mut self, path: &JsonPath) -> Option<Value<'_>> {
        self.body.get(self.envelope, &path.0)
    }
}

/// A compiled path such as `$.order.lines[0]`. Make one with [`str::parse`].
pub struct JsonPath(Path);

/// Why a text is no [`JsonPath`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidJsonPath(String);

impl FromStr for JsonPath {
    type Err = InvalidJsonPath;

    fn from_str(text: &str) -> Result<Self, InvalidJsonPath> {
        Path::parse(text).map(Self).map_err(InvalidJsonPath)
    }
}

/// Changes, filters or redirects a message before the resolver sees it.
pub trait Processor: Send + Sync {
    /// Works on one message. After a redelivery it sees that message again.
    fn process(&self, message: &mut Envelope) -> Processed;
}

impl<F: Fn(&mut Envelope) -> Processed + Send + Sync> Processor for F {
    fn process(&self, message: &mut Envelope) -> Processed {
        self(message)
    }
}

/// What a [`Processor`] makes of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Processed {
    /// It goes on.
    Pass,
    /// It is filtered.
    Drop,
    /// It goes on, and then to the binding with this id, whatever the resolver says.
    RouteTo(Cow<'static, str>),
    /// It cannot be processed, for this reason, and is dead-lettered as it was received.
    Fail(String),
}
