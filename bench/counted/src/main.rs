//! The `shardbridge` command under a counting allocator, for `shardbridge-bench dev allocations`.
//!
//! It is a program of its own, so that neither the router nor the generator pays for the counting.
//! Each byte on stdin is answered on stdout with the count so far, as a little-endian `u64`.

use std::alloc::System;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() -> ExitCode {
    std::thread::spawn(answer);
    shardbridge::main()
}

/// Allocates nothing itself after its first answer.
fn answer() -> io::Result<()> {
    let (mut questions, mut answers) = (io::stdin(), io::stdout());
    loop {
        questions.read_exact(&mut [0])?;
        let stats = ALLOCATOR.stats();
        let count = (stats.allocations + stats.reallocations) as u64;
        answers.write_all(&count.to_le_bytes())?;
        answers.flush()?;
    }
}
