//! Deciding where a message goes.
//!
//! A [`Route`] is compiled once and shared by all shards. Each shard lends it a [`Workspace`], in
//! which [`Route::decide`] leaves a [`Dispatch`] for every [`Binding`] that it selects.

pub(crate) mod admission;
mod binding;
mod context;
mod decision;
mod dry_run;
pub mod extension;
mod fixed_addresses;
pub(crate) mod loops;
pub(crate) mod matching;
mod message_selector;
mod policy;
pub(crate) mod processor;
mod rate_limit;
mod read;
mod resolver;
mod route;
mod shard_key;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod text_template;
mod trace;
mod way;

pub use self::processor::{Chain, Claim};
pub use self::template::Address;
pub use binding::Binding;
pub use binding::Dispatch;
pub use context::RouteContext;
pub use decision::{Piece, Verdict, Workspace};
pub use dry_run::DryRun;
pub use message_selector::MessageSelector;
pub use policy::{DeliveryMode, Disposal, Ordering, POLICY_KEYS, Policy};
pub use rate_limit::RateLimit;
pub(crate) use resolver::SourceBridges;
pub use route::Route;
pub use text_template::TextTemplate;
pub use trace::{Check, Step, Trace};
pub use way::Redo;
