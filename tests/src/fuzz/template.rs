//! No message reshapes an address. An input's lines are a template, a source, a header and a payload.

use shardbridge_core::fuzzing::AddressTemplate;
use shardbridge_core::message::{Envelope, Value};
use shardbridge_core::ports::AddressStyle;
use shardbridge_core::ports::places::Pattern;

use super::{FuzzTarget, assert_printable, fields, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "template",
    check,
    seeds: || owned(SEEDS),
    tokens: b"{a} {+a} {source} {source[1]} {source[-2:]} {source[:1]} {mqtt.topic} {header.a} {$.a} \
        {+$['}']} {{ }} / // + # $ 2147483647 -2147483648 \\u0000 \xc2\x85 \xef\xbf\xbf \xef\xb7\x90",
};

const SEEDS: &[&str] = &[
    "out/{a}/{source[1]}\nplant/line/7\neu\n",
    "{source[1:]}/{{x}}/{+header.a}\na/b/c\nd/é\n",
    "{$.a[0]}-{$['}']}/{mqtt.topic[-1]}\na/b\n\n{\"a\": [1.5], \"}\": \"x\"}",
    "copy/{source}/{source[-3:-1]}\na/b/c/d\n\n",
];

fn check(input: &[u8]) -> bool {
    let [text, source, header, payload] = fields(input);
    let [Ok(text), Ok(source)] = [text, source].map(str::from_utf8) else {
        return false;
    };
    let mut envelope = Envelope::new(payload.to_vec());
    envelope.set_source(source);
    envelope.push_header("a", Value::text_or_bytes(header));

    let escaped = text.replace('{', "{{").replace('}', "}}");
    let literal = render(&escaped, AddressStyle::Plain, &envelope);
    assert_eq!(literal.as_deref(), Some(text));

    let plain = render(text, AddressStyle::Plain, &envelope);
    let [strict, lenient] = [false, true].map(|allow_empty_levels| {
        render(
            text,
            AddressStyle::MqttTopic { allow_empty_levels },
            &envelope,
        )
    });
    assert!(strict.is_none() || strict == lenient);
    let Some(topic) = &lenient else {
        return false;
    };
    let reads_source = text.contains("source") || text.contains("mqtt.topic");
    // Only a topic may take levels of the source that are empty or absent.
    if plain.is_some() || !reads_source {
        assert_eq!(lenient, plain, "the rules of topics only refuse");
    }
    assert!((1..=65_535).contains(&topic.len()));
    assert!(!topic.contains(['+', '#', '\u{fdd0}', '\u{ffff}']));
    assert_printable(topic);
    assert!(
        !topic.starts_with('$')
            || text.starts_with('$')
            || (reads_source && source.starts_with('$'))
    );
    if !reads_source && !text.contains("{+") {
        assert!(topic.matches('/').count() <= text.matches('/').count());
    }
    let has_empty_level = |topic: &str| topic.split('/').any(str::is_empty);
    if strict.is_some() && has_empty_level(topic) {
        assert!(
            has_empty_level(text) || (reads_source && has_empty_level(source)),
            "{topic:?}"
        );
    }
    true
}

fn render(text: &str, style: AddressStyle, envelope: &Envelope) -> Option<String> {
    let template = AddressTemplate::parse(text, style);
    let template = template.inspect_err(|error| assert_printable(error)).ok()?;
    let address = template.render(envelope).ok()?;
    // Comparing patterns takes the product of their lengths.
    if address.len() <= 128 {
        let source = str::from_utf8(envelope.source()).unwrap();
        let mut filters = vec![Pattern::any(), Pattern::exact(source)];
        if let Some((_, rest)) = source.split_once('/').filter(|_| !source.contains('#')) {
            filters.extend(Pattern::of_filter(&format!("+/{rest}"), b'/', "+"));
        }
        for sources in filters {
            assert!(template.foresees(&sources, &address), "from {sources:?}");
        }
    }
    Some(String::from_utf8(address.to_vec()).expect("an address is UTF-8"))
}
