use super::*;

fn render(address: &str, line: &str) -> String {
    outcome(&Setup::new(&[address]).route(""), line)
}

fn with_header(json: &str) -> String {
    format!(r#"{{"headers": {{"v": {json}}}}}"#)
}

#[test]
fn placeholders_are_filled_in_one_pass() {
    let line = r#"{"source": "a/b/c/d", "payload": {"p": {"q}": 1.5, "on": true}},
        "headers": {"n": 42, "again": "{n}", "source": "h", "path": "x/y", "mqtt.topic": "forged"}}"#;
    for (address, expected) in [
        ("t/{n}{n}/{again}", "t/4242/{n}"),
        ("{{{n}}}/{{n}}", "{42}/{n}"),
        ("{$.p['q}']}/{$.p.on}", "1.5/true"),
        ("{header.source}/{+path}", "h/x/y"),
        ("{source}|{mqtt.topic}", "a/b/c/d|a/b/c/d"),
        ("{source[0]}{source[3]}{source[-2]}", "adc"),
        ("{source[1:]}|{source[:2]}|{source[1:-1]}", "b/c/d|a/b|b/c"),
        ("{source[2:9]}|{source[-9:1]}", "c/d|a"),
    ] {
        assert_eq!(render(address, line), expected);
    }
    assert_eq!(
        render("{mqtt.topic}", r#"{"headers": {"mqtt.topic": "a/b"}}"#),
        "a/b"
    );
}

#[test]
fn levels_follow_the_receivers_separator() {
    let mut setup = Setup::new(&["{source[1]}/{source[2:]}"]);
    setup.receiver.level_separator = crate::ports::Separator::KeptDot;
    assert_eq!(
        outcome(&setup.route(""), r#"{"source": "a.b.c.d"}"#),
        "b/c.d"
    );
}

#[test]
fn an_unusable_value_is_a_dead_letter_that_names_binding_and_placeholder() {
    for (value, cause) in [
        ("null", "is null"),
        (r#""""#, "is empty"),
        ("[1]", "is a list or a table"),
        (r#"{"$base64": "/w=="}"#, "is binary"),
        (r#""a/b""#, "is \"a/b\", which holds `/`"),
        (r##""#""##, "is \"#\", which holds a wildcard"),
        (r#""a+""#, "is \"a+\", which holds a wildcard"),
        (
            r#""$SYS""#,
            "is \"$SYS\", which would start the topic with `$`",
        ),
        (r#""\u0000""#, r#"is "\0", which holds a control"#),
        (r#""\u0085""#, r#"is "\u{85}", which holds a control"#),
        (r#""\uffff""#, r#"is "\u{ffff}", which holds a control"#),
        (
            &format!("\"{}\"", "x".repeat(65_534)),
            "makes the address longer than 65535",
        ),
    ] {
        let expected = format!("dead template_error: binding \"b0\": `{{v}}` {cause}");
        assert_has(&render("{v}/t", &with_header(value)), &expected);
    }
    for (address, cause) in [
        ("{v}", "no such header"),
        ("{$.a}", "no value at that path"),
        ("{source[2]}", "too few levels"),
        ("{source[2:]}", "too few levels"),
        ("{source[-3]}", "too few levels"),
        ("{source[1:-1]}", "too few levels"),
    ] {
        assert_has(&render(address, r#"{"source": "a/b"}"#), cause);
    }
}

#[test]
fn only_mqtt_topics_restrict_values() {
    assert_eq!(render("t/{v}", &with_header(r#""$é b""#)), "t/$é b");
    let setup = Setup {
        style: AddressStyle::Plain,
        ..Setup::new(&["#.{v}"])
    };
    assert_eq!(
        outcome(&setup.route(""), &with_header(r#""a//+""#)),
        "#.a//+"
    );
}

#[test]
fn empty_levels_come_only_from_the_template_or_the_source_or_by_consent() {
    for (address, value) in [
        ("t/{+v}", "a//b"),
        ("t/{+v}", "/a"),
        ("{+v}", "/a"),
        ("{+v}/t", "a/"),
        ("{+v}", "a/"),
        ("{+v}{+v}t", "/"),
    ] {
        let line = with_header(&format!("{value:?}"));
        assert_has(&render(address, &line), "leaves a topic level empty");
        let style = AddressStyle::MqttTopic {
            allow_empty_levels: true,
        };
        let route = Setup {
            style,
            ..Setup::new(&[address])
        }
        .route("");
        assert_eq!(outcome(&route, &line), address.replace("{+v}", value));
    }
    assert_eq!(render("a{+v}b", &with_header(r#""/""#)), "a/b");
    assert_eq!(render("t/{source}", r#"{"source": "/a//"}"#), "t//a//");
    assert_has(&render("t/{source}", r#"{"source": "a.#"}"#), "wildcard");
    assert_eq!(render("{source}", r#"{"source": "$aws/a"}"#), "$aws/a");
    assert_has(
        &render("{+v}", &with_header(r#""$aws/a""#)),
        "start the topic with `$`",
    );
    assert_eq!(render("/a//{v}/", &with_header(r#""b""#)), "/a//b/");
    assert_eq!(render("out/{source[1:]}", r#"{"source": "events"}"#), "out");
}

#[test]
fn the_sender_supplies_the_default_and_has_the_last_word() {
    let route = Setup {
        default_address: "fallback/{x}",
        ..Setup::new(&[""])
    }
    .route("");
    assert!(route.bindings[0].has_fixed_address());
    assert_eq!(outcome(&route, "{}"), "fallback/{x}");
    assert_has(
        &render("{v}", &with_header(r#""banned""#)),
        "the sender bans it",
    );
}

#[test]
fn a_wrong_address_is_reported_at_load() {
    for (address, expected) in [
        ("a/{b", "is not closed"),
        ("a/{b/{c}", "is not closed"),
        ("a/b}", "closes nothing"),
        ("{a}/{}", "placeholder 2: the name is empty"),
        ("{ a }", "with a space"),
        ("{$.a[*]}", "several values"),
        ("{source[x]}", "write one level"),
        ("{source[2:2]}", "the range is empty"),
        ("a/#", "for subscriptions"),
        ("a/+/{b}", "for subscriptions"),
        ("a\tb", "control character"),
        ("", "`default_topic`"),
        ("banned", "the sender bans it"),
        ("{subject}", "warning: `{subject}` is the header"),
    ] {
        assert_has(&Setup::new(&[address]).read("").1, expected);
    }
}
