//! A whole router, from its start to its stop.

pub(crate) mod router;
pub(crate) mod signals;
