//! The transport's part of the config. Readers report problems and carry on.

mod keys;
mod session;

use std::sync::Arc;

use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{Endpoint, Sender};
use shardbridge_core::syntax::{Section, Setting};

use super::connection::Broker;
use super::hooks::Standard;
use super::source::Inlet;
use super::target::{LINKS_MAX, Outlet};
pub use keys::KEYS;
pub use session::read_broker;

const ADDRESS_BYTES_MAX: usize = 2048;
const QUEUE: &str = "queue";
const TOPIC: &str = "topic";

pub fn read_inlet(endpoint: &Endpoint<'_>, broker: &Arc<Broker>) -> Inlet<Standard> {
    let section = endpoint.options.section("receiver");
    if section.get("address").is_none() {
        section.error(
            "`options.receiver.address` is missing; add it, as in `address: /queues/orders`",
        );
    }
    if let Some(setting) = section.get("durability_mode")
        && setting.integer(0..=2_u8).is_some_and(|mode| mode > 0)
    {
        setting.error(
            "durable subscriptions are not supported; create the subscription's queue at the broker, and name that in `address`",
        );
    }
    let capability = read_capability(&section);
    if let Some(setting) = section.get("routing").filter(|_| capability == TOPIC) {
        setting.warn(
            "what a topic gets while the router is away or has not yet settled is lost; receive from a queue to keep it",
        );
    }
    Inlet {
        name: format!("receiver {:?}", endpoint.id),
        broker: broker.clone(),
        profile: Arc::new(Standard::new(broker)),
        address: (section.get("address").and_then(read_address)).unwrap_or_default(),
        link_credit: (section.get("link_credit"))
            .and_then(|setting| setting.integer(1..=65_535))
            .unwrap_or(1024),
        capability: Some(capability),
    }
}

pub fn read_outlet(endpoint: &Endpoint<'_>, broker: &Arc<Broker>) -> Outlet<Standard> {
    let section = endpoint.options.section("sender");
    Outlet {
        name: format!("sender {:?}", endpoint.id),
        broker: broker.clone(),
        profile: Arc::new(Standard::new(broker)),
        address: section.get("address").and_then(read_address),
        links_max: (section.get("max_links"))
            .and_then(|setting| setting.integer(1..=4096))
            .unwrap_or(LINKS_MAX),
        capability: Some(read_capability(&section)),
        is_mandatory: (section.get("mandatory"))
            .and_then(|setting| setting.flag())
            .unwrap_or(true),
    }
}

fn read_address(setting: Setting<'_>) -> Option<String> {
    let address = setting.text()?;
    match check_form(address.as_bytes()) {
        Ok(()) if address.is_empty() => setting.error("`address` is empty; name a queue"),
        Ok(()) => {}
        Err(cause) => setting.error(cause),
    }
    Some(address.into())
}

fn read_capability(section: &Section<'_>) -> &'static str {
    let Some(setting) = section.get("routing") else {
        return QUEUE;
    };
    match setting.text() {
        // GoBridge's older spelling.
        Some("0") => QUEUE,
        Some("1") => TOPIC,
        Some(_) => (setting.choice(&[("anycast", QUEUE), ("multicast", TOPIC)])).unwrap_or(QUEUE),
        None => QUEUE,
    }
}

/// The addresses that a sender takes: its own, or any if it has none.
pub struct Addresses {
    pub own: Option<String>,
    pub writes: Writes,
}

impl Sender for Addresses {
    fn default_address(&self) -> &str {
        self.own.as_deref().unwrap_or_default()
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        match &self.own {
            Some(own) if own.as_bytes() == address => Ok(()),
            Some(own) => Err(format!(
                "the sender sends only to {own:?}; use that address, or remove the sender's `address` to send to any"
            )),
            None if address.is_empty() => {
                Err("there is no address; set the binding's `address` or the sender's".into())
            }
            None => check_form(address),
        }
    }
}

fn check_form(address: &[u8]) -> Result<(), String> {
    if address.len() > ADDRESS_BYTES_MAX {
        return Err(format!(
            "the address has {} bytes, over the limit of {ADDRESS_BYTES_MAX}; shorten it",
            address.len()
        ));
    }
    match address.iter().any(u8::is_ascii_control) {
        true => Err("the address has a control character; remove or percent-encode it".into()),
        false => Ok(()),
    }
}
