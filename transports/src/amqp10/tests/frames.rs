//! What the tap makes of a peer's frames.

use std::sync::Arc;

use bytes::BytesMut;
use shardbridge_core::message::Limits;

use crate::amqp10::connection::frame::{self, AMQP, Composite, NULL};
use crate::amqp10::connection::interceptor::{Interceptor, Shared, TAPPED_LINK};
use crate::amqp10::connection::{Intake, Payload, WAITING_BYTES_MAX};
use crate::amqp10::failure::{Condition, Failure};
use crate::amqp10::mapping::Dialect;
use crate::amqp10::source::arrival;

const ZERO: &[u8] = &[0x43];
const TRUE: &[u8] = &[0x41];
const PIECE_BYTES: usize = 100_000;

/// A tap whose link is attached.
struct Rig {
    tap: Interceptor,
    shared: Arc<Shared>,
}

impl Rig {
    fn new(message_bytes_max: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let intake = Intake::new(message_bytes_max, std::env::temp_dir());
        let mut tap = Interceptor::new(shared.clone(), 128 << 10, Some(intake));
        let greeting = &mut BytesMut::from(&b"AMQP\x00\x01\x00\x00"[..]);
        tap.pass(greeting, &mut Vec::new()).unwrap();
        let mut rig = Self { tap, shared };
        let name = frame::encode_bytes(0xa1, TAPPED_LINK.as_bytes());
        rig.pass(frame::ATTACH, &[&name, ZERO], &[]).unwrap();
        rig
    }

    /// Returns the body of the frame that the library gets.
    fn pass(&mut self, code: u8, fields: &[&[u8]], payload: &[u8]) -> Result<Vec<u8>, Failure> {
        let (mut sent, mut out, fields) = (Vec::new(), Vec::new(), fields.into());
        Composite { code, fields }.put_frame(&mut sent, AMQP, 0, payload);
        let mut input = BytesMut::new();
        for read in sent.chunks(sent.len() / 2) {
            input.extend_from_slice(read);
            self.tap.pass(&mut input, &mut out)?;
        }
        Ok(out.split_off(frame::HEAD_BYTES))
    }

    fn deliver(&mut self, message: &[u8]) -> Payload {
        let (mut pieces, mut passed) = (message.chunks(PIECE_BYTES).peekable(), Vec::new());
        while let Some(piece) = pieces.next() {
            let more = pieces.peek().map_or(NULL, |_| TRUE);
            let fields = [ZERO, ZERO, NULL, NULL, NULL, more];
            passed = self.pass(frame::TRANSFER, &fields, piece).unwrap();
            assert!(passed.len() < 64);
        }
        self.claim(&passed).unwrap()
    }

    fn claim(&self, passed: &[u8]) -> Option<Payload> {
        self.shared
            .claim(u64::from_be_bytes(*passed.last_chunk().unwrap()))
    }
}

fn section(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, code], value].concat()
}

#[test]
fn what_waits_beyond_the_budget_goes_to_disk_and_comes_back_whole() {
    let mut rig = Rig::new(WAITING_BYTES_MAX);
    let message = |number| vec![number; WAITING_BYTES_MAX / 2];
    let mut waiting: Vec<_> = (0..3).map(|number| rig.deliver(&message(number))).collect();
    assert!(matches!(
        waiting[..],
        [Payload::Memory(_), Payload::Memory(_), Payload::Disk(_)]
    ));
    for (number, payload) in (0..).zip(waiting.drain(..)) {
        assert!(payload.load().unwrap() == message(number));
    }
    assert!(matches!(rig.deliver(&message(3)), Payload::Memory(_)));
}

#[test]
fn an_oversize_message_keeps_its_headers_and_leaves_its_body_on_disk() {
    let limits = Limits {
        max_message_bytes: 150_000,
        ..Limits::default()
    };
    let headers = section(0x74, b"\xc1\x07\x02\xa1\x01k\xa1\x01v");
    let content = vec![b'x'; 400_000];
    let body = section(frame::DATA, &frame::encode_bytes(0xa0, &content));
    let (single, double) = ([&headers[..], &body].concat(), [&body[..], &body].concat());
    for (message, kept, is_raw) in [(&single, &content, false), (&double, &double, true)] {
        let payload = Rig::new(limits.max_message_bytes).deliver(message);
        let decoded = arrival::decode(&payload, "q", 0, &limits, &Dialect::STANDARD).unwrap();
        let fault = decoded.fault.unwrap();
        assert_eq!(fault.reason.is_about_raw_input(), is_raw);
        assert_eq!(decoded.envelope.header("k").is_none(), is_raw);
        assert!(Payload::Disk(fault.payload.unwrap()).load().unwrap() == kept);
    }
}

#[test]
fn an_aborted_delivery_leaves_nothing_in_the_next() {
    let mut rig = Rig::new(1000);
    let mut fields = [NULL; 10];
    (fields[0], fields[5]) = (ZERO, TRUE);
    rig.pass(frame::TRANSFER, &fields, b"first half").unwrap();
    fields[9] = TRUE;
    let passed = rig.pass(frame::TRANSFER, &fields, &[]).unwrap();
    assert!(rig.claim(&passed).is_none());
    assert_eq!(rig.deliver(b"next").load().unwrap(), &b"next"[..]);
}

#[test]
fn a_timestamp_is_found_among_the_annotations() {
    let annotations = section(
        0x72,
        b"\xc1\x11\x04\xa3\x01a\x40\xa3\x01t\x83\0\0\0\0\0\0\x01\x02",
    );
    let payload = Rig::new(1000).deliver(&[section(0x70, &[0x45]), annotations].concat());
    let found = ["t", "a", "b"].map(|name| payload.annotated_unix_ms(name));
    assert_eq!(found, [Some(258), None, None]);
}

#[test]
fn frames_that_would_harm_the_library_end_the_connection() {
    let nested = [vec![0; 20_000], vec![0x40; 20_001]].concat();
    let many_nulls = b"\xf0\0\0\0\x05\0\0\xff\xff\x40";
    let last = b"\x70\xff\xff\xff\xff";
    let cases: [(u8, &[&[u8]]); 5] = [
        (frame::FLOW, &[&nested]),
        (frame::FLOW, &[many_nulls]),
        (frame::FLOW, &[&frame::encode_bytes(0xa0, &[0; 128 << 10])]),
        (frame::DISPOSITION, &[TRUE, ZERO, last]),
        (frame::OPEN, &[NULL, NULL, b"\x52\x03"]),
    ];
    for (code, fields) in cases {
        let passed = Rig::new(1000).pass(code, fields, &[]);
        assert!(matches!(passed, Err(Failure::Lost(_))), "{code}");
    }
}

#[test]
fn heartbeats_are_due_at_half_the_peers_timeout() {
    let fields = [NULL, NULL, NULL, b"\x60\0\x3f", b"\x52\xc8"];
    let mut rig = Rig::new(1000);
    let passed = rig.pass(frame::OPEN, &fields, &[]).unwrap();
    let open = Composite::take(&mut &passed[..]).unwrap();
    assert_eq!(frame::uint(open.field(4)), Some(100));
    assert_eq!(rig.shared.peer.get().unwrap().sessions_max, 64);
}

#[test]
fn the_peers_last_words_are_kept_on_one_line() {
    let mut rig = Rig::new(1000);
    let error = section(0x1d, b"\xc0\x09\x02\xa3\x01c\xa1\x03a\nb");
    rig.pass(frame::CLOSE, &[&error], &[]).unwrap();
    rig.shared.end(Failure::Lost("later".into()));
    let expected = Failure::Closed(Some(Condition::new("c", "a b")));
    assert_eq!(rig.shared.cause(), Some(expected));
}
