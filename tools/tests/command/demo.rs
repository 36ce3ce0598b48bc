//! `demo`.

use crate::support::Site;

#[test]
fn it_accounts_for_every_event_and_leaves_nothing_behind() {
    let site = Site::new("");
    for flags in ["--shards 1", "--shards 3 --io epoll"] {
        let demo = site
            .execute(&format!("demo --messages 3000 {flags}"))
            .expect(0);
        for shown in [
            "3,000 generated, 2,998 delivered, 2 dead-lettered, 3,000 acknowledged",
            "-> on-call, at alerts/",
            "-> workshop, at repairs/",
            "-> historian, at factory/",
            "-> dead letter, template_error",
            "-> dead letter, unreadable",
        ] {
            assert!(
                demo.stdout.contains(shown),
                "no {shown:?} in:\n{}",
                demo.stdout
            );
        }
    }
    assert_eq!(std::fs::read_dir(site.path(".")).unwrap().count(), 1);
}

#[test]
fn a_given_data_directory_keeps_the_dead_letters_of_every_run() {
    let site = Site::new("");
    for _ in 0..2 {
        site.execute("demo --messages 100 --data-dir kept")
            .expect(0);
    }
    let listed = site.execute("dlq list --json --data-dir kept").expect(0);
    assert_eq!(listed.json_lines().len(), 4);
}

#[test]
#[cfg(feature = "http")]
fn commands_find_a_running_demo_by_themselves() {
    let site = Site::new("");
    site.execute("status").expect(2).said("say which router");
    let demo = site.spawn("demo --messages 100 --port 0");
    demo.wait_for_output("Ctrl-C");
    let status = site.execute("status --json").expect(0);
    assert_eq!(status.json_lines()[0]["instance"]["pid"], demo.child.id());
    assert!(
        site.execute("dlq list")
            .expect(0)
            .stdout
            .contains("template_error")
    );
    // A stopped router of one's own must not be mistaken for it.
    std::fs::create_dir(site.path("shardbridge-data")).unwrap();
    site.execute("dlq purge --yes")
        .expect(2)
        .said("say which router");
}
