//! Messages that are broken, or made to exhaust a reader.

use shardbridge_core::message::{ReasonCode, Value};

use super::*;

const VALUE: &[u8] = b"\x00\x53\x77";
const NULLS_WITHOUT_END: &[u8] = b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40";

fn compound(code: u8, count: u32, content: &[u8]) -> Vec<u8> {
    let size = content.len() as u32 + 4;
    [
        &[code][..],
        &size.to_be_bytes(),
        &count.to_be_bytes(),
        content,
    ]
    .concat()
}

fn nested_lists(depth: u32) -> Vec<u8> {
    let mut out = Vec::new();
    for inner in (0..depth).rev() {
        out.push(0xd0);
        out.extend((inner * 9 + 5).to_be_bytes());
        out.extend(1_u32.to_be_bytes());
    }
    out.push(0x40);
    out
}

fn with_entry(section: u8, value: &[u8]) -> Vec<u8> {
    let map = compound(
        0xd1,
        2,
        &[
            &[if section == 0x72 { 0xa3 } else { 0xa1 }][..],
            b"\x03x-k",
            value,
        ]
        .concat(),
    );
    [&[0, 0x53, section][..], &map, b"\x00\x53\x75\xa0\x00"].concat()
}

#[test]
fn what_is_too_deep_or_too_many_stays_encoded_and_goes_on() {
    for value in [
        nested_lists(65),
        nested_lists(200_000),
        NULLS_WITHOUT_END.to_vec(),
    ] {
        let in_body = [VALUE, &value].concat();
        assert_eq!(decoded(&in_body).envelope.payload(), in_body);
        for section in [0x72, 0x74] {
            let envelope = decoded(&with_entry(section, &value)).envelope;
            assert_eq!(envelope.header("x-k"), Some(Value::Bytes(&value)));
        }
        for bytes in [in_body, with_entry(0x72, &value), with_entry(0x74, &value)] {
            let received = decoded(&bytes);
            assert!(received.fault.is_none());
            assert_eq!(received.adapted, 1);
            assert!(received.envelope.size_bytes() < bytes.len() + 100);
            let (wire, _) = encode(&received.envelope, NOW_MS, &Dialect::STANDARD).unwrap();
            assert!(wire.ends_with(&bytes));
        }
    }
    let deepest = decoded(&[VALUE, &nested_lists(64)].concat()).envelope;
    let expected = format!("{}null{}", "[".repeat(64), "]".repeat(64));
    assert_eq!(deepest.payload(), expected.as_bytes());
}

#[test]
fn descriptors_without_end_need_no_stack() {
    let bytes = [VALUE, &b"\x00\x44".repeat(500_000), b"\xa1\x02hi"].concat();
    assert_eq!(decoded(&bytes).envelope.payload(), b"hi");
}

#[test]
fn an_unreadable_message_is_kept_whole() {
    let cases = [
        b"plain text".to_vec(),
        vec![0; 500_000],
        [VALUE, b"\xb1\xff\xff\xff\xff"].concat(),
        [VALUE, &compound(0xd0, u32::MAX, b"\x40")].concat(),
        [VALUE, &compound(0xd1, 1, b"\x40")].concat(),
        [VALUE, b"\x40", VALUE, b"\x40"].concat(),
        [b"\x00\x53\x75\xa0\x00", VALUE, b"\x40"].concat(),
        b"\x00\x53\x75\xa1\x00".to_vec(),
        [b"\x00\x53\x74", &compound(0xd1, u32::MAX - 1, b"")[..]].concat(),
        [b"\x00\x53\x74", &compound(0xd1, 2, b"\xa1\x01\xff\x40")[..]].concat(),
        [b"\x00\x53\x73", NULLS_WITHOUT_END].concat(),
    ];
    for bytes in cases {
        let received = decoded(&bytes);
        assert_eq!(received.fault.unwrap().reason.code, ReasonCode::Malformed);
        assert_eq!(received.envelope.payload(), bytes);
        assert_eq!(received.envelope.source(), b"/queues/in");
    }
}

#[test]
fn a_message_over_a_limit_names_it() {
    let map = compound(0xd1, 200_000, &b"\xa1\x00\x40".repeat(100_000));
    let crowded = decoded(&[b"\x00\x53\x74", &map[..]].concat());
    let reason = crowded.fault.unwrap().reason;
    assert!(reason.is_about_raw_input() && reason.detail.contains("max_headers"));

    let limits = Limits {
        max_message_bytes: 9,
        ..Limits::default()
    };
    let wire = [VALUE, b"\xa1\x05hello"].concat().into();
    let large = decode(wire, "", NOW_MS, &limits, &Dialect::STANDARD);
    let reason = large.fault.unwrap().reason;
    assert!(!reason.is_about_raw_input() && reason.detail.contains("max_message_bytes"));
    assert_eq!(large.envelope.payload(), b"hello");
}

#[test]
fn whatever_is_read_of_a_damaged_message_can_be_sent_and_read_again() {
    let whole = bytes_of(&fields::everything());
    let (mut random, mut readable) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..5000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        bytes.truncate(random.usize(..whole.len() * 8));
        let first = decoded(&bytes);
        if first.fault.is_none() {
            let (wire, _) = encode(&first.envelope, NOW_MS, &Dialect::STANDARD).unwrap();
            let second = decoded(&wire);
            assert!(second.fault.is_none(), "{bytes:x?}");
            assert_eq!(second.envelope.payload(), first.envelope.payload());
            readable += 1;
        }
    }
    assert!((500..4500).contains(&readable), "{readable}");
}

/// The encoder compared each name with all later ones, and searched all headers for each annotation.
#[test]
fn sending_costs_no_more_per_header_when_there_are_many() {
    let thread_time = || {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let limits = Limits {
        max_headers: 65_536,
        ..Limits::default()
    };
    for section in [0x72, 0x74] {
        let [few, many] = [1000, 64_000].map(|count: u32| {
            let entry = |number| [b"\xa1\x06", format!("h{number:05}\x40").as_bytes()].concat();
            let entries: Vec<u8> = (0..count).flat_map(entry).collect();
            let map = compound(0xd1, 2 * count, &entries);
            let wire = [&[0, 0x53, section][..], &map, b"\x00\x53\x75\xa0\x00"].concat();
            let received = decode(wire.clone().into(), "", NOW_MS, &limits, &Dialect::STANDARD);
            let start = thread_time();
            let (sent, _) = encode(&received.envelope, NOW_MS, &Dialect::STANDARD).unwrap();
            let spent = thread_time() - start;
            assert!(sent.ends_with(&wire[wire.len() - 5 - entries.len()..]));
            spent / f64::from(count)
        });
        // Quadratic time makes it 64 times as much.
        assert!(many < 12.0 * few, "{section:x}: {few} s, then {many} s");
    }
}

#[test]
fn the_last_of_a_repeated_name_is_sent_among_few_headers_or_many() {
    for others in [0, 100] {
        let mut envelope = Envelope::default();
        envelope.push_header("twice", "first");
        (0..others).for_each(|number| envelope.push_header(&format!("h{number}"), "other"));
        envelope.push_header("twice", "last");
        let (wire, adapted) = encode(&envelope, NOW_MS, &Dialect::STANDARD).unwrap();
        let arrived = decoded(&wire).envelope;
        assert_eq!((adapted, arrived.headers().count()), (1, others + 1));
        assert_eq!(arrived.header("twice"), Some("last".into()));
    }
}
