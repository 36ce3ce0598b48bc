//! `stores.lease`: an embedded store like the others, etcd or PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use super::Kind;
use crate::ports::cluster::Connector;
use crate::ports::settings::{ClusterSettings, LeaseStore, Settings, StoreLocation};
use crate::routing::extension::Extensions;
use crate::syntax::{Key, Section, Setting, Shape, TLS_KEYS};

const TTL_SECONDS_MAX: u64 = 3600;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("type", Shape::Choice(&["redb", "etcd", "postgres", "memory", "sqlite"]), "The kind of store; `redb` by default, which serves one replica. `etcd` and `postgres` serve several."),
    Key::new("options", Shape::Section(OPTION_KEYS), "Its place."),
];

#[rustfmt::skip]
const OPTION_KEYS: &[Key] = &[
    Key::new("endpoints", Shape::Any, "etcd: the client URLs of its members, as a list or with commas between them."),
    Key::new("url", Shape::Text, "postgres: the database, as `postgres://USER@HOST/DATABASE`."),
    Key::new("lease_ttl", Shape::Duration, "etcd, postgres: how long a replica keeps its sessions without renewing; 5s by default."),
    Key::new("tls", Shape::Section(TLS_KEYS), "etcd, postgres: the certificates."),
    Key::new("username", Shape::Text, "etcd, postgres: the user to log in as."),
    Key::new("password", Shape::Text, "etcd, postgres: the user's password."),
    super::PATH,
    super::ACKNOWLEDGE_VOLATILE,
    super::ACKNOWLEDGE_SINGLE_REPLICA,
    super::STALE_CLAIM_DURATION,
    super::RETENTION,
];

/// A store that replicas share.
#[derive(Clone, Copy)]
pub(in crate::compile) enum Shared {
    Etcd,
    Postgres,
}

pub(super) fn read(
    store: &Section<'_>,
    settings: &Settings,
    extensions: &Extensions,
) -> LeaseStore {
    let stand_in = LeaseStore::Embedded(StoreLocation::DataDir);
    let options = store.section("options");
    let shared = [
        ("etcd", Kind::Shared(Shared::Etcd)),
        ("postgres", Kind::Shared(Shared::Postgres)),
    ];
    let kinds = [&super::KINDS[..], &shared].concat();
    let kind = store.get("type");
    match kind.as_ref().map(|kind| (kind, kind.choice(&kinds))) {
        Some((kind, Some(Kind::Shared(shared)))) => {
            read_shared(shared, kind, &options, settings, extensions)
                .map_or(stand_in, LeaseStore::Shared)
        }
        Some((kind, Some(Kind::Memory)))
            if options.get("acknowledge_single_replica").is_some()
                && options.get("acknowledge_volatile").is_none() =>
        {
            kind.notice(
                "leases are kept in the data directory, so that fencing tokens outlast a restart",
            );
            stand_in
        }
        Some((_, None)) => stand_in,
        None if store.is_misspelt("type") => stand_in,
        _ => {
            let of_etcd = ["endpoints", "tls", "username", "password"];
            if let Some(url) = options.get("url") {
                url.error("`url` is an option of PostgreSQL; add `type: postgres` beside `options`, or remove it");
            } else if let Some(stray) = of_etcd.iter().find_map(|key| options.get(key)) {
                stray.error(format!(
                    "`{}` is an option of etcd; add `type: etcd` beside `options`, or remove it",
                    stray.name
                ));
            } else if let Some(ttl) = options.get("lease_ttl") {
                ttl.notice("`lease_ttl` has no effect without `type: etcd` or `type: postgres`");
            }
            LeaseStore::Embedded(super::locate(store))
        }
    }
}

fn read_shared(
    shared: Shared,
    kind: &Setting<'_>,
    options: &Section<'_>,
    settings: &Settings,
    extensions: &Extensions,
) -> Option<ClusterSettings> {
    let (name, connector) = match shared {
        Shared::Etcd => {
            super::refuse_strays(options, "etcd", "url");
            let read_options = super::client(extensions.etcd, kind, "etcd", "http");
            (
                "etcd",
                read_options.and_then(|read| read(options, &settings.id)),
            )
        }
        Shared::Postgres => {
            let database = super::read_database(kind, options, extensions);
            ("postgres", database.map(|it| it as Arc<dyn Connector>))
        }
    };
    let lease_ttl = options
        .get("lease_ttl")
        .map_or(Some(LeaseStore::TTL_DEFAULT), |ttl| read_ttl(&ttl));
    Some(ClusterSettings {
        kind: name,
        connector: connector?,
        lease_ttl: lease_ttl?,
    })
}

fn read_ttl(setting: &Setting<'_>) -> Option<Duration> {
    let ttl = setting.duration()?;
    let is_valid = ttl.subsec_nanos() == 0 && (1..=TTL_SECONDS_MAX).contains(&ttl.as_secs());
    if !is_valid {
        setting.error(format!(
            "`lease_ttl` is {}, but must be whole seconds, from 1s to {TTL_SECONDS_MAX}s",
            setting.shown()
        ));
    }
    is_valid.then_some(ttl)
}
