//! Where a receiver reads and a sender writes, so that loops can be found and stopped.
//!
//! A place is a broker, a scope within it such as an exchange, and an exact address. Two names for
//! one place cost an extra copy, but one name for two places loses a message: in doubt, names differ.

pub use super::pattern::Pattern;

/// A broker, as one session or endpoint reaches it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The protocol and the broker, the same in every router. It holds no secret.
    pub name: String,
    /// The id of the session, if there is one.
    pub session: Option<String>,
    /// Whether another network may have another broker of this name.
    pub is_local: bool,
    /// What tells this reader from those of other deployments, and is the same for its replicas.
    pub reader: String,
    /// Why headers cannot pass, and the fix, if they cannot.
    pub marker_gap: Option<String>,
}

impl Site {
    /// A broker that carries headers.
    pub fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

/// What a receiver reads.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    /// Its broker.
    pub site: Site,
    /// The scope of its messages, unless each has [its own](crate::message::envelope::Draft::source_scope).
    pub scope: Option<String>,
    /// The address that its messages were sent to, in lower case if the broker ignores case, where
    /// that is not their source.
    pub address: Option<String>,
    /// The ways into it that the config shows.
    pub inflows: Vec<Inflow>,
}

impl Reads {
    /// A receiver of one address, which is the source of its messages.
    pub fn one(site: Site, scope: &str, address: &str) -> Self {
        Self {
            site,
            scope: Some(scope.into()),
            address: None,
            inflows: vec![Inflow::new(scope, Pattern::exact(address))],
        }
    }
}

/// Addresses whose messages reach a receiver.
#[derive(Clone, Debug)]
pub struct Inflow {
    /// Their scope.
    pub scope: String,
    /// The addresses.
    pub pattern: Pattern,
    /// Whether the broker withholds what the receiver's own session sends.
    pub skips_own_session: bool,
}

impl Inflow {
    /// Addresses that reach the receiver whoever sends to them.
    pub fn new(scope: &str, pattern: Pattern) -> Self {
        Self {
            scope: scope.into(),
            pattern,
            skips_own_session: false,
        }
    }
}

/// Where a sender writes.
#[derive(Clone, Debug, Default)]
pub struct Writes {
    /// Its broker.
    pub site: Site,
    /// The scope of its addresses.
    pub scope: String,
    /// The only address that it sends to, whatever the binding says, if it has one.
    pub address: Option<String>,
    /// Whether the broker ignores the letter case of addresses.
    pub ignores_case: bool,
}
