//! A compiled config: everything checked, parsed and resolved, ready for the engine.

pub mod cases;
mod departed;

pub use departed::DepartedBridges;

use std::sync::Arc;

use self::cases::Case;
use crate::bridges::{Bridge, BridgesFile};
use crate::ports::LinkPlan;
use crate::ports::settings::Settings;
use crate::routing::Route;
use crate::syntax::ValueFile;

/// A compiled config.
#[derive(Clone)]
pub struct Plan {
    /// The router's own settings.
    pub settings: Settings,
    /// The links that the routes use.
    pub links: Vec<PlannedLink>,
    /// The routes, in the order of the file. Several may share a receiver.
    pub routes: Vec<Arc<Route>>,
    /// The entries of `tests`, which the engine does not look at.
    pub cases: Vec<Case>,
    /// The bridges, if the config has that section. They are among the routes.
    pub bridges: Option<BridgesPlan>,
    /// The files of its `${file:PATH}` values.
    pub value_files: Vec<ValueFile>,
    /// The files under its `include`, in the order by which positions count them.
    pub included: Vec<IncludedFile>,
}

/// A file that a config includes, as it was when it was read.
#[derive(Clone, PartialEq, Eq)]
pub struct IncludedFile {
    /// Where it is.
    pub path: std::path::PathBuf,
    /// What it said.
    pub bytes: Vec<u8>,
}

/// What the bridges of a plan were compiled from.
#[derive(Clone)]
pub struct BridgesPlan {
    /// Where the file is.
    pub path: std::path::PathBuf,
    /// What it says.
    pub file: BridgesFile,
    /// The deleted bridges that still route what their sources hold.
    pub retiring: Vec<Bridge>,
    /// For the backlogs of those that were deleted before this run.
    pub departed: Arc<self::DepartedBridges>,
}

/// A transport's plan for a link, with what the config says of it besides.
#[derive(Clone)]
pub struct PlannedLink {
    /// The transport's plan.
    pub plan: LinkPlan,
    /// The id of its session, if that has `session_mode: exclusive`.
    pub exclusive_session: Option<String>,
    /// Tells a reload whether it has changed.
    pub fingerprint: Fingerprint,
}

/// Hashes of the entries that a link is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of its session and its transport.
    pub session: u64,
    /// Of its receivers and senders, in order.
    pub endpoints: u64,
}

impl std::ops::Deref for PlannedLink {
    type Target = LinkPlan;

    fn deref(&self) -> &LinkPlan {
        &self.plan
    }
}
