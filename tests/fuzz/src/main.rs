//! Gives libFuzzer the target that `FUZZ_TARGET` names. `tests/fuzz/run` builds and starts it.

#![no_main]

#[path = "../../src/fuzz/mod.rs"]
mod fuzz;

use std::sync::LazyLock;
use std::{env, fs, io, process};

use fuzz::{TARGETS, FuzzTarget};

static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let names = TARGETS.map(|target| target.name).join(" ");
    let Ok(name) = env::var("FUZZ_TARGET") else {
        println!("{names}");
        process::exit(0);
    };
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| {
        eprintln!("{name:?} is no target; name one of: {names}");
        process::exit(2);
    })
});

/// Writes `corpus` and `dictionary` to the working directory, before libFuzzer reads them.
fn prepare(target: &FuzzTarget) -> io::Result<()> {
    fs::create_dir_all("corpus")?;
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed)?;
    }
    let line = |token: &[u8]| {
        let escaped: String = token.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        format!("\"{escaped}\"\n")
    };
    fs::write(
        "dictionary",
        target
            .dictionary()
            .into_iter()
            .map(line)
            .collect::<String>(),
    )
}

libfuzzer_sys::fuzz_target!(
    init: prepare(&TARGET).expect("the working directory is writable"),
    |input: &[u8]| {
        (TARGET.check)(input);
    }
);
