//! Each target on its seeds, and on a fixed series of their mutations.

use fastrand::Rng;

use super::*;

const MUTANTS: usize = 2000;

fn mutate(input: &mut Vec<u8>, dictionary: &[&[u8]], seeds: &[Vec<u8>], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let donor = rng.choice(seeds).unwrap();
    let (removed, inserted) = match rng.u8(..5) {
        0 => (1, vec![rng.u8(..)]),
        1 => (1, vec![*rng.choice(donor).unwrap()]),
        2 => (rng.usize(1..8), Vec::new()),
        3 => (0, rng.choice(dictionary).unwrap().to_vec()),
        _ => (
            0,
            donor[rng.usize(..donor.len())..]
                .iter()
                .copied()
                .take(16)
                .collect(),
        ),
    };
    input.splice(start..input.len().min(start + removed), inserted);
}

fn try_mutants(target: &FuzzTarget) {
    let check = |input: &[u8]| {
        std::panic::catch_unwind(|| (target.check)(input))
            .unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    let (seeds, dictionary) = ((target.seeds)(), target.dictionary());
    for seed in &seeds {
        assert!(check(seed), "the seed {} is not valid", seed.escape_ascii());
    }
    let mut rng = Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..MUTANTS {
        let mut input = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &dictionary, &seeds, &mut rng);
        }
        valid += usize::from(check(&input));
    }
    assert!(
        (MUTANTS / 50..MUTANTS).contains(&valid),
        "{valid} mutants are valid"
    );
}

macro_rules! mutants_keep_the_properties {
    ($($module:ident),+) => {$(
        #[test]
        fn $module() {
            try_mutants(&$module::TARGET);
        }
    )+};
}

mutants_keep_the_properties!(
    mqtt,
    amqp091,
    selector,
    path,
    template,
    bridges_file,
    shell,
    segment
);
