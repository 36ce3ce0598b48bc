//! Bugs that the simulator plants in the engine, to show that its checks can fail. No router plants one.

use std::sync::OnceLock;

/// A bug in the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A spill leaves out what is in the outlet already, which goes on holding its source.
    PartialSpill,
    /// The direct path does not wait for the backlog ahead of it.
    EagerReturn,
    /// Every refusal uses up an attempt.
    HastyBlame,
    /// A claim takes over nothing until a patrol has found it.
    LateTakeover,
}

static PLANTED: OnceLock<Flaw> = OnceLock::new();

impl Flaw {
    /// Plants it in every engine of this process, unless another is planted.
    pub fn plant(self) {
        PLANTED.get_or_init(|| self);
    }

    #[cold]
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(&self)
    }
}
