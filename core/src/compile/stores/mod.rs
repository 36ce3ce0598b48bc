//! The `stores` section.

pub(crate) mod lease;

use std::sync::Arc;

use super::update;
use crate::ports::database::Database;
use crate::ports::settings::{Settings, StoreLocation};
use crate::routing::extension::Extensions;
use crate::syntax::{Key, Section, Setting, Shape, TLS_KEYS};

pub(super) const KEYS: &[Key] = &[
    Key::new("dlq", Shape::Section(DLQ_KEYS), "The dead-letter queue."),
    Key::new(
        "outbox",
        Shape::Section(STORE_KEYS),
        "The messages that wait for a target.",
    ),
    Key::new(
        "managed_subscriptions",
        Shape::Section(STORE_KEYS),
        "The subscriptions of persistent sessions.",
    ),
    Key::new(
        "lease",
        Shape::Section(lease::KEYS),
        "The owners of exclusive sessions.",
    ),
];

const DLQ_KEYS: &[Key] = &[
    TYPE,
    Key::new(
        "options",
        Shape::Section(OPTION_KEYS),
        "Its place and its quota.",
    ),
];

const STORE_KEYS: &[Key] = &[
    TYPE,
    Key::new(
        "options",
        Shape::Section(OPTION_KEYS.split_at(1).1),
        "Its place.",
    ),
];

const TYPE: Key = Key::new(
    "type",
    Shape::Choice(&["redb", "postgres", "memory", "sqlite"]),
    "The kind of store; `redb` by default, which `sqlite` also means. `postgres` is shared by all replicas.",
);

/// The first is for the dead-letter queue alone.
const OPTION_KEYS: &[Key] = &[
    Key::new(
        "max_bytes",
        Shape::Size,
        "The size at which the queue pushes back on the sources; 10GiB by default.",
    ),
    Key::new(
        "url",
        Shape::Text,
        "postgres: the database, as `postgres://USER@HOST/DATABASE`.",
    ),
    Key::new(
        "tls",
        Shape::Section(TLS_KEYS),
        "postgres: the certificates.",
    ),
    Key::new("username", Shape::Text, "postgres: the user to log in as."),
    Key::new("password", Shape::Text, "postgres: the user's password."),
    PATH,
    ACKNOWLEDGE_VOLATILE,
    ACKNOWLEDGE_SINGLE_REPLICA,
    STALE_CLAIM_DURATION,
    RETENTION,
];

pub(super) const PATH: Key = Key::new(
    "path",
    Shape::Text,
    "A directory, created on demand; one in the data directory by default.",
);
pub(super) const ACKNOWLEDGE_VOLATILE: Key = Key::new(
    "acknowledge_volatile",
    Shape::Flag,
    "Accepts that a `memory` store ends with the process.",
);
pub(super) const ACKNOWLEDGE_SINGLE_REPLICA: Key = Key::new(
    "acknowledge_single_replica",
    Shape::Ignored,
    "an embedded store always serves one replica",
);
pub(super) const STALE_CLAIM_DURATION: Key = Key::new(
    "stale_claim_duration",
    Shape::Ignored,
    "each record has one owner, so no claim goes stale",
);
pub(super) const RETENTION: Key = Key::new(
    "retention",
    Shape::Ignored,
    "delivered messages are deleted at once, and dead letters stay until they are removed",
);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Redb,
    Sqlite,
    Memory,
    Shared(lease::Shared),
}

/// What every store can be.
pub(super) const KINDS: [(&str, Kind); 3] = [
    ("redb", Kind::Redb),
    ("memory", Kind::Memory),
    ("sqlite", Kind::Sqlite),
];

pub(super) fn read(root: &Section<'_>, settings: &mut Settings, extensions: &Extensions) {
    let stores = root.section("stores").named("stores");
    stores.check_own_keys(KEYS);
    let store = |name: &str, keys| {
        let store = stores.section(name).named(&format!("store \"{name}\""));
        if refuse_dynamodb(&store, name) {
            return Section::empty(root.report);
        }
        store.check_keys(keys);
        store
    };
    let dlq = store("dlq", DLQ_KEYS);
    settings.dlq = place(&dlq, extensions);
    update(
        &mut settings.dlq_bytes_max,
        &dlq.section("options"),
        "max_bytes",
        |size| size.size(1..=1 << 50),
    );
    settings.outbox = place(&store("outbox", STORE_KEYS), extensions);
    settings.managed_subscriptions = place(&store("managed_subscriptions", STORE_KEYS), extensions);
    settings.lease = lease::read(&store("lease", lease::KEYS), settings, extensions);
}

fn refuse_dynamodb(store: &Section<'_>, name: &str) -> bool {
    let kind = store.get("type");
    let Some(kind) = kind.filter(|kind| kind.node.scalar().is_some_and(|it| it.text == "dynamodb"))
    else {
        return false;
    };
    kind.error(format!(
        "DynamoDB is not supported; for several replicas write `{name}: {{type: postgres, options: {{url: postgres://USER@HOST/DATABASE}}}}`, and for one remove this store"
    ));
    true
}

/// Where a store other than that of the leases is.
fn place(store: &Section<'_>, extensions: &Extensions) -> StoreLocation {
    let kinds = [
        &KINDS[..],
        &[("postgres", Kind::Shared(lease::Shared::Postgres))],
    ]
    .concat();
    let (kind, options) = (store.get("type"), store.section("options"));
    match kind.as_ref().map(|kind| (kind, kind.choice(&kinds))) {
        Some((kind, Some(Kind::Shared(_)))) => read_database(kind, &options, extensions)
            .map_or(StoreLocation::DataDir, StoreLocation::Database),
        Some((_, None)) => StoreLocation::DataDir,
        _ => {
            let mut strays = ["url", "tls", "username", "password"]
                .into_iter()
                .filter_map(|key| options.get(key));
            if let Some(stray) = strays.next().filter(|_| !store.is_misspelt("type")) {
                stray.error(format!(
                    "`{}` is an option of PostgreSQL; add `type: postgres` beside `options`, or remove it",
                    stray.name
                ));
            }
            locate(store)
        }
    }
}

fn read_database(
    kind: &Setting<'_>,
    options: &Section<'_>,
    extensions: &Extensions,
) -> Option<Arc<dyn Database>> {
    refuse_strays(options, "postgres", "endpoints");
    client(extensions.postgres, kind, "postgres", "postgres")?(options)
}

/// Refuses the keys of the embedded stores, and one of another shared store.
fn refuse_strays(options: &Section<'_>, name: &str, others_key: &str) {
    let foreign = ["path", "acknowledge_volatile", others_key];
    for stray in foreign.iter().filter_map(|key| options.get(key)) {
        stray.error(format!("{name} has no `{}`; remove it", stray.name));
    }
}

fn client<T>(built_in: Option<T>, kind: &Setting<'_>, name: &str, feature: &str) -> Option<T> {
    if built_in.is_none() {
        kind.error(format!(
            "this build has no {name} client; build with the cargo feature `{feature}`"
        ));
    }
    built_in
}

fn locate(store: &Section<'_>) -> StoreLocation {
    let options = store.section("options");
    let path = options.get("path");
    let acknowledged = options
        .get("acknowledge_volatile")
        .map_or(Some(false), |flag| flag.flag());
    if let Some(kind) = store.get("type") {
        match kind.choice(&KINDS) {
            Some(Kind::Memory) => {
                let is_explained = [store, &options]
                    .iter()
                    .any(|section| section.is_misspelt("acknowledge_volatile"));
                match acknowledged {
                    Some(true) => kind.warn("a `memory` store loses its contents when the process ends; remove `type` to keep them"),
                    Some(false) if !is_explained => kind.error("a `memory` store loses its contents when the process ends; accept that with `options: {acknowledge_volatile: true}`, or use `type: redb`"),
                    _ => {}
                }
                if let Some(path) = path {
                    path.error("a `memory` store has no `path`; remove it, or use `type: redb`");
                }
                return StoreLocation::Memory;
            }
            Some(Kind::Sqlite) => kind
                .notice("`sqlite` selects the embedded store, redb, whose `path` is a directory"),
            Some(Kind::Redb | Kind::Shared(_)) | None => {}
        }
    }
    let Some(path) = path else {
        return StoreLocation::DataDir;
    };
    if path.text() == Some(":memory:") {
        path.notice("`:memory:` is ignored, so the store is kept in the data directory; `type: memory` keeps nothing");
        return StoreLocation::DataDir;
    }
    path.node
        .scalar()
        .and_then(|_| path.path())
        .map_or(StoreLocation::DataDir, StoreLocation::Directory)
}
