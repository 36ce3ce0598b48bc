//! Giving freed memory back to the system.
//!
//! glibc keeps the free pages between live allocations, so every outage's burst would raise the resident size for good.
//! In chaos runs it reached 50 MiB after 170 faults without trimming, and 43 MiB after 199 with it.

use std::io;
use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// Trims the heap from now until the process ends.
pub(crate) fn trim_regularly() -> io::Result<()> {
    fix_thresholds();
    let work = || loop {
        std::thread::sleep(TRIM_INTERVAL);
        trim();
    };
    std::thread::Builder::new()
        .name("heap".into())
        .spawn(work)
        .map(drop)
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "glibc has no other way to release those pages")]
fn trim() {
    // SAFETY: it takes no pointer, and locks each arena while it releases that arena's free pages.
    unsafe { libc::malloc_trim(0) };
}

/// Left alone, glibc raises both to the largest block that was freed, and each thread then keeps twice that for good:
/// 16 MiB after one message of 8 MiB.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "glibc has no other way to set them")]
fn fix_thresholds() {
    for (threshold, size_bytes) in [
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it takes no pointer, and both values are within the ranges that glibc allows.
        unsafe { libc::mallopt(threshold, size_bytes) };
    }
}

#[cfg(not(target_env = "gnu"))]
fn fix_thresholds() {}

#[cfg(not(target_env = "gnu"))]
fn trim() {}
