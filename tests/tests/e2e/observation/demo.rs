//! The admin server of `demo`.

use serde_json::Value;
use shardbridge_tests::http::Admin;
use shardbridge_tests::{Process, Signal, free_port, shardbridge, wait_for, wait_until};

#[test]
fn the_printed_link_signs_in_to_a_router_with_every_kind_of_traffic() {
    let address = format!("127.0.0.1:{}", free_port());
    let flags = [
        "demo",
        "--messages",
        "100",
        "--port",
        "0",
        "--admin",
        &address,
    ];
    let mut demo = Process::spawn("demo", shardbridge().args(flags));
    let output = wait_for("the invitation", || {
        Some(demo.stdout()).filter(|output| output.contains("Ctrl-C"))
    });
    let link = output.lines().find(|line| line.contains("#key=")).unwrap();
    assert!(link.contains(&address), "{link}");

    let admin = Admin::from_link(link);
    wait_until("deliveries, filtered events and dead letters", || {
        let routes = &admin.json("status")["routes"];
        let has = |route: &Value, count: &str| route[count].as_u64().unwrap() > 0;
        ["delivered", "filtered", "dead_lettered"]
            .iter()
            .all(|count| has(&routes[0], count))
            && has(&routes[1], "delivered")
    });
    demo.signal(Signal::INT);
    assert_eq!(demo.finish().code, Some(0));
}
