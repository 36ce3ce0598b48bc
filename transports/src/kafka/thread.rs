//! The library's calls block, so each client lives on a thread of its own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::edge::Down;

/// Tells a thread whether its link is still there.
pub struct Owner(Weak<()>);

impl Owner {
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Runs `work`, which must end once its owner has.
pub async fn run(
    work: impl FnOnce(&Owner) -> Result<(), Down> + Send + 'static,
) -> Result<(), Down> {
    let presence = Arc::new(());
    let owner = Owner(Arc::downgrade(&presence));
    let result = tokio::task::spawn_blocking(move || work(&owner)).await;
    result.unwrap_or_else(|_| Err("its protocol library panicked".into()))
}

/// On such a thread, waits up to `time` for `event`.
pub fn wait<T>(time: Duration, event: impl Future<Output = T>) -> Option<T> {
    Handle::current().block_on(async { tokio::time::timeout(time, event).await.ok() })
}
