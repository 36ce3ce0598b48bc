//! The order of recording, subscribing, unsubscribing and forgetting, with a ledger that the test answers for.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_core::ports::ledger::{Account, Ledger, LedgerKey, Standing};
use shardbridge_core::ports::{LinkSetup, LinkState};
use shardbridge_core::time::Moment;

use super::rig::{CONFIG, Config, Rig, seconds, setup};
use crate::mqtt::Blueprint;
use crate::mqtt::codec::control::Terms;
use crate::mqtt::codec::reason::{Answer, NOT_AUTHORIZED};
use crate::mqtt::codec::{Version, kind};
use crate::mqtt::subscriptions::{Footing, PACKET_ID_FIRST, Subscriptions};
use crate::net::output::Output;

#[derive(Default)]
struct Calls {
    wanted: BTreeSet<String>,
    forgotten: Vec<String>,
    news: Option<Standing>,
}

#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<Calls>>);

impl Scripted {
    fn record(&self, leftovers: &[&str]) {
        let leftovers = leftovers.iter().map(|text| text.to_string()).collect();
        self.0.lock().unwrap().news = Some(Standing::Recorded { leftovers });
    }

    fn wanted(&self) -> Vec<String> {
        self.0.lock().unwrap().wanted.iter().cloned().collect()
    }

    fn forgotten(&self) -> Vec<String> {
        self.0.lock().unwrap().forgotten.clone()
    }
}

impl Ledger for Scripted {
    fn open(&self, _: &LedgerKey, _: bool, _: Waker) -> Box<dyn Account> {
        Box::new(self.clone())
    }
}

impl Account for Scripted {
    fn want(&mut self, entries: BTreeSet<String>) {
        let mut calls = self.0.lock().unwrap();
        (calls.wanted, calls.news) = (entries, None);
    }

    fn forget(&mut self, entry: &str) {
        self.0.lock().unwrap().forgotten.push(entry.into());
    }

    fn poll(&mut self) -> Option<Standing> {
        self.0.lock().unwrap().news.take()
    }
}

fn open(config: Config<'_>) -> (Rig, Scripted) {
    let ledger = Scripted::default();
    let setup = LinkSetup {
        ledger: Some(Arc::new(ledger.clone())),
        ..setup()
    };
    (Rig::new(config.links().remove(0), setup), ledger)
}

/// Answers the UNSUBSCRIBEs that were written, and returns their filters.
fn answer_unsubscribes(rig: &mut Rig, code: u8) -> Vec<String> {
    let mut filters = Vec::new();
    for packet in rig.packets() {
        if let Packet::Unsubscribe(unsubscribe) = packet {
            let [high, low] = unsubscribe.pkid.to_be_bytes();
            rig.feed(&[kind::UNSUBACK, 4, high, low, 0, code]);
            filters.extend(unsubscribe.filters);
        }
    }
    filters
}

#[test]
fn a_filter_is_recorded_before_its_subscribe_and_forgotten_after_its_unsuback() {
    let (mut rig, ledger) = open(CONFIG);
    ledger.0.lock().unwrap().news = Some(Standing::Failing("the disk is full".into()));
    rig.connect(true, &[]);
    assert_eq!(
        (ledger.wanted(), rig.bytes()),
        (vec!["in/#".into()], vec![])
    );
    assert!(rig.cause().contains("the disk is full"));

    ledger.record(&["old/#", "no/#/filter"]);
    rig.run();
    assert_eq!(rig.grant().len(), 1);
    assert_eq!(ledger.forgotten(), ["no/#/filter"]);
    assert!(rig.cause().contains("waiting for the broker"));

    rig.hang_up();
    rig.bytes();
    rig.connect(true, &[]);
    rig.grant();
    assert_eq!(answer_unsubscribes(&mut rig, 0x11), ["old/#"]);
    assert_eq!(ledger.forgotten(), ["no/#/filter", "old/#"]);
    assert_eq!(rig.link.state(), LinkState::Up);
}

#[test]
fn a_refused_unsubscribe_is_repeated_while_the_link_is_up() {
    let (mut rig, ledger) = open(CONFIG);
    ledger.record(&["old/#"]);
    rig.connect(true, &[]);
    rig.grant();
    assert_eq!(answer_unsubscribes(&mut rig, NOT_AUTHORIZED), ["old/#"]);
    assert_eq!(
        (rig.link.state(), ledger.forgotten()),
        (LinkState::Up, vec![])
    );

    rig.pass(seconds(5));
    assert_eq!(answer_unsubscribes(&mut rig, 0), ["old/#"]);
    assert_eq!(ledger.forgotten(), ["old/#"]);
}

#[test]
fn a_leftover_stays_while_it_stands_in_for_a_refused_filter() {
    let (mut rig, ledger) = open(CONFIG);
    ledger.record(&["$share/g/in/a", "old/#"]);
    rig.connect(true, &[]);
    rig.answer_subscribes(NOT_AUTHORIZED);
    assert_eq!(answer_unsubscribes(&mut rig, 0), ["old/#"]);

    rig.pass(seconds(5));
    rig.grant();
    assert_eq!(answer_unsubscribes(&mut rig, 0), ["$share/g/in/a"]);
}

#[test]
fn more_leftovers_than_packet_ids_are_removed_in_batches() {
    let (mut rig, ledger) = open(CONFIG);
    let filters = Vec::from_iter((0..300).map(|number| format!("old/{number:03}")));
    ledger.record(&Vec::from_iter(filters.iter().map(String::as_str)));
    rig.connect(true, &[]);
    rig.grant();
    assert_eq!(
        [(); 2].map(|()| answer_unsubscribes(&mut rig, 0).len()),
        [256, 44]
    );
    assert_eq!(ledger.forgotten(), filters);
}

#[test]
fn a_leftover_is_forgotten_only_once_every_broker_has_removed_it() {
    let (mut rig, ledger) = open(Config {
        login: "broker_urls: [tcp://one, tcp://two], client_id: router",
        ..CONFIG
    });
    ledger.record(&["old/#"]);
    rig.connect(true, &[]);
    rig.grant();
    assert_eq!(answer_unsubscribes(&mut rig, 0), ["old/#"]);
    assert!(ledger.forgotten().is_empty());

    rig.hang_up();
    rig.await_dial();
    rig.bytes();
    rig.hang_up();
    rig.connect(true, &[]);
    rig.grant();
    assert_eq!(answer_unsubscribes(&mut rig, 0), ["old/#"]);
    assert_eq!(ledger.forgotten(), ["old/#"]);
}

#[test]
fn the_filters_change_on_a_live_connection() {
    let blueprint = |topics| {
        let receivers = &[topics];
        let link = Config {
            receivers,
            ..CONFIG
        }
        .links()
        .remove(0);
        let connector: &dyn std::any::Any = &*link.connector;
        connector.downcast_ref::<Blueprint>().unwrap().clone()
    };
    let poll = |subscriptions: &mut Subscriptions| {
        let mut output = Output::default();
        assert!(subscriptions.poll(&mut output, Moment::default()).is_ok());
        let mut bytes = output.pending().into();
        let packets = std::iter::from_fn(|| Packet::read(&mut bytes, None).ok());
        Vec::from_iter(packets.map(|packet| match packet {
            Packet::Subscribe(packet) => format!("+{}", packet.filters[0].path),
            Packet::Unsubscribe(packet) => format!("-{}", packet.filters[0]),
            other => panic!("{other:?}"),
        }))
    };
    let success = Answer {
        code: 0,
        comment: None,
    };
    let (first, ledger) = (blueprint("{topic: a}, {topic: b}"), Scripted::default());
    let account = Some(Box::new(ledger.clone()) as _);
    let live = &mut Subscriptions::new("s", first.filters.clone(), account, &first.options);
    let terms = Terms {
        identifiers_available: true,
        ..Terms::default()
    };
    live.connected(&Footing {
        terms: &terms,
        version: Version::V5,
        broker: 0,
        is_resumed: false,
        refreshes: false,
        share_obstacle: None,
    });
    ledger.record(&[]);
    assert_eq!(poll(live), ["+a", "+b"]);
    live.subscribed(PACKET_ID_FIRST, success).unwrap();
    live.subscribed(PACKET_ID_FIRST + 1, success).unwrap();

    live.set_filters(blueprint("{topic: b}, {topic: c}").filters);
    assert_eq!(
        (ledger.wanted(), poll(live)),
        (vec!["b".into(), "c".into()], vec![])
    );
    ledger.record(&["a"]);
    assert_eq!(poll(live), ["+c"]);
    live.subscribed(PACKET_ID_FIRST, success).unwrap();
    assert_eq!(poll(live), ["-a"]);

    // `a` returns while its UNSUBSCRIBE is under way.
    live.set_filters(first.filters);
    ledger.record(&["c"]);
    assert_eq!(poll(live), ["+a"]);
    live.unsubscribed(PACKET_ID_FIRST, success).unwrap();
    live.subscribed(PACKET_ID_FIRST + 1, success).unwrap();
    assert_eq!(poll(live), ["-c"]);
    live.unsubscribed(PACKET_ID_FIRST, success).unwrap();
    assert_eq!((poll(live), live.trouble()), (vec![], None));
    assert_eq!(ledger.forgotten(), ["c"]);
}
