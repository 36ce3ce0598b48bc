//! Async clients of shared stores, for threads that block.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// A runtime of a client's own, so that no busy transport delays it. It runs only within [`run`](Self::run).
pub struct Blocking(
    /// `None` only while it is dropped.
    Option<Runtime>,
);

impl Blocking {
    /// One that looks up at most so many names at once.
    pub fn new(lookups_max: usize) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder
            .thread_name("store-lookup")
            .max_blocking_threads(lookups_max);
        Ok(Self(Some(builder.enable_all().build()?)))
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.0
            .as_ref()
            .expect("it is not being dropped")
            .block_on(work)
    }
}

impl Drop for Blocking {
    /// A look-up of a name cannot be cancelled, and must not be waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
