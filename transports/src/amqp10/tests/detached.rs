//! Which of the library's frames reach the peer around a `detach`.

use crate::amqp10::connection::detached::Detached;
use crate::amqp10::connection::frame::{
    self, AMQP, ATTACH, BEGIN, Composite, DETACH, DISPOSITION, FLOW, NULL, TRANSFER,
};

/// A channel, a performative and its handle, and whether the peer may get it.
type Step = (u16, u8, Option<u8>, bool);

fn encode(&(channel, code, handle, _): &Step) -> Vec<u8> {
    let handle = handle.map_or(NULL.to_vec(), |handle| vec![0x52, handle]);
    let position = match code {
        ATTACH => 1,
        FLOW => 4,
        _ => 0,
    };
    let (mut fields, mut out) = (vec![NULL; position], Vec::new());
    fields.push(&handle);
    let fields = fields.into();
    Composite { code, fields }.put_frame(&mut out, AMQP, channel, &[]);
    out
}

/// Tries every size of batch, with a heartbeat at the end of each.
fn assert_sifted(steps: &[Step]) {
    let mut heartbeat = Vec::new();
    frame::put_head(&mut heartbeat, AMQP, 0, 0);
    for size in 1..=steps.len() {
        let mut detached = Detached::new(false);
        for batch in steps.chunks(size) {
            let mut frames = Vec::from_iter(batch.iter().flat_map(encode));
            let mut expected = Vec::from_iter(batch.iter().filter(|step| step.3).flat_map(encode));
            frames.extend(&heartbeat);
            expected.extend(&heartbeat);
            let kept_bytes = detached.sift(&mut frames);
            assert_eq!(frames[..kept_bytes], expected, "{batch:?}");
        }
    }
}

#[test]
fn nothing_names_a_handle_after_its_detach() {
    assert_sifted(&[
        (1, TRANSFER, Some(0), true),
        (1, DETACH, Some(0), true),
        (1, TRANSFER, Some(0), false),
        (1, TRANSFER, Some(1), true),
        (1, FLOW, Some(0), false),
        (1, FLOW, Some(1), true),
        (1, FLOW, None, true),
        (1, DISPOSITION, None, true),
        (2, TRANSFER, Some(0), true),
        (1, DETACH, Some(0), false),
    ]);
}

#[test]
fn a_new_link_or_session_may_use_the_handle_again() {
    assert_sifted(&[
        (1, DETACH, Some(0), true),
        (1, DETACH, Some(1), true),
        (1, ATTACH, Some(0), true),
        (1, TRANSFER, Some(0), true),
        (2, BEGIN, None, true),
        (1, TRANSFER, Some(1), false),
        (1, BEGIN, None, true),
        (1, TRANSFER, Some(1), true),
    ]);
}

#[test]
fn the_link_of_a_subscription_is_never_closed() {
    let detach = |closed: &[u8]| {
        let (fields, mut out) = (vec![&[0x52, 1][..], closed].into(), Vec::new());
        Composite {
            code: DETACH,
            fields,
        }
        .put_frame(&mut out, AMQP, 0, &[]);
        out
    };
    for (closed, open) in [
        (&[0x41][..], &[0x42][..]),
        (&[0x56, 1], &[0x56, 0]),
        (NULL, NULL),
    ] {
        for (never_closes, expected) in [(true, open), (false, closed)] {
            let mut frames = detach(closed);
            Detached::new(never_closes).sift(&mut frames);
            assert_eq!(frames, detach(expected));
        }
    }
}
