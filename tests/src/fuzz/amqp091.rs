//! The AMQP 0-9-1 links invent no message, write only frames, answer each send once, and do the same however TCP cuts
//! the stream.
//!
//! An input is a byte that picks the link and the size of reads, and then what the broker sends.

use std::mem;
use std::sync::LazyLock;
use std::task::Waker;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, channel, confirm, connection, queue};
use amq_protocol::types::{AMQPValue, FieldTable};
use shardbridge_core::compile;
use shardbridge_core::message::{Envelope, Limits};
use shardbridge_core::plan::PlannedLink;
use shardbridge_core::ports::{LinkSetup, LinkState, Offer, Outcome, Outgoing, Room, Ticket, Turn};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::time::Moment;

use super::socket::Socket;
use super::{FuzzTarget, assert_printable};

pub(super) const TARGET: FuzzTarget = FuzzTarget {
    name: "amqp091",
    check,
    seeds,
    tokens: b"\xce \x08\0\0\0\0\0\0\xce \0\x3c\0\x3c \0\x3c\0\x32 \0\x3c\0\x78 \0\x14\0\x28 \0\x0a\0\x32 \
        \x01aF\0\0\0\0 \x01aA\0\0\0\x01V \x01ax\0\0\0\x01\xff \xff\xff\xff\xff",
};

/// What a client sends first.
pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
const SENDS: u32 = 3;

/// The receiver's, and then the sender's.
static PLANS: LazyLock<Vec<PlannedLink>> = LazyLock::new(|| {
    let yaml = "sessions: [{id: s, transport: amqp091, options: {session: {broker_url: 'amqp://127.0.0.1'}}}]\n\
         receivers: [{id: r, session_id: s, options: {receiver: {queue_name: in}}}]\n\
         senders: [{id: o, session_id: s}]\n\
         bindings: [{id: b, sender_id: o, address: out}]\n\
         routes: [{id: r, receiver_id: r, bindings: [b]}]\n";
    let extensions = Extensions::with_transports(shardbridge_transports::built_in());
    let loaded = compile::load("fuzz.yaml".as_ref(), yaml.as_bytes(), &extensions, &|_| {
        None
    });
    (loaded
        .plan
        .unwrap_or_else(|| panic!("{:?}", loaded.diagnostics)))
    .links
});

/// The bytes of a frame.
pub fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into())
        .expect("a Vec takes every frame")
        .write
}

fn seeds() -> Vec<Vec<u8>> {
    use connection::AMQPMethod::{Blocked, OpenOk, Start, Tune, Unblocked};
    let global = |method| encode(&AMQPFrame::Method(0, AMQPClass::Connection(method)));
    let method = |method| encode(&AMQPFrame::Method(1, method));
    let basic = |own| method(AMQPClass::Basic(own));
    let content = |own, properties| {
        let header = AMQPContentHeader {
            class_id: 60,
            body_size: 4,
            properties,
        };
        [
            basic(own),
            encode(&AMQPFrame::Header(1, header)),
            encode(&AMQPFrame::Body(1, b"body".into())),
        ]
        .concat()
    };
    let deliver = |delivery_tag| {
        Basic::Deliver(basic::Deliver {
            delivery_tag,
            routing_key: "a.b".into(),
            ..Default::default()
        })
    };
    let mut table = FieldTable::default();
    table.insert("n".into(), AMQPValue::LongInt(5));
    table.insert("t".into(), AMQPValue::FieldTable(table.clone()));
    let rich = AMQPProperties::default()
        .with_headers(table)
        .with_expiration("9".into())
        .with_priority(3);
    let opening = [
        global(Start(connection::Start {
            mechanisms: "PLAIN".into(),
            ..Default::default()
        })),
        global(Tune(Default::default())),
        global(OpenOk(Default::default())),
        method(AMQPClass::Channel(channel::AMQPMethod::OpenOk(
            Default::default(),
        ))),
    ]
    .concat();
    let receiving = [
        method(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(
            Default::default(),
        ))),
        basic(Basic::QosOk(Default::default())),
        basic(Basic::ConsumeOk(basic::ConsumeOk {
            consumer_tag: "shardbridge-0-1".into(),
        })),
        content(deliver(1), rich),
        encode(&AMQPFrame::Heartbeat),
        content(deliver(2), AMQPProperties::default()),
    ];
    let sending = [
        method(AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(
            Default::default(),
        ))),
        basic(Basic::Ack(basic::Ack {
            delivery_tag: 1,
            multiple: true,
        })),
        content(
            Basic::Return(basic::Return {
                routing_key: "out".into(),
                ..Default::default()
            }),
            AMQPProperties::default(),
        ),
        global(Blocked(Default::default())),
        global(Unblocked(Default::default())),
        basic(Basic::Nack(basic::Nack {
            delivery_tag: 3,
            ..Default::default()
        })),
    ];
    vec![
        [&[0], &opening[..], &receiving.concat()].concat(),
        [&[1], &opening[..], &sending.concat()].concat(),
    ]
}

/// All that a link did.
#[derive(Debug, Default, PartialEq)]
struct Reaction {
    arrivals: Vec<(Envelope, bool)>,
    outcomes: Vec<(Ticket, Outcome)>,
    written: Vec<u8>,
}

fn check(input: &[u8]) -> bool {
    let Some((first, stream)) = input.split_first() else {
        return false;
    };
    let plan = &PLANS[usize::from(first & 1)];
    let reaction = react(plan, stream, usize::MAX);
    assert_eq!(
        react(plan, stream, usize::from(first >> 1) + 1),
        reaction,
        "chunking matters"
    );
    let mut written = &reaction.written[..];
    while !written.is_empty() {
        (written, _) = parse_frame(written).expect("it writes whole frames");
    }
    for (envelope, _) in &reaction.arrivals {
        assert!(str::from_utf8(envelope.source()).is_ok());
        assert!(
            envelope
                .headers()
                .all(|(name, _)| str::from_utf8(name).is_ok())
        );
        assert!(
            envelope.payload().len() < stream.len(),
            "an arrival was sent"
        );
    }
    reaction.arrivals.iter().any(|(_, is_sound)| *is_sound)
        || (reaction.outcomes.iter()).any(|(_, outcome)| *outcome == Outcome::Accepted)
}

/// Feeds the stream a frame at a time, so that no answer overtakes its question, until the connection ends.
fn react(plan: &PlannedLink, mut stream: &[u8], chunk_bytes: usize) -> Reaction {
    let mut link = plan.connector.open(LinkSetup {
        shard: 0,
        shard_count: 1,
        waker: Waker::noop().clone(),
        limits: Limits::default(),
        data_dir: std::env::temp_dir(),
        receive: true,
        stand_in: None,
        ledger: None,
        seed: 1,
    });
    let (mut socket, mut reaction, mut sent) = (
        Socket {
            chunk_bytes,
            ..Socket::default()
        },
        Reaction::default(),
        0,
    );
    let (mut arrivals, mut is_last) = (Vec::new(), false);
    for _ in 0..100_000 {
        let (now, room) = (
            socket.now,
            Room {
                messages: usize::MAX,
                bytes: usize::MAX,
            },
        );
        let mut turn = Turn {
            now,
            io: &mut socket,
            room,
            arrivals: &mut arrivals,
            outcomes: &mut reaction.outcomes,
            deadline: Moment::NEVER,
        };
        link.poll(&mut turn);
        for arrival in turn.arrivals.drain(..) {
            link.acknowledge(arrival.receipt);
            reaction
                .arrivals
                .push((arrival.envelope, arrival.fault.is_none()));
        }
        while let Some(planned) = plan.senders.first().filter(|_| sent < SENDS) {
            let outgoing = Outgoing {
                envelope: &Envelope::new("body"),
                address: b"out",
                sender: &*planned.sender,
                serial: sent.into(),
                key: None,
                is_overtaken: false,
                fence: None,
            };
            match link.send(Ticket(sent), outgoing, now) {
                Offer::Taken => sent += 1,
                _ => break,
            }
        }
        link.flush(&mut turn);
        if is_last {
            link.send_timed_out(&mut turn);
        }
        let is_busy = turn.deadline <= now.moment;
        reaction.written.extend(mem::take(&mut socket.to_broker));
        if let LinkState::Down(cause) = link.state() {
            assert_printable(cause);
        }
        if is_last || !socket.is_open {
            let mut tickets = Vec::from_iter(reaction.outcomes.iter().map(|(ticket, _)| ticket.0));
            tickets.sort_unstable();
            assert!(
                tickets.is_sorted_by(|one, next| one < next),
                "a second outcome"
            );
            // A broker that blocks publishers keeps what it has.
            assert!(
                tickets.len() == sent as usize || socket.is_open,
                "a send has no outcome"
            );
            return reaction;
        }
        if !is_busy && socket.to_link.is_empty() {
            let length = (stream.first_chunk::<7>())
                .map_or(0, |&[_, _, _, length @ ..]| u32::from_be_bytes(length));
            let frame = stream
                .split_off(..stream.len().min(length as usize + 8))
                .unwrap_or_default();
            socket.to_link.extend(frame);
            is_last = frame.is_empty();
        }
    }
    panic!("the link spins");
}
