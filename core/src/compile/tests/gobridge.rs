//! Keys that GoBridge has.

use super::*;

#[test]
fn what_gobridge_writes_runs_with_a_notice_where_it_has_no_effect() {
    let plan =
        |addition: &str, phrases: &[&str]| expect(&format!("{BASE}{addition}"), phrases).unwrap();
    let bridge =
        "bridge: {log_level: warning, deployment_mode: clustered, cluster: {rollout: refuse}}";
    assert_eq!(
        plan(bridge, &["`cluster` is ignored"]).settings.log_level,
        "warn"
    );
    plan("    session: {lease_ttl: 45s}", &["`session` is ignored"]);

    let fan_out = "    dispatch_mode: fan_out\n    delivery_mode: direct_hold";
    let mode = plan(fan_out, &["runs as `auto`"]).routes[0].delivery_mode;
    assert_eq!(mode, crate::routing::DeliveryMode::Auto);

    let stores = "stores: {lease: {type: memory, options: {acknowledge_single_replica: true}}, dlq: {options: {path: ':memory:'}}}";
    let settings = plan(stores, &["data directory", "is ignored", "data directory"]).settings;
    assert_eq!(
        (settings.lease, settings.dlq),
        (Settings::default().lease, StoreLocation::DataDir)
    );

    let other_session = BASE.replace(
        "session_id: plant}\nbindings:\n  - {",
        "transport: pipe}\nbindings:\n  - {session_id: plant, ",
    );
    assert!(expect(&other_session, &["`session_id` is ignored"]).is_some());
}

#[test]
fn replicas_without_a_shared_lease_cannot_have_an_exclusive_session() {
    let exclusive = BASE.replace(
        "transport: broker",
        "transport: broker, session_mode: exclusive",
    );
    let yaml = format!("{exclusive}bridge: {{deployment_mode: clustered}}");
    assert!(expect(&yaml, &["type: etcd"]).is_none());
}

#[test]
fn a_config_may_have_no_route_unless_it_looks_cut_short() {
    for yaml in ["bridge: {id: idle}", "routes: []"] {
        assert!(expect(yaml, &["idles"]).unwrap().routes.is_empty());
    }
    expect("routes: 5", &["must be a list"]);
    let cut = format!(
        "bridge: {{id: a}}\n{}",
        BASE.split("routes:").next().unwrap()
    );
    assert!(expect(&cut, &["`routes` is missing"]).is_none());
}
