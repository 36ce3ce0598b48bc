//! `bridges.conf` means the same when it is written back, and an edit changes only its own bridge.

use std::collections::BTreeMap;

use shardbridge_core::bridges::{Bridge, BridgesFile, Destination};

use super::{FuzzTarget, assert_printable, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "bridges-file",
    check,
    seeds: || owned(SEEDS),
    tokens:
        b"[topic:a] [queue:b.*] queue=b topic=c selector=\"x\" consume=true consume=false \"\" # \
        .> \r\n \n \t \xef\xbb\xbf \xc2\xa0 \xe2\x80\xa8",
};

const SEEDS: &[&str] = &[
    "[topic:a]\n  queue=b\n  topic=c selector=\"qty > 3 AND \"\"a#b\"\" = 'x'\" # why\n",
    "\u{feff}# head\r\n[ Queue : orders.* ] # note\r\n\tQUEUE = \"b\" consume=TRUE\r\n\r\n[topic:x.>]\r\n",
    "[topic:a]\nqueue=c\n[topic:b]\nqueue=c\n[topic:a]\ntopic=d",
];

type Bridges = BTreeMap<(Destination, Destination), Bridge>;

fn check(input: &[u8]) -> bool {
    let mut file = match BridgesFile::parse(input) {
        Ok(file) => file,
        Err(errors) => {
            let lines = input.split(|byte| *byte == b'\n').count() as u32;
            assert!(!errors.is_empty());
            for error in errors {
                assert!((1..=lines).contains(&error.line));
                assert_printable(&error.message);
            }
            return false;
        }
    };
    let mut expected = bridges(&file);
    assert_saves(&file, &expected);
    let [source, target] = ["topic:a", "queue:b"].map(|name| Destination::parse(name).unwrap());
    let own = expected.values().take(3).cloned();
    let edited: Vec<_> = own.chain(Bridge::new(source, target)).collect();
    for mut bridge in edited {
        let key = ends(&bridge);
        bridge.consume ^= true;
        assert_eq!(
            file.upsert(bridge.clone()),
            expected.insert(key.clone(), bridge)
        );
        assert_saves(&file, &expected);
        assert_eq!(file.remove(&key.0, &key.1), expected.remove(&key));
        assert_saves(&file, &expected);
    }
    true
}

fn ends(bridge: &Bridge) -> (Destination, Destination) {
    (bridge.source.clone(), bridge.target.clone())
}

fn bridges(file: &BridgesFile) -> Bridges {
    let bridges = file
        .bridges()
        .map(|(_, bridge)| (ends(bridge), bridge.clone()));
    bridges.collect()
}

#[track_caller]
fn assert_saves(file: &BridgesFile, expected: &Bridges) {
    assert_eq!(&bridges(file), expected);
    let saved = file.to_bytes();
    let read = BridgesFile::parse(&saved).expect("a saved file can be read");
    assert!(read.bridges().eq(file.bridges()));
    assert_eq!(read.to_bytes(), saved);
}
