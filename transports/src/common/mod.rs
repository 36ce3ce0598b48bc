//! What several protocols need, apart from the network.

#[cfg(any(feature = "http", feature = "postgres"))]
pub(crate) mod blocking;
pub(crate) mod carrier;
#[cfg(test)]
pub(crate) mod checking;
#[cfg(all(test, any(feature = "http", feature = "postgres")))]
pub(crate) mod cluster_contract;
pub(crate) mod poison;
pub(crate) mod quoting;
pub(crate) mod redial;
pub(crate) mod site;
