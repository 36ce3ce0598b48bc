//! What every outbox and dead-letter queue must do: redb, PostgreSQL, and the simulator's stand-in for that.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardbridge_core::compile;
use shardbridge_core::message::{Envelope, Reason, ReasonCode};
use shardbridge_core::ports::database::{self, Claim, StoredPart};
use shardbridge_core::ports::settings::{LeaseStore, Settings, StoreLocation};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::time::Moment;
use shardbridge_shards::store::outbox::{
    Destination, Done, OutboxStore, Outboxes, Part, Records, Segment, SegmentBuilder, SharedOutbox,
    Stamp, delivery_bytes,
};
use shardbridge_shards::store::{
    DeadLetter, DeadLetters, FailedIn, Filter, MemoryDatabase, Passage, StoreError,
};
use shardbridge_tests::postgres::Postgres;
use shardbridge_tests::{Config, Scratch, wait_until};

/// Each would end a statement that it was pasted into.
const BINDINGS: [&str; 2] = ["a'); DROP TABLE shardbridge_parts; --", "{b},\"\\"];

fn in_postgres(server: &Postgres) -> Settings {
    let config = Config::mqtt_to_mqtt("tcp://127.0.0.1:1", "tcp://127.0.0.1:2")
        .policy("allow_unfenced", true);
    let text = config
        .set("stores", Postgres::stores(&[server.port()], "1s"))
        .to_string();
    let extensions = Extensions {
        postgres: shardbridge_transports::POSTGRES,
        ..Extensions::with_transports(shardbridge_transports::built_in())
    };
    compile::load(
        Path::new("test.yaml"),
        text.as_bytes(),
        &extensions,
        &|_| None,
    )
    .plan
    .unwrap()
    .settings
}

fn on_each_database(check: fn(&Settings)) {
    let server = Postgres::start();
    let (settings, start) = (in_postgres(&server), Instant::now());
    check(&settings);
    let database = MemoryDatabase::default()
        .through(move || (Moment::default() + start.elapsed(), Passage::Clear));
    let location = StoreLocation::Database(Arc::new(database));
    check(&Settings {
        outbox: location.clone(),
        dlq: location,
        ..settings
    });
}

fn on_each_store(check: fn(&Settings)) {
    let scratch = Scratch::create();
    check(&Settings {
        data_dir: scratch.path().to_owned(),
        ..Settings::default()
    });
    on_each_database(check);
}

/// For a holder that never expires, however slow the host.
fn lasting(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    if let LeaseStore::Shared(cluster) = &mut settings.lease {
        cluster.lease_ttl = Duration::from_secs(3600);
    }
    settings
}

/// The outbox of one process.
struct Holder {
    store: OutboxStore,
    builder: SegmentBuilder,
    /// By binding: the messages and bytes that it found at its start, and its newest segment.
    found: [(u64, u64); 2],
    newest: [u64; 2],
}

impl Holder {
    fn start(settings: &Settings, name: &str, token: u64) -> Self {
        let mut outboxes = Outboxes::open(
            &Settings {
                instance_id: Some(name.into()),
                ..settings.clone()
            },
            1,
        )
        .unwrap();
        let file = outboxes.current.remove(0);
        let backlog = |binding| {
            file.backlogs()
                .iter()
                .find(|it| it.binding == binding)
                .cloned()
                .unwrap_or_default()
        };
        let (backlogs, builder) = (
            BINDINGS.map(backlog),
            SegmentBuilder::new(file.id(), file.next_segment()),
        );
        let mut holder = Self {
            store: outboxes.tenancy.map_or(file.into(), |tenancy| {
                OutboxStore::Shared(SharedOutbox::new(tenancy, 0))
            }),
            builder,
            found: backlogs.each_ref().map(|it| (it.messages, it.bytes)),
            newest: backlogs.map(|it| it.newest_segment),
        };
        if matches!(holder.store, OutboxStore::Shared(_)) {
            holder.found = holder.claim(token).expect("the token is the latest");
        }
        holder
    }

    fn shared(&mut self) -> &mut SharedOutbox {
        match &mut self.store {
            OutboxStore::Shared(shared) => shared,
            OutboxStore::File(_) => panic!("a file has one holder"),
        }
    }

    fn claim(&mut self, token: u64) -> Option<[(u64, u64); 2]> {
        let claims = BINDINGS.map(|binding| Claim {
            binding: binding.into(),
            token,
            takes_over: true,
        });
        let answers: Vec<_> = self
            .shared()
            .claim(&[], &claims)
            .unwrap()
            .into_iter()
            .collect::<Option<_>>()?;
        self.newest = [0, 1].map(|index| *answers[index].segments.end());
        Some([0, 1].map(|index| (answers[index].messages, answers[index].bytes)))
    }

    fn pack(
        &mut self,
        serials: std::ops::Range<u64>,
        payload_bytes: usize,
        bindings: &[usize],
    ) -> Vec<Segment> {
        for serial in serials {
            let to = |&index: &usize| Destination {
                target: index as u32,
                route: "main",
                binding: BINDINGS[index],
                address: b"out",
            };
            self.builder.push(
                Stamp {
                    serial,
                    ..Stamp::default()
                },
                &message(serial, payload_bytes),
                bindings.iter().map(to),
            );
        }
        self.builder.take()
    }

    /// Gives the number of bindings that it has been deposed from.
    fn add(
        &mut self,
        serials: std::ops::Range<u64>,
        payload_bytes: usize,
        bindings: &[usize],
    ) -> usize {
        let segments = self.pack(serials, payload_bytes, bindings);
        let receipt = self.store.commit(&segments, &[]).unwrap();
        let mut ids = receipt.ids.into_iter();
        for (target, part) in segments.iter().flat_map(Segment::parts) {
            self.newest[target as usize] = ids.next().unwrap_or(part.segment());
        }
        receipt.deposed.len()
    }

    /// Reads a page at a time.
    fn parts(&mut self, binding: usize) -> Vec<Part> {
        let (mut parts, mut after) = (Vec::new(), None);
        while after < Some(self.newest[binding]) {
            let page = self
                .store
                .read(BINDINGS[binding], after, self.newest[binding], 100_000)
                .unwrap();
            assert!(
                page.damaged.is_empty()
                    && page
                        .parts
                        .iter()
                        .rev()
                        .skip(1)
                        .map(Part::remaining_bytes)
                        .sum::<u64>()
                        < 100_000
            );
            after = Some(page.through);
            parts.extend(page.parts);
        }
        parts
    }

    fn serials(&mut self, binding: usize) -> Vec<u64> {
        let stored = self.parts(binding).into_iter().flatten();
        let intact = stored.inspect(|it| {
            assert!(it.envelope == message(it.stamp.serial, it.envelope.payload().len()))
        });
        intact.map(|stored| stored.stamp.serial).collect()
    }

    fn finish(&mut self, binding: usize, is_done: impl Fn(u64) -> bool) {
        let done = self.parts(binding).into_iter().filter_map(|part| {
            let done = Vec::from_iter(part.clone().filter(|stored| is_done(stored.stamp.serial)));
            let records = match done.len() {
                0 => return None,
                all if all == part.remaining() => Records::All,
                _ => Records::Some {
                    numbers: done.iter().map(|it| it.record).collect(),
                    bytes: done.iter().map(|it| it.bytes).sum(),
                },
            };
            Some(Done {
                binding: BINDINGS[binding].into(),
                segment: part.segment(),
                records,
            })
        });
        let done: Vec<_> = done.collect();
        // A commit whose answer was lost is repeated.
        (0..2).for_each(|_| _ = self.store.commit(&[], &done).unwrap());
    }
}

/// It cannot be compressed.
fn message(serial: u64, payload_bytes: usize) -> Envelope {
    let mut payload = vec![0; payload_bytes];
    fastrand::Rng::with_seed(serial).fill(&mut payload);
    Envelope::new(payload)
}

#[test]
fn an_outbox_keeps_what_is_not_done_in_order() {
    on_each_store(|settings| {
        let mut first = Holder::start(settings, "a", 0);
        first.add(0..300, 1000, &[0, 1]);
        first.add(300..303, 3 << 20, &[0]);
        first.finish(0, |serial| serial < 100 || serial % 2 == 0);
        first.finish(1, |serial| serial != 7);
        let left = Vec::from_iter((101..303).step_by(2));
        assert_eq!(first.serials(0), left);
        drop(first);

        let mut second = Holder::start(settings, "a", 0);
        let [small, large] = [1000, 3 << 20].map(|size| delivery_bytes(&message(0, size)));
        assert_eq!(second.found, [(101, 100 * small + large), (1, small)]);
        second.add(400..402, 0, &[1]);
        assert_eq!(
            [second.serials(0), second.serials(1)],
            [left, vec![7, 400, 401]]
        );
        (0..2).for_each(|binding| second.finish(binding, |_| true));
        drop(second);
        assert_eq!(Holder::start(settings, "a", 0).found, [(0, 0); 2]);
    });
}

#[test]
fn a_later_token_takes_the_backlog_and_ends_the_old_owners_writes() {
    on_each_database(|settings| {
        let mut old = Holder::start(settings, "a", 10);
        old.add(0..5, 10, &[0]);
        let patient = lasting(settings);
        let mut new = Holder::start(&patient, "b", 11);
        new.add(5..7, 10, &[0]);

        let done = Done {
            binding: BINDINGS[0].into(),
            segment: 1,
            records: Records::All,
        };
        assert_eq!(old.store.commit(&[], &[done]).unwrap().lost.len(), 1);
        assert_eq!(old.add(90..91, 10, &[0, 1]), 2);
        assert_eq!((old.serials(0), old.claim(10)), (vec![], None));
        assert_eq!(new.serials(0), Vec::from_iter(0..7));
        assert_eq!(
            Holder::start(settings, "c", 12).serials(0),
            Vec::from_iter(0..7)
        );
    });
}

#[test]
fn without_an_owner_only_a_dead_holders_backlog_is_taken() {
    on_each_database(|settings| {
        let patient = lasting(settings);
        let (mut live, mut frozen) = (
            Holder::start(&patient, "live", 0),
            Holder::start(settings, "frozen", 0),
        );
        live.add(0..2, 10, &[0]);
        frozen.add(10..12, 10, &[0]);
        let mut heir = Holder::start(&patient, "heir", 0);
        wait_until("the frozen holder to expire", || {
            heir.claim(0).is_some() && !heir.serials(0).is_empty()
        });
        assert_eq!([heir.serials(0), live.serials(0)], [[10, 11], [0, 1]]);

        assert_eq!(frozen.add(12..13, 10, &[0]), 0);
        assert_eq!(frozen.serials(0), [12]);
        live.shared().tenancy().leave();
        let tenancy = heir.shared().tenancy();
        assert!(tenancy.patrol());
        assert_eq!(
            tenancy
                .overview()
                .holdings
                .iter()
                .map(|it| it.messages)
                .sum::<u64>(),
            5
        );
    });
}

#[test]
fn a_write_that_is_repeated_is_stored_once() {
    on_each_database(|settings| {
        let StoreLocation::Database(database) = &settings.outbox else {
            unreachable!()
        };
        let volumes = database.volumes("test").unwrap();
        let holder = database::Holder {
            id: 1,
            instance_id: "a".into(),
            ttl: Duration::from_secs(3600),
        };
        let claim = Claim {
            binding: "b".into(),
            token: 0,
            takes_over: true,
        };
        let volume = volumes
            .claim(&holder, 0, &[], &[claim])
            .unwrap()
            .remove(0)
            .unwrap()
            .open;
        let part = |position| StoredPart {
            volume,
            position,
            messages: 3,
            bytes: 9,
            done: vec![],
            frame: "frame".into(),
        };
        assert_eq!(
            volumes.write(&holder, 0, &[part(1)], &[]).unwrap(),
            [(volume, 3)]
        );
        assert_eq!(
            volumes.write(&holder, 0, &[part(1), part(2)], &[]).unwrap(),
            [(volume, 6)]
        );
        assert_eq!(volumes.write(&holder, 1, &[part(3)], &[]).unwrap(), []);
        assert_eq!(
            volumes.read(&holder, 0, volume, (0, 9), 1000).unwrap(),
            [part(1), part(2)]
        );
    });
}

fn letter(serial: u64, payload_bytes: usize) -> DeadLetter {
    DeadLetter {
        route: BINDINGS[serial as usize % 2].into(),
        binding: None,
        stage: FailedIn::Routing,
        address: Vec::new(),
        reason: Reason::new(ReasonCode::TemplateError, "no such header"),
        attempts: 0,
        unix_ms: 1_800_000_000_000 + serial,
        serial,
        key: None,
        envelope: message(serial, payload_bytes),
        payload: None,
    }
}

#[test]
fn a_queue_keeps_its_letters_whole_within_its_quota() {
    on_each_store(|settings| {
        let settings = Settings {
            dlq_bytes_max: 4 << 20,
            ..settings.clone()
        };
        let queue = DeadLetters::open(&settings, 1).unwrap();
        queue
            .append(
                0,
                &Vec::from_iter((0..200).map(|serial| letter(serial, 10))),
            )
            .unwrap();
        let horizon = queue.last_ids().unwrap()[0];
        queue.append(0, &[letter(200, 3 << 20)]).unwrap();
        let refused = queue.append(0, &[letter(201, 10), letter(202, 1 << 20)]);
        assert!(
            matches!(refused, Err(StoreError::Full { fitting: 1, .. })),
            "{refused:?}"
        );
        drop(queue);

        let queue = DeadLetters::open(&settings, 2).unwrap();
        let entries = Vec::from_iter(queue.list(&Filter::default(), None).map(Result::unwrap));
        assert!(entries.iter().map(|entry| entry.letter.serial).eq(0..201));
        assert_eq!(
            entries
                .iter()
                .filter(|entry| entry.id.is_no_later_than(horizon))
                .count(),
            200
        );
        let late = Filter {
            since_unix_ms: Some(1_800_000_000_190),
            route: Some(BINDINGS[0].into()),
            ..Filter::default()
        };
        assert_eq!(
            (
                queue.list(&late, None).count(),
                queue.list(&late, Some(entries[196].id)).count()
            ),
            (6, 2)
        );
        assert!(queue.whole(entries[200].clone()).unwrap().envelope == message(200, 3 << 20));

        let ids = Vec::from_iter(entries.iter().map(|entry| entry.id));
        assert_eq!(
            (queue.remove(&ids[200..]).unwrap(), queue.totals().entries),
            (1, 200)
        );
        assert!(matches!(
            queue.whole(entries[200].clone()),
            Err(StoreError::Removed(_))
        ));
        assert_eq!(
            (queue.remove(&ids).unwrap(), queue.totals().bytes),
            (200, 0)
        );
    });
}

#[test]
fn format_1_of_the_tables_opens() {
    let server = Postgres::start();
    server.sql(include_str!("postgres-1.sql"));
    let settings = in_postgres(&server);
    let mut holder = Holder::start(&settings, "b", 6);
    holder.add(3..4, 4, &[0]);
    assert_eq!(holder.serials(0), [0, 2, 3]);
    let queue = DeadLetters::open(&settings, 1).unwrap();
    let entry = queue
        .list(&Filter::default(), None)
        .next()
        .unwrap()
        .unwrap();
    assert!(entry.letter.envelope == message(9, 4) && queue.totals().entries == 1);

    server.sql(
        "UPDATE shardbridge_parts SET frame = '\\xffffff7f00' WHERE position = 1 AND messages = 2",
    );
    let page = holder.store.read(BINDINGS[0], None, 1, 1000).unwrap();
    assert!(page.parts.is_empty() && page.damaged[0].messages == 2);
}
