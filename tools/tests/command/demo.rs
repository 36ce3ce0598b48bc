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
