//! Packs the router's relocations, where the C library can read them so.
//!
//! Unpacked they are 3 MiB, which every start reads and then keeps resident.

use std::env::var;
use std::process::Command;

const GLIBC_MIN: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("HOST") == var("TARGET") && glibc_version().is_some_and(|version| version >= GLIBC_MIN) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?;
    let mut numbers = str::from_utf8(&output.stdout)
        .ok()?
        .strip_prefix("glibc ")?
        .trim()
        .split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
