//! Reloads in the middle of traffic.

use shardbridge_core::ports::Outcome;

use super::rig::{Rig, config_text};
use super::{NOW, numbers};

#[test]
fn under_any_schedule_each_message_is_sent_once_and_keys_keep_their_order() {
    const KEYS: u64 = 5;
    for seed in 0..12 {
        let route_keys =
            ["", "delivery_mode: shared_outbox", "shard_key: source"][seed as usize % 3];
        let mut rig = Rig::new(3, "0", route_keys);
        rig.chance.seed(seed);
        rig.run(NOW);
        let mut reloads = 0;
        while reloads < 10 || rig.is_reloading() {
            match rig.chance.u8(..30) {
                0 if rig.published < 1500 => {
                    let count = [1, 40][rig.chance.usize(..2)];
                    rig.publish(count, KEYS);
                }
                1 if reloads < 10 && !rig.is_reloading() => {
                    reloads += 1;
                    let text = config_text("persistent", &reloads.to_string(), route_keys);
                    // Every third renames the route, and the first and every fourth change the link.
                    let text = text.replace("id: r,", &format!("id: r{},", reloads / 3));
                    rig.reload(&text.replace("id: in", &format!("id: in{}", reloads / 4)));
                }
                2..8 => rig.answer(|_| Outcome::Accepted),
                _ => rig.turn_one_at_random(),
            }
        }
        for _ in 0..4 {
            rig.run(NOW);
            rig.answer(|_| Outcome::Accepted);
        }

        let wire = rig.wire();
        assert_eq!(wire.acknowledged, numbers(rig.published), "seed {seed}");
        assert_eq!(wire.opened.len(), 4, "seed {seed}");
        for key in 0..KEYS {
            let sends = wire
                .sent
                .iter()
                .zip(&wire.addresses)
                .filter(|(number, _)| *number % KEYS == key);
            let (sent, rules): (Vec<u64>, Vec<u64>) = sends
                .map(|(number, address)| (*number, address.parse::<u64>().unwrap()))
                .unzip();
            assert!(
                sent.into_iter()
                    .eq((key..rig.published).step_by(KEYS as usize)),
                "seed {seed}"
            );
            assert!(rules.is_sorted(), "seed {seed}");
        }
    }
}

#[test]
fn messages_that_wait_for_a_wrong_address_get_the_corrected_one() {
    let mut rig = Rig::new(1, "wrong", "");
    rig.publish(2, 1);
    rig.run(NOW);
    rig.reload(&config_text("persistent", "right", ""));
    rig.run(NOW);
    rig.answer(|_| Outcome::AddressRefused("no such queue".into()));
    rig.run(NOW);
    rig.deliver_all();
    assert_eq!(rig.wire().addresses, ["wrong", "wrong", "right", "right"]);
}

#[test]
fn what_a_removed_sender_cannot_deliver_follows_its_binding_or_is_dead_lettered() {
    for (binding, resent, dead_letters) in [("b", 2, 0), ("other", 0, 2)] {
        let mut rig = Rig::new(2, "a", "delivery_mode: shared_outbox");
        rig.publish(2, 1);
        rig.run(NOW);
        rig.wire().sent.clear();
        let text = config_text("persistent", "a", "delivery_mode: shared_outbox")
            .replace("id: out", "id: new");
        rig.reload(
            &text
                .replace("id: b,", &format!("id: {binding},"))
                .replace("[b]", &format!("[{binding}]")),
        );
        rig.run(NOW);
        rig.run(std::time::Duration::from_secs(4));
        rig.run(NOW);
        assert!(!rig.is_reloading());
        assert_eq!(rig.wire().sent, numbers(resent));
        assert_eq!(rig.dead_letters().len(), dead_letters);
    }
}

#[test]
fn the_rules_of_a_removed_route_are_freed() {
    let mut rig = Rig::new(2, "0", "");
    rig.run(NOW);
    let route = std::sync::Arc::downgrade(&rig.topology.routes.raw[0].route);
    rig.reload(&config_text("persistent", "0", "").replace("id: r,", "id: other,"));
    while rig.is_reloading() {
        rig.turn_one_at_random();
    }
    assert_eq!(route.strong_count(), 0);
}
