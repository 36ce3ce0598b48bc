//! The places of AMQP 1.0: a virtual host and an address, which is a queue's or a topic's.

use shardbridge_core::ports::Session;
use shardbridge_core::ports::places::{Reads, Site, Writes};

use super::connection::Broker;
use super::hooks::Standard;
use super::source::Inlet;
use super::target::Outlet;
use crate::common::site;

pub fn site(session: &Session<'_>, broker: &Broker) -> Site {
    let mut site = site::of_session(
        "amqp10",
        session,
        &site::authority(&broker.host, broker.port),
    );
    if broker.hostname != broker.host {
        site.name = format!("{}/{}", site.name, broker.hostname);
    }
    site
}

pub fn reads(inlet: &Inlet<Standard>, site: &Site) -> Reads {
    Reads::one(
        site.clone(),
        inlet.capability.unwrap_or_default(),
        &inlet.address,
    )
}

pub fn writes(outlet: &Outlet<Standard>, site: &Site) -> Writes {
    Writes {
        site: site.clone(),
        scope: outlet.capability.unwrap_or_default().into(),
        address: outlet.address.clone(),
        ignores_case: false,
    }
}
