use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use shardbridge_tests::{Direction, Flow, Proxy};

use super::faults::Deck;
use super::growth::{Sample, judge};
use super::topology::Stores;

/// Ten minutes in which both figures swing, and rise by the given amounts.
fn life(bytes_gained: u64, descriptors_gained: u64) -> Vec<Sample> {
    let sample = |second| Sample {
        time: Duration::from_secs(second),
        resident_bytes: ((30 + second % 7) << 20) + bytes_gained * second / 600,
        descriptors: 40 + second % 5 + descriptors_gained * second / 600,
    };
    (0..600).map(sample).collect()
}

#[test]
fn growth_is_told_from_swings() {
    assert!(judge(&life(0, 0)).unwrap());
    let error = |life: Vec<Sample>| judge(&life).unwrap_err().to_string();
    assert!(error(life(24 << 20, 0)).contains("memory grew"));
    assert!(error(life(0, 15)).contains("descriptors grew"));
    assert!(!judge(&life(1 << 30, 0)[..60]).unwrap());
    assert!(!judge(&[]).unwrap());
}

#[test]
fn a_seed_deals_the_same_faults_and_soon_every_kind() {
    let deal = |seed| {
        let mut deck = Deck::new(seed, Stores::Postgres);
        (0..27).map(|_| deck.deal()).collect::<Vec<_>>()
    };
    assert_eq!(deal(1), deal(1));
    assert_ne!(deal(1), deal(2));
    let kinds: BTreeSet<_> = deal(1).iter().map(|fault| fault.kind).collect();
    assert_eq!(kinds.len(), 14);
    for fault in deal(1) {
        for shards in 1..=4 {
            let after = fault.shards_after(shards);
            assert!(after != shards && (1..=4).contains(&after));
        }
    }
}

/// Runs `check` on a proxy and the router's and the server's end of a connection through it.
fn through_proxy(check: impl FnOnce(&Proxy, TcpStream, TcpStream)) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let proxy = Proxy::tcp(listener.local_addr().unwrap().port());
    let router = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).unwrap();
    check(&proxy, router, listener.accept().unwrap().0);
}

fn is_silent(socket: &mut TcpStream) -> bool {
    socket
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    let outcome = socket.read(&mut [0]);
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn a_stall_delays_one_direction_and_loses_nothing() {
    through_proxy(|proxy, mut router, mut server| {
        proxy.set_flow(Direction::ToServer, Flow::Stall);
        router.write_all(b"late").unwrap();
        server.write_all(b"!").unwrap();
        router.read_exact(&mut [0]).unwrap();
        drop(router);
        assert!(is_silent(&mut server));
        proxy.heal();
        assert_eq!(std::io::read_to_string(server).unwrap(), "late");
    });
}

#[test]
fn swallowed_traffic_is_silence_and_a_refusal_is_a_reset() {
    through_proxy(|proxy, mut router, mut server| {
        proxy.set_flows(&Direction::BOTH, Flow::Sever);
        server.write_all(b"gone").unwrap();
        assert!(is_silent(&mut router));
        assert!(!proxy.is_sound());
        proxy.refuse();
        assert!(server.read(&mut [0]).is_err());
    });
}
