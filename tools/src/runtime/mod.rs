//! What changes a running engine: reloads and the ownership of sessions, and the notices of that to a service manager.

pub(crate) mod coordination;
pub(crate) mod notify;
pub(crate) mod places;
pub(crate) mod reload;
