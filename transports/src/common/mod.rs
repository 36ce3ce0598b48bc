//! What several protocols need, apart from the network.

pub(crate) mod carrier;
pub(crate) mod poison;
pub(crate) mod redial;
pub(crate) mod site;
