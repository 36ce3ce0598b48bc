//! What tells a replica, its data directory and its process from others.

/// Who a [`Coordinator`](super::Coordinator) speaks for.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The replica's name.
    pub instance_id: String,
    /// Names the lock that this process holds. No two live processes may ever share it, so finding
    /// it in the store proves that whoever put it there has no fence left.
    pub lock_id: String,
    /// Names the content of the data directory, so a copy has the same. It has no `/`.
    pub directory_id: String,
    /// Where that directory is, for people.
    pub directory_path: String,
}

impl Identity {
    /// A replica whose lock and directory go by its own name, for tests and simulators.
    pub fn named(name: &str) -> Self {
        Self {
            instance_id: name.to_owned(),
            lock_id: name.to_owned(),
            directory_id: name.to_owned(),
            directory_path: name.to_owned(),
        }
    }
}
