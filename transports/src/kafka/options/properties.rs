//! librdkafka's properties: those that the promises rest on, our defaults for others, and the user's own.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use shardbridge_core::syntax::Setting;

type Table = &'static [(&'static str, &'static str)];

/// Event Hubs closes a connection that is idle for 240 s.
pub(super) const COMMON: Table = &[
    ("client.id", "shardbridge"),
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    ("connections.max.idle.ms", "180000"),
    ("metadata.max.age.ms", "180000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
];

pub const CONSUMER: Table = &[
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("auto.commit.interval.ms", "500"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    // The partitions of a router that was killed wait this long.
    ("session.timeout.ms", "10000"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "5"),
];

pub const PRODUCER: Table = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("message.timeout.ms", "0"),
    ("request.timeout.ms", "60000"),
    ("partitioner", "murmur2_random"),
    // The shard hands records over in batches already.
    ("linger.ms", "1"),
    ("queue.buffering.max.kbytes", "65536"),
];

/// What only the classic group protocol takes.
pub(super) const CLASSIC_ONLY: [&str; 2] = ["partition.assignment.strategy", "session.timeout.ms"];

/// Other names for properties that have a default here.
const ALIASES: Table = &[
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("queue.buffering.max.ms", "linger.ms"),
];

/// Names, the values that they may have, and what another would do.
#[rustfmt::skip]
const FIXED: &[(&[&str], &[&str], &str)] = &[
    (&["enable.auto.offset.store"], &["false"], "a record would be committed before it is delivered"),
    (&["enable.auto.commit", "auto.commit.enable"], &["true"], "the offsets of delivered records would never be committed"),
    (&["auto.offset.reset"], &["earliest", "smallest", "beginning"], "records would be skipped whenever the group's offset is lost"),
    (&["isolation.level"], &["read_committed"], "the records of aborted transactions would be forwarded"),
    (&["enable.idempotence"], &["true"], "a retry could repeat or reorder records"),
    (&["acks"], &["all", "-1"], "a record could be lost with its leader"),
    (&["message.timeout.ms"], &["0"], "later records could overtake one that timed out"),
    (&["retries", "message.send.max.retries"], &["2147483647"], "later records could overtake one that was given up"),
    (&["max.in.flight", "max.in.flight.requests.per.connection"], &["1", "2", "3", "4", "5"], "a retry could reorder records"),
    (&["queuing.strategy"], &["fifo"], "records would be reordered"),
    (&["delivery.report.only.error"], &["false"], "no delivery would be confirmed"),
    (&["enable.partition.eof"], &["false"], "the end of a partition would count as an error"),
    (&["enable.ssl.certificate.verification"], &["true"], "anyone could pose as a broker"),
    (&["ssl.endpoint.identification.algorithm"], &["https"], "anyone with a certificate could pose as a broker"),
    (&["transactional.id"], &[], "the router sends outside transactions"),
    (&["test.mock.num.brokers"], &[], "records would go to a mock, and be lost"),
    (&["plugin.library.paths"], &[], "the router loads no plugins"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "`brokers` sets it"),
    (&["group.id"], &[], "each receiver's `group_id` sets it"),
    (&["security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"], &[], "`tls` and `sasl` set it"),
];

/// One of the user's properties, or `None` after it has reported why.
pub(super) fn read(setting: &Setting<'_>) -> Option<(String, String)> {
    let (written, value) = (setting.name, setting.text()?);
    // The library takes the properties of topics with and without this prefix.
    let bare = written
        .strip_prefix("topic.")
        .filter(|bare| !bare.starts_with("metadata.") && *bare != "blacklist");
    let name = bare.unwrap_or(written);
    let name = ALIASES
        .iter()
        .find(|(alias, _)| *alias == name)
        .map_or(name, |(_, own)| own);
    if let Some((_, allowed, harm)) = FIXED.iter().find(|(names, ..)| names.contains(&name))
        && !allowed
            .iter()
            .any(|it| it.eq_ignore_ascii_case(value.trim()))
    {
        setting.error(format!("`{written}` cannot be set so: {harm}; remove it"));
        return None;
    }
    let cause = match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => return Some((name.into(), value.into())),
        // Its own text would show the value, which may be a password.
        Err(KafkaError::ClientConfig(_, description, ..)) => description,
        Err(_) => "it holds a NUL".into(),
    };
    setting.error(format!(
        "librdkafka refuses `{written}`: {}; see its CONFIGURATION.md",
        cause.trim()
    ));
    None
}
