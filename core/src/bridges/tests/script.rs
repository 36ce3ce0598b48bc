use proptest::prelude::*;

use super::{any_bridge, bridge, seeded};
use crate::bridges::{Command, Destination, LINE_BYTES_MAX, Script, Step};

const CREATE: &str = "create bridge source=topic:A target=queue:B";
const DELETE: &str = "delete bridge source=topic:A target=queue:B";

fn steps(text: impl AsRef<[u8]>) -> Vec<Step> {
    steps_of(Script::default(), text)
}

fn steps_of(mut script: Script, text: impl AsRef<[u8]>) -> Vec<Step> {
    let lines = text.as_ref().split_inclusive(|&byte| byte == b'\n');
    let mut steps = Vec::from_iter(lines.flat_map(|line| script.push(line)));
    steps.extend(script.end());
    steps
}

#[track_caller]
fn assert_only_fails(text: impl AsRef<[u8]>, line: u64, cause: &str) {
    let mut steps = steps(text);
    steps.retain(|step| *step != Step::Ask);
    assert!(
        matches!(&steps[..], [Step::Fail(at, message)] if *at == line && message.contains(cause)),
        "{cause}: {steps:?}"
    );
}

#[test]
fn a_command_means_the_same_however_it_is_spread_and_spelled() {
    let expected = [Step::Run(
        1,
        Command::Create(bridge("topic:A", "queue:B", "id in ('#1')")),
    )];
    for text in [
        "create bridge source=topic:A target=queue:B selector=\"id in ('#1')\"",
        "create bridge source=topic:A\ntarget=queue:B\nselector=\"id in ('#1')\"\n",
        "create bridge # why\n source=topic:A\n target=queue:B\n\n# only\n selector = \"id in ('#1')\"",
        "\u{feff}CREATE\tBridge Selector=\"id in ('#1')\"\r\nTARGET=\"Queue:B\" source=\"topic:A\"\r\n",
    ] {
        assert_eq!(steps(text), expected, "{text:?}");
    }
}

#[test]
fn the_next_command_ends_a_creation() {
    let create = Command::Create(bridge("topic:A", "queue:B", ""));
    let expected = [Step::Run(1, create), Step::Run(3, Command::Commit)];
    assert_eq!(steps(format!("{CREATE}\n\ncommit")), expected);
}

#[test]
fn a_bridge_whose_selector_is_mistyped_is_not_created_without_it() {
    for (next, line, cause) in [
        (&b"selectr=\"a = 1\""[..], 1, "is unexpected"),
        (b"selector \"a = 1\"", 1, "is unexpected"),
        (b"selector: a", 1, "is unexpected"),
        (b"\"a = 1\"", 1, "is unexpected"),
        (b"selector=\"a = 1", 1, "not closed"),
        (b"selector=", 1, "has no value"),
        (b"target=queue:C", 1, "given twice"),
        (b"selector=\"a = '\xe5'\"", 2, "not UTF-8"),
        (&[b'a'; LINE_BYTES_MAX + 1], 2, "256 KiB"),
    ] {
        assert_only_fails([CREATE.as_bytes(), b"\n", next].concat(), line, cause);
    }
}

#[test]
fn a_deletion_needs_a_yes() {
    let delete = Step::Run(1, Command::Delete(bridge("topic:A", "queue:B", "")));
    for answer in ["y", "YES\r\n", "\n# sure\n y # very"] {
        let expected = [Step::Ask, Step::Answered(true), delete.clone()];
        assert_eq!(steps(format!("{DELETE}\n{answer}")), expected);
    }
    assert_eq!(
        steps(format!("{DELETE}\nno")),
        [Step::Ask, Step::Answered(false)]
    );
    assert_only_fails(DELETE, 1, "no answer came");
    assert_only_fails(format!("{DELETE}\nyep"), 1, "\"yep\" is no answer");
    assert!(matches!(
        steps(format!("{DELETE}\ncommit"))[..],
        [Step::Ask, Step::Fail(1, _), Step::Run(2, Command::Commit)]
    ));
}

#[test]
fn a_script_deletes_unless_what_follows_may_be_a_no() {
    let steps = |after| steps_of(Script::unattended(), format!("{DELETE}\n{after}"));
    let delete = Step::Run(1, Command::Delete(bridge("topic:A", "queue:B", "")));
    let deleted = [Step::Ask, Step::Answered(true), delete];
    assert_eq!(steps(""), deleted);
    assert_eq!(steps("Y"), deleted);
    assert_eq!(
        steps("commit"),
        [&deleted[..], &[Step::Run(2, Command::Commit)]].concat()
    );
    assert_eq!(steps("n"), [Step::Ask, Step::Answered(false)]);
    assert!(
        matches!(&steps("create bridge sorce=A")[3..], [Step::Fail(2, cause)] if cause.contains("sorce"))
    );
    assert!(matches!(steps("nope")[..], [Step::Ask, Step::Fail(1, _)]));
}

#[test]
fn an_abbreviation_means_the_whole_word() {
    for (short, whole) in [
        ("CR Br source=topic:A target=queue:B", CREATE),
        ("del bridge source=topic:A target=queue:B", DELETE),
        ("sh bridges", "show bridges"),
        ("sh br", "show bridges"),
        ("sh br t A", "show bridge topic A"),
        ("i q A", "show queue A"),
        ("comm", "commit"),
        ("q", "exit"),
        ("bye", "exit"),
    ] {
        assert_eq!(Command::parse(short), Ok(Command::parse(whole).unwrap()));
    }
}

#[test]
fn a_command_without_a_meaning_here_is_skipped_with_its_answer_and_shows_no_argument() {
    for (text, name) in [
        ("conn tcp://ems:7222 admin \"secret", "`connect`"),
        ("create user a password=secret", "`create user`"),
        ("CR Q A secure,prefetch=5", "`create queue`"),
        ("delete topic A\nyes", "`delete topic`"),
        ("show topics", "`show topics`"),
        ("setprop factory F url=secret", "`setprop`"),
        ("autocommit off", "`autocommit`"),
    ] {
        let steps = steps(text);
        assert!(
            matches!(&steps[..], [Step::Run(1, Command::Skip(notice))] if notice.starts_with(name) && !notice.contains("secret")),
            "{steps:?}"
        );
    }
}

#[test]
fn each_show_names_its_destinations() {
    let named = |text| Destination::parse(text).unwrap();
    for (text, command) in [
        (
            "show bridges",
            Command::ShowBridges(vec![named("topic:>"), named("queue:>")]),
        ),
        (
            "show bridges type=queue A.*",
            Command::ShowBridges(vec![named("queue:A.*")]),
        ),
        (
            "show bridge topic A.>",
            Command::ShowBridge(named("topic:A.>")),
        ),
        (
            "SHOW QUEUE \"a\"",
            Command::ShowDestination(named("queue:a")),
        ),
    ] {
        assert_eq!(Command::parse(text), Ok(command));
    }
}

#[test]
fn a_mistake_is_named_with_its_fix() {
    for (text, cause) in [
        ("craete bridge", "did you mean `create`?"),
        ("create brigde source=topic:A", "write `create bridge"),
        ("create queue source = topic:A", "write `create bridge"),
        ("add bridge source=topic:A", "no command for a bridge"),
        ("remove source=topic:A", "no command for a bridge"),
        ("c bridge", "is no command"),
        ("create bridge source=topic:A", "`target=` is missing"),
        ("create bridge source=A", "write `topic:NAME`"),
        (
            "create bridge source=topic:A target=queue:*",
            "has a wildcard",
        ),
        ("delete bridge selector=a", "is unexpected"),
        ("selector=a", "continues no command"),
        ("show topic", "show topic|queue NAME"),
        ("show bridges type=both", "type=topic|queue"),
        ("commit now", "takes nothing"),
        ("# old line endings\rcommit\r", "carriage return"),
    ] {
        assert_only_fails(text, 1, cause);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_bridge_can_be_typed(bridge in any_bridge(), gap in "[ \t]|\r?\n") {
        let selector = bridge.selector.as_deref().unwrap_or_default().replace('"', "\"\"");
        let text = format!(
            "create bridge{gap}source={}{gap}target=\"{}\"{gap}selector=\"{selector}\"{gap}consume={}",
            bridge.source, bridge.target, bridge.consume
        );
        prop_assert_eq!(steps(text), [Step::Run(1, Command::Create(bridge))]);
    }

    #[test]
    fn no_jumble_deletes_without_a_yes(
        text in "(delete bridge |source=topic:A |target=queue:B\n|show |y\n|[\"=#\r\n雪 ]){0,16}"
    ) {
        let steps = steps(text);
        for (position, step) in steps.iter().enumerate() {
            if let Step::Run(_, Command::Delete(_)) = step {
                prop_assert!(steps[..position].ends_with(&[Step::Ask, Step::Answered(true)]));
            }
        }
    }
}
