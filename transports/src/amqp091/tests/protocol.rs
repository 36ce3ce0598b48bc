//! Framing, acknowledgements and confirms.

use shardbridge_core::message::ReasonCode;
use shardbridge_core::ports::Outcome;

use super::{contents, delivery};
use crate::amqp091::acks::Unacknowledged;
use crate::amqp091::client::{Failure, Inbox, Refusal};
use crate::amqp091::confirms::Answer::{self, Nacked, Returned, Taken};
use crate::amqp091::confirms::{Confirms, Fingerprint};
use crate::amqp091::mapping::decode;
use crate::amqp091::verdicts::{kind_of, size_limit, verdict_on_message};
use crate::amqp091::wire::PUBLISH;
use crate::common::poison::Clue;
use crate::common::redial::DownKind;
use crate::net::buffer::ReceiveBuffer;

const NO_PROPERTIES: &[u8] = &[0, 0];

#[test]
fn messages_are_the_same_however_frames_and_reads_are_cut() {
    let bodies = [&b"0123456789"[..], b"", b"x"];
    for piece_bytes in [3, 100] {
        let frames = bodies
            .map(|body| delivery(NO_PROPERTIES, body, piece_bytes))
            .concat();
        for read_bytes in 1..=frames.len() {
            let found = contents(&frames, read_bytes, 100);
            assert!(
                found
                    .iter()
                    .map(|content| &content.buffer[content.body.clone()])
                    .eq(bodies)
            );
        }
    }
}

#[test]
fn the_body_of_an_oversize_message_goes_to_a_scratch_file() {
    let frames = [&b"012345678"[..], b"01234567"].map(|body| delivery(NO_PROPERTIES, body, 100));
    let mut deliveries = (contents(&frames.concat(), usize::MAX, 10).into_iter())
        .map(|content| decode(content, 0, 10, None).unwrap());
    let fault = deliveries.next().unwrap().fault.unwrap();
    assert_eq!(fault.reason.code, ReasonCode::TooLarge);
    let (range, mut body) = (fault.payload.unwrap(), [0; 9]);
    range.file.read_at(range.offset, &mut body).unwrap();
    assert_eq!((&body, range.length), (b"012345678", 9));
    assert!(deliveries.next().unwrap().fault.is_none());
}

#[test]
fn what_is_no_amqp_ends_the_connection_at_once() {
    for bytes in [
        &b"HTTP/1.1 400 Bad Request"[..],
        b"AMQP\x00\x01\x00\x00",
        b"\x01\x00\x01\xff\xff\xff\xff",
        b"\x08\x00\x00\x00\x00\x00\x00\x00",
        b"\x03\x00\x01\x00\x00\x00\x01x\xce",
    ] {
        let mut input = ReceiveBuffer::default();
        input.extend(bytes);
        let event = Inbox::new(100, &std::env::temp_dir()).next_event(&mut input);
        assert!(matches!(event, Err(Failure::Lost(_))), "{bytes:?}");
    }
}

#[test]
fn a_multiple_ack_never_covers_an_unsafe_delivery() {
    let mut open = Unacknowledged::default();
    (1..=7).for_each(|tag| open.push(tag));
    let mut acknowledge = |tags: &[u64]| {
        let mut out = Vec::new();
        open.acknowledge(&mut tags.to_vec(), &mut out);
        out.chunks(21)
            .map(|frame| (frame[18], frame[19] == 1))
            .collect::<Vec<_>>()
    };
    assert_eq!(acknowledge(&[2, 1, 4]), [(2, true), (4, false)]);
    assert_eq!(acknowledge(&[4, 7]), [(7, false)]);
    assert_eq!(acknowledge(&[6, 3, 5]), [(6, true)]);
}

fn published(headers: &[&str]) -> Confirms<usize> {
    let mut confirms = Confirms::new();
    for (position, headers) in headers.iter().enumerate() {
        confirms.push(fingerprint(headers), position + 1);
    }
    confirms
}

fn fingerprint(headers: &str) -> Fingerprint {
    Fingerprint::new(b"key", headers.as_bytes(), b"body")
}

fn settle(
    confirms: &mut Confirms<usize>,
    sequence: u64,
    multiple: bool,
    is_ack: bool,
) -> Vec<(usize, Answer)> {
    let mut answers = Vec::new();
    confirms.settle(sequence, multiple, is_ack, |item, answer| {
        answers.push((item, answer))
    });
    answers
}

#[test]
fn a_return_fails_its_own_publish_whatever_the_order_of_confirms() {
    let mut confirms = published(&["a", "b", "c", "a", "e"]);
    assert!(confirms.note_return(fingerprint("c")) && confirms.note_return(fingerprint("a")));
    assert!(!confirms.note_return(Fingerprint::new(b"other", b"a", b"body")));
    assert_eq!(settle(&mut confirms, 4, false, true), [(4, Returned)]);
    assert_eq!(settle(&mut confirms, 4, false, true), []);
    assert_eq!(
        settle(&mut confirms, 4, true, true),
        [(1, Taken), (2, Taken), (3, Returned)]
    );
    assert_eq!(settle(&mut confirms, 0, true, false), [(5, Nacked)]);
}

#[test]
fn a_return_with_changed_properties_fails_all_that_it_could_be() {
    let mut confirms = published(&["a", "b"]);
    confirms.push(Fingerprint::new(b"key", b"a", b"another"), 3);
    assert!(confirms.note_return(fingerprint("stamped")));
    assert_eq!(
        settle(&mut confirms, 3, true, true),
        [(1, Returned), (2, Returned), (3, Taken)]
    );
}

#[test]
fn only_some_closures_are_a_messages_fault() {
    let refusal = |code, text: &str| Refusal {
        code,
        text: text.into(),
        method: PUBLISH,
    };
    let verdict = |code, text| verdict_on_message(&refusal(code, text));
    assert!(matches!(
        verdict(406, "invalid expiration"),
        Some(Outcome::Refused(_))
    ));
    assert!(matches!(
        verdict(403, "access to topic 'k' refused"),
        Some(Outcome::AddressRefused(_))
    ));
    assert_eq!(verdict(403, "access to exchange 'e' refused"), None);
    assert_eq!(verdict(404, "no exchange 'e'"), None);
    let closed = |code| kind_of(&Failure::Connection(refusal(code, "")));
    assert_eq!(closed(320), DownKind::Outage);
    assert_eq!(closed(501), DownKind::HangUp(Clue::Complaint));
    let too_large = "PRECONDITION_FAILED - message size 9 is larger than configured max size 8";
    assert_eq!(size_limit(&refusal(406, too_large)), Some(8));
}
