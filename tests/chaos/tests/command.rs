//! The chaos run, as its users start it.

use std::process::{Command, Output};

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn chaos_names_the_package_of_a_missing_server() {
    let chaos = env!("CARGO_BIN_EXE_shardbridge-chaos");
    let mut command = Command::new(chaos);
    command
        .args(["--router", chaos])
        .env("PATH", "/nonexistent");
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        stderr(&output).contains("etcd-server, or let tests/run"),
        "{}",
        stderr(&output)
    );
}
