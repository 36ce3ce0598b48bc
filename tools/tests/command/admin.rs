//! `admin`, while no router runs.

use std::fs::{self, File};
use std::net::TcpListener;

use crate::support::{CONFIG, Finished, Site, closed_pipe, wait_for};

const ADMIN: &str = "admin -c bridge.yaml";
const CREATE: &str = "create bridge source=topic:A target=topic:B\n";
const CREATED: &str = "[topic:A]\n  topic=B\n";

/// Topics on a broker that never answers.
fn site() -> (Site, TcpListener) {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = broker.local_addr().unwrap();
    let site = Site::new(&format!(
        "sessions: [{{id: plant, transport: mqtt, options: {{session: \
         {{broker_url: 'tcp://{address}', client_id: plant}}}}}}]\n\
         bridges: {{topics: {{session_id: plant}}}}\n"
    ));
    (site, broker)
}

fn admin(site: &Site, flags: &str, script: &str) -> Finished {
    let mut shell = site.spawn(format!("{ADMIN} {flags}").trim_end());
    shell.feed(script);
    shell.finish()
}

fn file(site: &Site) -> String {
    fs::read_to_string(site.path("bridges.conf")).unwrap_or_default()
}

#[test]
fn a_script_is_answered_as_ems_answers_it_and_keeps_the_comments() {
    let (site, _broker) = site();
    fs::write(site.path("bridges.conf"), "# plant\r\n").unwrap();
    let script = r#"create bridge source=topic:TEST.1
target=topic:APP1
create bridge source="topic:TEST.1"
target=topic:APP2
selector="JMSCorrelationID in ('APP2')"
create bridge source=topic:TEST.1 target=topic:APP1 selector="JMSCorrelationID='APP1'"
create bridge source=topic:TEST.> target=topic:ALL
show topic TEST.1
show queue TEST.1
show bridges
show bridges TEST.*
show bridges type=queue
show bridge topic TEST.1
delete bridge source=topic:TEST.1 target=topic:APP1
n
delete bridge source=topic:TEST.1
target=topic:APP2
y
commit
exit
not read
"#;
    let expected = r#"Bridge has been created
Bridge has been created
Bridge has been created
It existed already, and its selector has been replaced
Bridge has been created
Topic: TEST.1
Type: static
Properties: <none>
JNDI Names: <none>
Bridges: topic=APP1 selector="JMSCorrelationID='APP1'",
         topic=APP2 selector="JMSCorrelationID in ('APP2')",
         topic=ALL (from TEST.>)
Queue: TEST.1
Type: static
Properties: <none>
JNDI Names: <none>
Bridges: <none>
Source Name  Queue Targets  Topic Targets
T TEST.1     0              2
T TEST.>     0              1
Source Name  Queue Targets  Topic Targets
T TEST.1     0              2
No bridges found
Target Name  Type  Selector
APP1         T     JMSCorrelationID='APP1'
APP2         T     JMSCorrelationID in ('APP2')
Are you sure (yes,no)? n
Bridge has not been deleted
Are you sure (yes,no)? y
Bridge has been deleted
Configuration has been saved
"#;
    let finished = admin(&site, "", script).expect(0);
    assert_eq!(finished.stdout, expected);
    assert_eq!(finished.stderr.matches("no router is running").count(), 1);
    assert_eq!(
        file(&site),
        "# plant\r\n[topic:TEST.1]\r\n  topic=APP1 selector=\"JMSCorrelationID='APP1'\"\r\n\
         [topic:TEST.>]\r\n  topic=ALL\r\n"
    );
}

#[test]
fn a_whole_script_of_ems_runs_as_it_is() {
    let (site, _broker) = site();
    fs::write(site.path("bridges.conf"), "[topic:A]\n  topic=OLD\n").unwrap();
    let script = "connect tcp://ems:7222 admin swordfish\necho off\ncreate topic A\n\
        DEL bridge source=topic:A target=topic:OLD\ncr bridge source=topic:A target=topic:B\n\
        echo on\ncommit\ndisconnect\n";
    let finished = admin(&site, "", script).expect(0);
    assert_eq!(
        finished.stdout,
        "Are you sure (yes,no)? y\nConfiguration has been saved\n"
    );
    assert!(!finished.stderr.contains("swordfish"));
    finished.said("notice: line 3: `create topic` is skipped");
    assert_eq!(file(&site).trim(), CREATED.trim());
}

#[test]
fn a_failed_command_changes_nothing_and_ends_the_script() {
    let (site, _broker) = site();
    admin(&site, "", CREATE).expect(0);
    for (command, cause) in [
        (
            "create bridge source=topic:A target=topic:B\nselector=\"qty >\"",
            "selector",
        ),
        (
            "create bridge source=topic:A target=queue:B",
            "add `bridges.queues`",
        ),
        (
            "create bridge source=topic:A target=topic:a/b",
            "meanings of their own in MQTT",
        ),
        (
            "delete bridge source=topic:A target=topic:B\nnope",
            "so the bridge stays",
        ),
        ("drop bridge", "is no command"),
    ] {
        let script = format!("# first\n{command}\ncreate bridge source=topic:X target=topic:Y\n");
        admin(&site, "", &script)
            .expect(1)
            .said("error: line 2: ")
            .said(cause);
        assert_eq!(file(&site), CREATED);
    }
}

#[test]
fn deleting_a_missing_bridge_fails_only_if_the_script_does_not_create_it() {
    for (target, status) in [("B", 0), ("TYPO", 1)] {
        let (site, _broker) = site();
        let script = format!("delete bridge source=topic:A target=topic:{target}\nY\n{CREATE}");
        let finished = admin(&site, "", &script).expect(status);
        if status == 1 {
            finished.said("error: line 1: there is no bridge from topic:A to topic:TYPO");
        }
        assert_eq!(file(&site), CREATED);
    }
}

#[test]
fn keep_going_runs_the_rest_and_still_fails() {
    let (site, _broker) = site();
    let script = format!("{}\nshow\n{CREATE}", "x".repeat(600 << 10));
    let finished = admin(&site, "--keep-going", &script).expect(1);
    finished
        .said("line 1: the line exceeds")
        .said("line 2: `show` takes")
        .said("2 commands failed");
    assert_eq!(file(&site), CREATED);
}

#[test]
fn a_bad_file_or_a_config_without_bridges_is_refused() {
    let (site, _broker) = site();
    let bad = "[topic:A]\ntopic=B\ntopic C\n";
    fs::write(site.path("bridges.conf"), bad).unwrap();
    site.execute(ADMIN).expect(2).said("bridges.conf:3:");
    assert_eq!(file(&site), bad);
    admin(&Site::new(CONFIG), "", CREATE)
        .expect(1)
        .said("no `bridges` section");
}

#[test]
fn a_writer_that_waits_is_answered_and_sees_a_later_fault_of_the_file() {
    let (site, _broker) = site();
    let mut shell = site.spawn(ADMIN);
    shell.feed(CREATE);
    wait_for("the bridge", || (file(&site) == CREATED).then_some(()));
    let bad = format!("{CREATED}oops\n");
    fs::write(site.path("bridges.conf"), &bad).unwrap();
    shell.feed("create bridge source=topic:X target=topic:Y\n");
    shell.finish().expect(1).said("bridges.conf:3:");
    assert_eq!(file(&site), bad);
}

#[test]
fn scripts_run_side_by_side_and_to_their_end_with_nobody_reading() {
    let (site, _broker) = site();
    let shells = ["A", "B", "C"].map(|source| {
        let mut shell = site.spawn_with(ADMIN, |command| command.stdout(closed_pipe()));
        for target in 0..5 {
            shell.feed(&format!(
                "create bridge source=topic:{source} target=topic:T{target}\n"
            ));
        }
        shell
    });
    for shell in shells {
        shell.finish().expect(0);
    }
    assert_eq!(file(&site).matches("topic=T").count(), 15);
}

/// `run` reads its config before it has the lock, which is when `admin` still writes the file itself.
#[test]
fn a_router_that_waited_for_the_lock_has_the_bridges_written_meanwhile() {
    let (site, _broker) = site();
    admin(&site, "", CREATE).expect(0);
    let lock = File::open(site.path("shardbridge-data/lock")).unwrap();
    lock.lock().unwrap();
    let router = site.spawn("run -c bridge.yaml --shards 1");
    router.wait_for_log("waiting for it to finish");
    fs::write(site.path("bridges.conf"), "[topic:LATE]\ntopic=B\n").unwrap();
    lock.unlock().unwrap();
    wait_for("the router", || {
        site.path("shardbridge-data/control.sock")
            .exists()
            .then_some(())
    });
    fs::write(site.path("bridges.conf"), CREATED).unwrap();
    let shown = admin(&site, "", "show bridges").expect(0).stdout;
    assert!(shown.contains("T LATE"), "{shown}");
}
