//! The admin shell deletes only when told yes, and creates only what `bridges.conf` can hold.

use shardbridge_core::bridges::{Awaited, Bridge, BridgesFile, Command, Script, Step};

use super::{FuzzTarget, assert_printable, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "shell",
    check,
    seeds: || owned(SEEDS),
    tokens: b"create delete show bridge bridges topic queue commit help exit source=topic:a \
        target=queue:b selector=\"x\" consume=true type=queue \ny\n \nno\n \"\" # .> \r\n \xef\xbb\xbf",
};

const SEEDS: &[&str] = &[
    "create bridge source=topic:a.* target=queue:b selector=\"\"\"a b\"\" > 1\" consume=true",
    "CREATE bridge\n source = topic:a # note\n\n target=topic:b\n selector=\"x\"\ncommit\n",
    "delete bridge source=queue:a target=queue:b\r\nyes\r\nshow bridges type=topic a.>\r\nexit",
    "show bridge topic a\nshow queue b\ndelete bridge source=topic:a\ntarget=queue:b\nn\nhelp",
];

fn check(input: &[u8]) -> bool {
    match str::from_utf8(input).map(Command::parse) {
        Ok(Ok(Command::Create(bridge))) => assert_survives(&bridge),
        Ok(Err(error)) => assert_printable(&error.to_string()),
        _ => {}
    }
    let lines: Vec<_> = input.split(|byte| *byte == b'\n').collect();
    let steps = run(&lines, b"");
    assert_eq!(run(&lines, b"\r\n"), steps, "line endings matter");
    for (position, step) in steps.iter().enumerate() {
        if let Step::Run(line, _) | Step::Fail(line, _) = step {
            assert!((1..=lines.len() as u64).contains(line));
        }
        match step {
            Step::Run(_, Command::Create(bridge)) => assert_survives(bridge),
            Step::Run(_, Command::Delete(_)) => {
                assert!(steps[..position].ends_with(&[Step::Ask, Step::Answered(true)]));
            }
            Step::Fail(_, message) | Step::Run(_, Command::Skip(message)) => {
                assert_printable(message)
            }
            _ => {}
        }
    }
    !steps.is_empty() && !steps.iter().any(|step| matches!(step, Step::Fail(..)))
}

fn run(lines: &[&[u8]], ending: &[u8]) -> Vec<Step> {
    let (mut script, mut steps) = (Script::default(), Vec::new());
    for line in lines {
        steps.extend(script.push(&[line, ending].concat()));
    }
    steps.extend(script.end());
    assert_eq!(script.awaited(), Awaited::Command);
    steps
}

fn assert_survives(bridge: &Bridge) {
    let mut file = BridgesFile::default();
    file.upsert(bridge.clone());
    let read = BridgesFile::parse(&file.to_bytes()).expect("a saved file can be read");
    assert!(
        read.bridges().eq([(2, bridge)]),
        "{bridge:?} became {read:?}"
    );
}
