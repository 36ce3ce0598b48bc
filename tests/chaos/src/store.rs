//! The store that the replicas share, and its failure.

use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::postgres::Postgres;

use super::topology::Stores;

/// Its processes.
pub enum Store {
    /// One member.
    Etcd(Box<Etcd>),
    /// The primary, and then its standby.
    Postgres(Box<[Postgres; 2]>),
}

impl Store {
    /// Starts them.
    pub fn start(stores: Stores) -> Self {
        match stores {
            Stores::Etcd => Self::Etcd(Etcd::start().into()),
            Stores::Postgres => {
                let primary = Postgres::start();
                let standby = primary.add_standby();
                Self::Postgres(Box::new([primary, standby]))
            }
        }
    }

    /// Those of its two nodes. etcd gives its one twice.
    pub fn ports(&self) -> [u16; 2] {
        match self {
            Self::Etcd(etcd) => [etcd.port(0); 2],
            Self::Postgres(nodes) => nodes.each_ref().map(Postgres::port),
        }
    }

    /// Stops etcd, or crashes the primary.
    pub fn fail(&mut self) {
        match self {
            Self::Etcd(etcd) => etcd.stop(0),
            Self::Postgres(nodes) => nodes[0].crash(),
        }
    }

    /// Starts etcd again, or promotes the standby and gives it a new one in the primary's place.
    pub fn repair(&mut self) {
        match self {
            Self::Etcd(etcd) => etcd.restart(),
            Self::Postgres(nodes) => {
                nodes.swap(0, 1);
                nodes[0].sql("SELECT pg_promote()");
                nodes[1] = nodes[0].add_standby_on(nodes[1].port());
            }
        }
    }
}
