//! The transport's part of the config. Readers report problems and carry on.

mod keys;
mod session;

use std::sync::Arc;

use fe2o3_amqp::types::messaging::TerminusDurability;
use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{Endpoint, Sender};
use shardbridge_core::syntax::{Section, Setting};

use super::connection::Broker;
use super::hooks::{self, Standard};
use super::source::Inlet;
use super::source::subscription::Subscription;
use super::target::{LINKS_MAX, Outlet};
pub use keys::KEYS;
pub use session::read_broker;

const ADDRESS_BYTES_MAX: usize = 2048;
const QUEUE: &str = "queue";
const TOPIC: &str = "topic";

pub fn read_inlet(
    endpoint: &Endpoint<'_>,
    broker: &Arc<Broker>,
    bridge_id: &str,
) -> Inlet<Standard> {
    let section = endpoint.options.section("receiver");
    if section.get("address").is_none() {
        section.error(
            "`options.receiver.address` is missing; add it, as in `address: /queues/orders`",
        );
    }
    let address = (section.get("address").and_then(read_address)).unwrap_or_default();
    let capability = read_capability(&section);
    let is_topic = hooks::kind_by_prefix(&address).unwrap_or(capability) == TOPIC;
    let mut broker = broker.clone();
    let subscription = read_durability(&section, is_topic).map(|durability| {
        // The id names the subscription, so it must depend neither on the host nor on the session's other links.
        let own = Arc::make_mut(&mut broker);
        own.is_shared = false;
        if own.container_id.is_empty() {
            own.container_id = format!("shardbridge-{bridge_id}-{}", endpoint.id);
        }
        let link_name = (section
            .get("subscription_name")
            .and_then(|name| name.text()))
        .filter(|name| !name.is_empty())
        .map_or_else(|| format!("{}:{address}", own.container_id), String::from);
        Subscription {
            link_name,
            durability,
        }
    });
    Inlet {
        name: format!("receiver {:?}", endpoint.id),
        profile: Arc::new(Standard::new(&broker)),
        broker,
        address,
        link_credit: (section.get("link_credit"))
            .and_then(|setting| setting.integer(1..=65_535))
            .unwrap_or(1024),
        capability: Some(capability),
        subscription,
    }
}

/// What a durable subscription asks the broker to keep, if the receiver has one.
fn read_durability(section: &Section<'_>, is_topic: bool) -> Option<TerminusDurability> {
    let (mode, name) = (
        section.get("durability_mode"),
        section.get("subscription_name"),
    );
    let name = name.filter(|name| name.text() != Some(""));
    let durability = match mode.as_ref().and_then(|mode| mode.integer(0..=2_u8)) {
        Some(1) => Some(TerminusDurability::Configuration),
        Some(2) => Some(TerminusDurability::UnsettledState),
        Some(_) => None,
        None => name.as_ref().map(|_| TerminusDurability::UnsettledState),
    };
    match (is_topic, &durability) {
        (true, None) => mode.or(section.get("routing")).or(section.get("address"))?.warn(
            "what a topic gets while the router is away or has not yet settled is lost; set `durability_mode: 2` to have the broker keep it",
        ),
        (false, Some(_)) => name.or(mode)?.notice(
            "a queue keeps its messages without a subscription; for a topic, add `routing: multicast`",
        ),
        _ => {}
    }
    durability.filter(|_| is_topic)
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
            Some(own) if own.as_bytes() == address || bare_name(own).as_bytes() == address => {
                Ok(())
            }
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

/// The address without its `queue://` or `topic://`, as GoBridge's configs have it in a binding.
fn bare_name(address: &str) -> &str {
    hooks::kind_by_prefix(address).map_or(address, |kind| &address[kind.len() + "://".len()..])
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
