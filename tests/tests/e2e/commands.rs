//! `check`, `demo`, and the exit statuses that scripts rely on.

use std::io::ErrorKind;
use std::net::TcpListener;

use shardbridge_tests::{Config, Finished, Process, Router, Scratch, shardbridge};

use crate::stdio::stdio_to_stdio;

const FAULTY_CONFIG: &str = "\
bridge:
  id: test
  shutdown_timeout: soon
receivers:
  - id: in
    transport: stdio
senders:
  - id: out
    transport: stdio
bindings:
  - id: forward
    sender_id: out
    address: out/{region
routes:
  - id: main
    receiver_id: inn
    bindings: [forward]
    ordring: strict
";

/// Runs a command in an empty directory, and also returns how many files it left there.
fn execute(arguments: &[&str]) -> (Finished, usize) {
    let directory = Scratch::create();
    let finished = Process::spawn(
        "shardbridge",
        shardbridge().args(arguments).current_dir(directory.path()),
    )
    .finish();
    (finished, directory.path().read_dir().unwrap().count())
}

#[track_caller]
fn assert_line(output: &str, parts: &[&str]) {
    let found = output
        .lines()
        .any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(found, "no line has all of {parts:?} in:\n{output}");
}

#[test]
fn check_and_run_report_every_error_with_its_place_and_fix() {
    let router = Router::new(FAULTY_CONFIG);
    for command in ["check", "run"] {
        let finished = router.execute(&[command]);

        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert_line(&finished.stderr, &["bridge.yaml:3:21:", "soon"]);
        assert_line(&finished.stderr, &["bridge.yaml:13:", "}"]);
        assert_line(
            &finished.stderr,
            &["bridge.yaml:16:18:", "inn", "did you mean"],
        );
        assert_line(
            &finished.stderr,
            &["bridge.yaml:18:5:", "ordring", "did you mean", "ordering"],
        );
    }
}

#[test]
fn check_places_a_syntax_error() {
    let finished = Router::new("bridge:\n  id: test\n routes: [\n").execute(&["check"]);

    assert_eq!(finished.code, Some(2));
    assert_line(&finished.stderr, &["bridge.yaml:3:"]);
}

#[test]
fn check_names_an_unset_variable_and_what_fan_out_needs() {
    let config = stdio_to_stdio("${SHARDBRIDGE_TEST_UNSET}")
        .holding()
        .set("routes.main.dispatch_mode", "fan_out");

    let finished = Router::new(config).execute(&["check"]);

    assert_eq!(finished.code, Some(2));
    assert_line(
        &finished.stderr,
        &["bridge.yaml:", "SHARDBRIDGE_TEST_UNSET"],
    );
    assert_line(&finished.stderr, &["bridge.yaml:", "runs as `auto`"]);
}

#[test]
fn check_connects_to_nothing_and_warns_only_of_settings_that_lose_messages() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    let config = Config::mqtt_to_mqtt(&url, &url).policy("allow_unfenced", true);

    let router = Router::new(&config);
    let safe = router.execute(&["check"]);
    assert_eq!(safe.code, Some(0), "{safe:?}");
    assert!(!safe.stderr.contains("warning"), "{safe:?}");

    router.write_config(
        config
            .qos(0, 1)
            .set("sessions.source.session_mode", "ephemeral"),
    );
    let lossy = router.execute(&["check"]);
    assert_eq!(lossy.code, Some(0), "{lossy:?}");
    assert_line(&lossy.stderr, &["warning", "QoS 0"]);
    assert_line(&lossy.stderr, &["warning", "ephemeral"]);

    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(
        router.directory().read_dir().unwrap().count(),
        1,
        "check creates no data directory"
    );
}

#[test]
fn bad_usage_exits_with_2_and_names_the_cause() {
    let cases: [(&[&str], &str); 4] = [
        (&["frobnicate"], "frobnicate"),
        (&["check", "-c", "absent.yaml"], "absent.yaml"),
        (&["run", "-c", "absent.yaml", "--io", "kqueue"], "epoll"),
        (&["run", "-c", "absent.yaml", "--shards", "0"], "--shards"),
    ];
    for (arguments, cause) in cases {
        let (finished, _) = execute(arguments);

        assert_eq!(
            (finished.code, &*finished.stdout),
            (Some(2), ""),
            "{arguments:?}"
        );
        assert_line(&finished.stderr, &[cause]);
    }
}

#[test]
fn a_second_router_on_the_same_data_directory_is_refused() {
    let mut router = Router::new(stdio_to_stdio("somewhere")).started();

    let second = router.execute(&["run"]);

    assert_eq!(second.code, Some(1), "{second:?}");
    assert_line(&second.stderr, &["shardbridge-data"]);
    assert!(router.process().is_running());
}

#[test]
fn the_data_dir_flag_moves_the_dead_letters() {
    let elsewhere = Scratch::create();
    let flag = ["--data-dir", elsewhere.path().to_str().unwrap()];
    let mut router = Router::new(stdio_to_stdio("{region}"));
    let mut command = router.run_command();
    command.args(flag);
    router.spawn_as(command);
    router.process().write_stdin("{}\n");
    assert_eq!(router.process().finish().code, Some(0));

    assert_eq!(
        router
            .execute(&["dlq", "list", "--json", flag[0], flag[1]])
            .json_lines()
            .len(),
        1
    );
    assert_eq!(router.dead_letters().len(), 0);
    assert_line(
        &router.execute(&["dlq", "list", flag[0], flag[1]]).stdout,
        &["main", "template_error"],
    );
}

#[test]
fn demo_shows_where_its_events_went_and_leaves_no_files() {
    let (finished, files_left) = execute(&["demo", "--messages", "50000"]);

    assert_eq!((finished.code, files_left), (Some(0), 0), "{finished:?}");
    let destinations = finished
        .stdout
        .lines()
        .filter(|line| line.contains("factory/"));
    assert!(destinations.count() >= 2, "{}", finished.stdout);
}
