//! The account that [`Route::explain`](super::Route::explain) gives of a decision.

use serde::Serialize;

pub use super::matching::Check;

/// The steps that one message went through, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Trace {
    /// The steps.
    pub steps: Vec<Step>,
}

/// One thing that a route tried or did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    /// `processor`, `piece`, `override`, `source`, `rule`, `header_map`, `resolver`, `default`, `address` or `loop`.
    pub stage: &'static str,
    /// Which one, such as `rule 2 (to-eu)`.
    pub name: String,
    /// The tests that it ran, up to the one that decided.
    pub checks: Vec<Check>,
    /// What came of it.
    pub verdict: String,
}

impl Trace {
    pub(crate) fn push(
        &mut self,
        stage: &'static str,
        name: impl Into<String>,
        checks: Vec<Check>,
        verdict: impl Into<String>,
    ) {
        self.steps.push(Step {
            stage,
            name: name.into(),
            checks,
            verdict: verdict.into(),
        });
    }
}
