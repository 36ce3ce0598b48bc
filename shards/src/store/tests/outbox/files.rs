//! Commits, pages and generations.

use super::*;

#[test]
fn random_work_matches_the_model_across_reopens() {
    let choices: [&[_]; 5] = [&["a"], &["b"], &["c", "a"], &["a"], &BINDINGS];
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, mut file, mut model) = start();
        for _ in 0..25 {
            let count = random.usize(..30);
            let messages = (0..count).map(|_| (random.u64(..4000), choices[random.usize(..5)]));
            let segments = model.push_each(messages);
            let (binding, period) = (BINDINGS[random.usize(..3)], random.u64(2..40));
            let done = model.finish(binding, |serial| serial % period > 0);
            for _ in 0..random.usize(1..=2) {
                file.commit(&segments, &done).unwrap();
            }
            match random.u8(..6) {
                0 => file = model.reopen(file, &disk),
                _ => file.tidy().unwrap(),
            }
        }
        file = model.reopen(file, &disk);
        for binding in BINDINGS {
            file.commit(&[], &model.finish(binding, |_| true)).unwrap();
        }
        drop(file);
        assert_eq!(row_counts(&disk), [0; 3], "seed {seed}");
    }
}

#[test]
fn partial_progress_survives_and_a_segment_goes_with_its_last_delivery() {
    let (disk, mut file, mut model) = start();
    file.commit(&model.push(4, 10, &["a", "b"]), &[]).unwrap();
    let done = [
        model.finish("a", |serial| serial % 2 == 0),
        model.finish("b", |_| true),
    ];
    // The repeat must not count `b` out twice.
    for _ in 0..2 {
        file.commit(&[], &done.concat()).unwrap();
    }
    let mut file = model.reopen(file, &disk);
    assert!(model.contents["a"].iter().map(|a| a.record).eq([1, 3]));

    let rest = Done {
        binding: "a".into(),
        segment: 1,
        records: Records::Some {
            numbers: vec![3, 1, 3, 99],
            bytes: 0,
        },
    };
    file.commit(&[], &[rest]).unwrap();
    drop(file);
    assert_eq!(row_counts(&disk), [0; 3]);
    assert_eq!(open(&disk, 1).current[0].next_segment(), 2);
}

#[test]
fn a_page_keeps_to_its_bounds() {
    let (_, mut file, mut model) = start();
    let segments = (1..=200).flat_map(|id| model.push(1, 0, &[BINDINGS[id % 2]]));
    file.commit(&segments.collect::<Vec<_>>(), &[]).unwrap();
    let mut read = |after, through, bytes_max| {
        let page = file.read("a", after, through, bytes_max).unwrap();
        let ids: Vec<_> = page.parts.iter().map(Part::segment).collect();
        (ids, page.through)
    };
    assert_eq!(read(None, 7, usize::MAX), (vec![2, 4, 6], 7));
    assert_eq!(read(Some(2), 6, usize::MAX), (vec![4, 6], 6));
    assert_eq!(read(Some(2), 100, 0), (vec![4], 4));
    assert_eq!(read(Some(2), 5, 0), (vec![4], 5));
    assert_eq!(read(Some(9), 5, 0), (vec![], 5));
    assert_eq!(read(Some(u64::MAX), u64::MAX, 0), (vec![], u64::MAX));
    // Tiny segments count for the memory that their parts take.
    assert!(read(None, 200, 4096).0.len() <= 16);
}

#[test]
fn an_unused_outbox_creates_no_file() {
    let disk = Arc::new(MemoryDisk::default());
    let done = Done {
        binding: "a".into(),
        segment: 1,
        records: Records::All,
    };
    for mut file in open(&disk, 3).current {
        file.commit(&[], std::slice::from_ref(&done)).unwrap();
        assert!(contents(&mut file).unwrap().is_empty());
        file.tidy().unwrap();
        assert!(!file.wants_tidying());
    }
    assert!(disk.list().unwrap().is_empty());
}

#[test]
fn each_change_of_the_shard_count_begins_a_generation() {
    let disk = Arc::new(MemoryDisk::default());
    let mut models = Vec::new();
    // The third count equals the first, whose files must not take newer messages.
    for (generation, shards) in [(1, 2), (2, 3), (3, 2)] {
        let mut outboxes = open(&disk, shards);
        assert_eq!(outboxes.current.len(), shards);
        assert_eq!(outboxes.adopted.len(), models.len());
        let file = &mut outboxes.current[1];
        assert_eq!(
            file.id().name(),
            format!("outbox-{generation}-1of{shards}.redb")
        );
        let mut model = Model::new(file);
        let segments = model.push(generation, 10, &["a"]);
        file.commit(&segments, &[]).unwrap();
        models.push(model);
    }
    disk.create("outbox-2-0of3.redb.new").unwrap();
    let mut outboxes = open(&disk, 2);
    models[2].assert_matches(&mut outboxes.current[1]);
    for (file, model) in outboxes.adopted.iter_mut().zip(&mut models) {
        file.tidy().unwrap();
        model.assert_matches(file);
        let done = model.finish("a", |_| true);
        for _ in 0..2 {
            file.commit(&[], &done).unwrap();
            file.tidy().unwrap();
        }
    }
    let (file, done) = (&mut outboxes.current[1], models[2].finish("a", |_| true));
    file.commit(&[], &done).unwrap();
    file.tidy().unwrap();
    assert_eq!(disk.list().unwrap(), ["outbox-3-1of2.redb"]);
}

#[test]
fn a_second_user_of_the_directory_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings {
        data_dir: directory.path().to_owned(),
        ..Settings::default()
    };
    let first = Outboxes::open(&settings, 1).unwrap();
    let second = Outboxes::open(&settings, 1);
    assert!(matches!(second, Err(StoreError::InUse { .. })));
    drop(first);
    Outboxes::open(&settings, 1).unwrap();
}
