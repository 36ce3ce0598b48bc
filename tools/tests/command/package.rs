//! The Debian package, which dpkg installs under a scratch directory.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BAD_LINE, CONFIG, GOOD_LINE, Site, output_of};

const BINARY: &str = env!("CARGO_BIN_EXE_shardbridge");

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("package/{name}"))
}

fn systemd_analyze(arguments: &[&str]) -> String {
    output_of(Command::new("systemd-analyze").args(arguments))
}

#[test]
fn the_package_installs_and_upgrades_and_a_purge_keeps_the_messages() {
    let site = Site::new(CONFIG);
    let package = output_of(
        Command::new(source("build-deb"))
            .args(["--binary", BINARY, "--out"])
            .arg(site.path("with space"))
            .env("DPKG_DEB_COMPRESSOR_TYPE", "none"),
    );
    let package = package.lines().next().unwrap();
    let root = site.path("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let dpkg = |action, subject| {
        output_of(
            Command::new("dpkg")
                .arg(format!("--root={}", root.display()))
                .arg("--force-not-root,script-chrootless,depends,bad-path,unsafe-io")
                // The dpkg of a container image may be set to leave out manuals.
                .args(["--path-include=*", "--log=/dev/null", action, subject]),
        )
    };
    let read = |path| fs::read_to_string(root.join(path)).unwrap();

    assert!(dpkg("--install", package).contains("systemctl enable --now shardbridge"));
    assert!(read("etc/passwd").contains(":/var/lib/shardbridge:/usr/sbin/nologin"));
    let secrets = fs::metadata(root.join("etc/shardbridge/environment")).unwrap();
    assert_eq!(secrets.permissions().mode() & 0o777, 0o600);
    for completions in [
        "usr/share/bash-completion/completions/shardbridge",
        "usr/share/zsh/vendor-completions/_shardbridge",
        "usr/share/fish/vendor_completions.d/shardbridge.fish",
    ] {
        assert!(read(completions).contains("redrive"), "{completions}");
    }
    let page = root.join("usr/share/man/man1/shardbridge.1.gz");
    assert!(output_of(Command::new("zcat").arg(page)).contains(".SH COMMANDS"));

    let config = root.join("etc/shardbridge/bridge.yaml");
    let installed = root.join("usr/bin/shardbridge");
    let checked = output_of(Command::new(installed).args(["check", "-c"]).arg(&config));
    assert_eq!(checked.lines().count(), 1, "{checked}");

    // It finds the router beside itself.
    let measure = "stub --workload header-template --repeats 1 --warmup 0s --duration 2s";
    let mut bench = Command::new(root.join("usr/bin/shardbridge-bench"));
    assert!(
        output_of(bench.args(measure.split(' ')).current_dir(&root)).contains("header-template")
    );

    fs::write(&config, CONFIG).unwrap();
    dpkg("--install", package);
    assert_eq!(read("etc/shardbridge/bridge.yaml"), CONFIG);

    let data_dir = "--data-dir root/var/lib/shardbridge";
    site.route(data_dir, BAD_LINE);
    dpkg("--remove", "shardbridge");
    assert!(config.exists());
    assert!(dpkg("--purge", "shardbridge").contains("/var/lib/shardbridge is kept"));
    assert!(!config.exists());
    assert_eq!(site.dead_letters(data_dir).len(), 1);
}

#[test]
fn the_build_refuses_bad_arguments() {
    for (arguments, cause) in [
        (&["--binary"][..], "needs a path"),
        (&["--binary", "missing"], "is not an executable file"),
        (&["--binary", "/bin/true"], "is not a shardbridge"),
        (&["--release"], "unknown argument"),
    ] {
        let output = Command::new(source("build-deb")).args(arguments).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[test]
fn systemd_accepts_the_unit_and_rates_its_exposure_low() {
    let site = Site::new("");
    let unit = fs::read_to_string(source("shardbridge.service")).unwrap();
    let file = site.path("shardbridge.service");
    fs::write(&file, unit.replace("/usr/bin/shardbridge", BINARY)).unwrap();
    let file = file.to_str().unwrap();
    let remarks = systemd_analyze(&["verify", "--man=no", file]);
    assert!(!remarks.contains("shardbridge"), "{remarks}");
    systemd_analyze(&["security", "--offline=yes", "--threshold=20", file]);
}

/// The system calls that `name`, a call or a group, stands for in systemd's `listing` of groups.
fn expand<'a>(listing: &'a str, name: &'a str) -> Vec<&'a str> {
    if !name.starts_with('@') {
        return vec![name];
    }
    let rows = listing.lines().skip_while(|&row| row != name).skip(1);
    (rows.map(str::trim).take_while(|row| !row.is_empty()))
        .filter(|row| !row.starts_with('#'))
        .flat_map(|member| expand(listing, member))
        .collect()
}

#[test]
fn the_unit_allows_every_system_call_of_a_pinned_router_on_either_driver() {
    let unit = fs::read_to_string(source("shardbridge.service")).unwrap();
    let listing = systemd_analyze(&["syscall-filter"]);
    let mut allowed = BTreeSet::new();
    let filters = (unit.lines()).filter_map(|line| line.strip_prefix("SystemCallFilter="));
    for filter in filters {
        let names = filter.trim_start_matches('~').split(' ');
        for call in names.flat_map(|name| expand(&listing, name)) {
            if filter.starts_with('~') {
                allowed.remove(call);
            } else {
                allowed.insert(call);
            }
        }
    }

    let site =
        Site::new(&CONFIG.replace("id: orders,", "id: orders, delivery_mode: shared_outbox,"));
    fs::write(site.path("input"), [GOOD_LINE, BAD_LINE].concat()).unwrap();
    let cpu = rustix::thread::sched_getcpu().to_string();
    for (io, telltale) in [("uring", "io_uring_enter"), ("epoll", "epoll_ctl")] {
        output_of(
            Command::new("strace")
                .args(["-f", "-c", "-U", "name", "-o", "calls", BINARY])
                .args(["run", "-c", "bridge.yaml", "--pin", &cpu, "--io", io])
                .current_dir(site.path(""))
                .stdin(fs::File::open(site.path("input")).unwrap()),
        );
        let table = fs::read_to_string(site.path("calls")).unwrap();
        let between_rules = table.lines().skip(2).map(str::trim);
        let made: BTreeSet<_> = (between_rules.take_while(|row| !row.starts_with('-'))).collect();
        assert!(made.contains(telltale), "{table}");
        let denied: Vec<_> = made.difference(&allowed).collect();
        assert!(denied.is_empty(), "{io}: {denied:?}");
    }
}
