//! What a segment gives, it gives again when rewritten. An input is a body, which gets good checksums.

use shardbridge_core::message::{Envelope, Property, Value};
use shardbridge_shards::store::outbox::{
    Destination, FileId, Part, Segment, SegmentBuilder, Stamp, Stored, fuzzing,
};

use super::FuzzTarget;

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "segment",
    check,
    seeds,
    tokens: b"\x00 \x7f \x80\x01 \xff\xff\xff\xff\x0f \xff\xff\xff\xff\xff\xff\xff\xff\xff\x01 \
        \x10\x01a \x16\x01a\x01b \x22\x01 \x38\x02[]\x00",
};

const FILE: FileId = FileId {
    generation: 1,
    shard: 0,
    shards: 1,
};

fn seeds() -> Vec<Vec<u8>> {
    let mut rich = Envelope::new("payload");
    rich.set_source("a/b");
    rich.set_property(Property::Id, "id");
    rich.set_property(Property::Retain, true);
    rich.annotate("note", Value::Json(b"[]"));
    for value in [
        Value::Null,
        (-1_i64).into(),
        u64::MAX.into(),
        0.5.into(),
        Value::Bytes(b"\xff"),
    ] {
        rich.push_header("h", value);
    }
    let messages = [(Envelope::new("x"), None), (rich, Some(7))];
    let seed = |count: usize| {
        let mut builder = SegmentBuilder::new(FILE, 1);
        for (envelope, key) in &messages[..count] {
            let stamp = Stamp {
                key: *key,
                ..Stamp::default()
            };
            let destinations = [destination(0, "a", b"out"), destination(1, "b", b"")];
            builder.push(stamp, envelope, destinations.into_iter().take(count));
        }
        fuzzing::body(&builder.take()[0]).to_vec()
    };
    vec![seed(1), seed(2)]
}

fn destination<'a>(target: u32, binding: &'a str, address: &'a [u8]) -> Destination<'a> {
    Destination {
        target,
        route: "route",
        binding,
        address,
    }
}

fn check(input: &[u8]) -> bool {
    let Some(segment) = fuzzing::decode(input) else {
        return false;
    };
    let mut has_deliveries = false;
    for (index, (_, part)) in segment.parts().enumerate().take(4) {
        let narrowed = fuzzing::narrow(&segment, index);
        if !fuzzing::is_sound(&part) {
            continue;
        }
        let deliveries: Vec<_> = part.clone().collect();
        assert_eq!(deliveries.len(), part.remaining());
        has_deliveries |= !deliveries.is_empty();
        let mut builder = SegmentBuilder::new(FILE, 1);
        for stored in &deliveries {
            assert!((stored.route as usize) < part.routes().len());
            let to = destination(0, "a", &stored.address);
            builder.push(stored.stamp, &stored.envelope, [to].into_iter());
        }
        let read_back = |built: &Segment| fuzzing::decode(fuzzing::body(built)).unwrap();
        assert_holds(builder.take().iter().map(read_back), &deliveries);
        if let Some(narrowed) = narrowed {
            assert_holds([narrowed].into_iter(), &deliveries);
        }
    }
    has_deliveries
}

#[track_caller]
fn assert_holds(segments: impl Iterator<Item = Segment>, expected: &[Stored]) {
    let parts: Vec<Part> = segments
        .map(|segment| segment.parts().next().unwrap().1)
        .collect();
    assert!(parts.iter().all(fuzzing::is_sound));
    let found: Vec<_> = parts.into_iter().flatten().collect();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(
            (found.stamp, &found.address),
            (expected.stamp, &expected.address)
        );
        // A NaN is unequal to itself.
        if expected.envelope == expected.envelope.clone() {
            assert_eq!(found.envelope, expected.envelope);
        }
    }
}
