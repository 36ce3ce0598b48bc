//! What a transport may rely on when its connection ends.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::*;
use shardbridge_core::time::{Moment, Now};

use super::*;

struct NoIo;

impl Sender for NoIo {}

impl Io for NoIo {
    fn now(&mut self) -> Now {
        Now::default()
    }

    fn connect(&mut self, _: &str, _: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        SocketId(0)
    }

    fn read(&mut self, _: SocketId, _: &mut [u8]) -> std::io::Result<usize> {
        Ok(0)
    }

    fn write(&mut self, _: SocketId, _: &[u8]) -> std::io::Result<usize> {
        Ok(0)
    }

    fn close(&mut self, _: SocketId) {}

    fn scratch_file(&mut self) -> std::io::Result<Arc<dyn ScratchFile>> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

fn setup() -> LinkSetup {
    LinkSetup {
        shard: 0,
        shard_count: 1,
        waker: Waker::noop().clone(),
        limits: Default::default(),
        data_dir: "unused".into(),
        receive: true,
        stand_in: None,
        ledger: None,
        seed: 0,
    }
}

const ROOM: Room = Room {
    messages: 10,
    bytes: 1000,
};

#[derive(Default)]
struct Seen {
    arrivals: Vec<Arrival>,
    outcomes: Vec<(Ticket, Outcome)>,
}

impl Seen {
    fn turn_until(&mut self, link: &mut dyn Link, is_done: impl Fn(&Self, &dyn Link) -> bool) {
        let start = Instant::now();
        while !is_done(self, link) {
            assert!(start.elapsed() < Duration::from_secs(60));
            let (arrivals, outcomes) = (&mut self.arrivals, &mut self.outcomes);
            let mut turn = Turn {
                now: Now::default(),
                io: &mut NoIo,
                room: ROOM,
                arrivals,
                outcomes,
                deadline: Moment::NEVER,
            };
            link.flush(&mut turn);
            link.poll(&mut turn);
            std::thread::yield_now();
        }
    }
}

/// Each connection brings the tags 1 and 2, and ends at its first acknowledgement.
struct Flaky(Arc<Mutex<Vec<u64>>>);

impl Source for Flaky {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        (1..=2).for_each(|tag| feed.push(0, tag, Envelope::default(), None));
        let mut tags = Vec::new();
        feed.acknowledged(&mut tags).await;
        lock(&self.0).extend(tags);
        Err("cut".into())
    }
}

#[test]
fn a_receipt_of_a_lost_connection_never_reaches_the_next() {
    let (tags, mut seen) = (Arc::<Mutex<Vec<u64>>>::default(), Seen::default());
    let link = &mut *receiver("test", &setup(), Flaky(tags.clone()));
    seen.turn_until(link, |seen, _| seen.arrivals.len() == 2);
    link.acknowledge(seen.arrivals[0].receipt);
    seen.turn_until(link, |seen, _| seen.arrivals.len() == 4);
    link.acknowledge(seen.arrivals[1].receipt);
    link.acknowledge(seen.arrivals[2].receipt);
    seen.turn_until(link, |seen, _| seen.arrivals.len() == 6);
    assert_eq!(*lock(&tags), [1, 1]);
}

/// Accepts the first parcel of a connection, and then says nothing.
struct Mute;

impl Target for Mute {
    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        sends.up();
        let mut parcels = Vec::new();
        if sends.take(&mut parcels).await {
            sends.report(parcels[0].ticket, Outcome::Accepted);
        }
        std::future::pending().await
    }
}

#[test]
fn a_timeout_interrupts_exactly_the_sends_that_have_no_outcome() {
    let mut seen = Seen::default();
    let link = &mut *sender(
        "test",
        &setup(),
        Room {
            messages: 2,
            ..ROOM
        },
        Mute,
    );
    seen.turn_until(link, |_, link| link.state() == LinkState::Up);
    let outgoing = Outgoing {
        fence: None,
        envelope: &Envelope::default(),
        address: b"",
        sender: &NoIo,
        serial: 0,
        key: None,
        is_overtaken: false,
    };
    let taken = [0, 1, 2].map(|ticket| {
        matches!(
            link.send(Ticket(ticket), outgoing, Now::default()),
            Offer::Taken
        )
    });
    assert_eq!(taken, [true, true, false]);

    seen.turn_until(link, |seen, _| seen.outcomes.len() == 1);
    let (arrivals, outcomes) = (&mut Vec::new(), &mut Vec::new());
    link.send_timed_out(&mut Turn {
        now: Now::default(),
        io: &mut NoIo,
        room: ROOM,
        arrivals,
        outcomes,
        deadline: Moment::NEVER,
    });
    seen.turn_until(link, |seen, _| seen.outcomes.len() == 2);
    assert_eq!(
        seen.outcomes,
        [
            (Ticket(0), Outcome::Accepted),
            (Ticket(1), Outcome::Interrupted)
        ]
    );
}
