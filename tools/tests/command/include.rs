//! A config in several files.

use std::fs;

use crate::support::{GOOD_LINE, Site, wait_for};

const MAIN: &str = "\
include: [parts/*.yaml, '*.yaml']
bridge: {id: plant}
receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
";
const BINDINGS: &str =
    "bindings:\n  - {id: regional, sender_id: out, address: '${file:address}'}\n";
const ROUTES: &str = "routes:\n  - {id: orders, receiver_id: in, bindings: [regional]}\n";

fn site() -> Site {
    let site = Site::new(MAIN);
    fs::create_dir(site.path("parts")).unwrap();
    for (name, text) in [
        ("a.yaml", BINDINGS),
        (
            "b.yaml",
            &format!("\u{feff}{}", ROUTES.replace('\n', "\r\n")),
        ),
        ("c.yaml", "# Nothing yet.\n"),
        (".#b.yaml", "an editor's: [lock"),
        ("address", "to/{region}"),
    ] {
        fs::write(site.path("parts").join(name), text).unwrap();
    }
    site
}

#[test]
fn the_files_are_one_config_and_a_path_starts_at_its_own_file() {
    assert_eq!(
        site().route("", GOOD_LINE).json_lines()[0]["address"],
        "to/eu"
    );
}

#[test]
fn each_error_names_its_own_file() {
    for (text, error) in [
        (
            "\nroutes: [{id: x, receiver_id: inn, bindings: [regional]}]",
            "parts/c.yaml:2:31: ",
        ),
        (
            ROUTES,
            "the route on line 2 of parts/b.yaml has this id too",
        ),
        ("routes: [", "parts/c.yaml:"),
        (
            "bridge: {id: other}",
            "parts/c.yaml:1:14: `id` is already set at bridge.yaml:2",
        ),
        (
            "include: more.yaml",
            "parts/c.yaml:1:10: an included file cannot include",
        ),
        ("- id: x", "parts/c.yaml:1:1: "),
    ] {
        let site = site();
        fs::write(site.path("parts/c.yaml"), text).unwrap();
        site.execute("check -c bridge.yaml")
            .expect(2)
            .said(error)
            .said("has 1 error");
    }
    let site = site();
    for (pattern, cause) in [
        ("absent.yaml", "cannot include absent.yaml"),
        ("parts", "DIRECTORY/*.yaml"),
    ] {
        site.configure(&MAIN.replace("parts/*.yaml", pattern));
        site.execute("check -c bridge.yaml")
            .expect(2)
            .said("bridge.yaml:1:11: ")
            .said(cause)
            .said("has 1 error");
    }
}

#[test]
fn a_failed_test_is_found_in_its_file() {
    let site = site();
    let case = "tests: [{name: x, message: {headers: {region: eu}}, expect: {outcome: filtered}}]";
    fs::write(site.path("parts/c.yaml"), case).unwrap();
    assert!(
        site.execute("test -c bridge.yaml")
            .expect(1)
            .stdout
            .contains("parts/c.yaml:1:")
    );
}

#[test]
fn an_included_file_takes_effect_with_a_reload_and_not_with_a_rotation() {
    let site = site();
    let mut router = site.start("");
    let mut wait_for_address = |address: &str| {
        wait_for(address, || {
            router.feed(GOOD_LINE);
            router.output().contains(address).then_some(())
        });
    };
    fs::write(
        site.path("parts/a.yaml"),
        BINDINGS.replace("${file:address}", "edited"),
    )
    .unwrap();
    fs::write(site.path("parts/address"), "rotated").unwrap();
    wait_for_address("rotated");
    site.execute("reload -c bridge.yaml").expect(0);
    wait_for_address("edited");
}
