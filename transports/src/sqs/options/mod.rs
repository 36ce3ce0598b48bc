//! SQS's part of the config. Readers report problems and carry on.

pub mod places;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use aws_sdk_sqs::config::Credentials;
use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{Endpoint, Sender, TransportKeys};
use shardbridge_core::syntax::Shape::{Any, Flag, Ignored, Integer, Size, Text};
use shardbridge_core::syntax::{Key, Section, Setting};
use url::Url;

use super::limits::{self, MESSAGE_BYTES_MAX, VISIBILITY_MAX_S};

const QUEUE_NAME_RULE: &str =
    "a queue's name has up to 80 letters, digits, `-` and `_`, and may end in `.fifo`";
const FIFO_DELAY: &str = "a FIFO queue takes no delay per message; remove `delay_seconds`, and set the delay on the queue";

#[rustfmt::skip]
pub const KEYS: TransportKeys = {
    const QUEUE_URL: Key = Key::new("queue_url", Text, "The queue's URL. It also gives the region or the endpoint.");
    const QUEUE_NAME: Key = Key::new("queue_name", Text, "The queue's name, in place of `queue_url`.");
    const REGION: Key = Key::new("region", Text, "The AWS region. Default: that of `queue_url`, the environment or the profile.");
    const ENDPOINT: Key = Key::new("endpoint", Text, "The service's URL, for an emulator or a VPC endpoint.");
    const PROFILE: Key = Key::new("profile", Text, "The AWS profile to take credentials from. Default: the standard chain.");
    const CREDENTIALS: Key = Key::new("credentials_uri", Text, "`file://NAME`: a JSON file whose login is the key pair, under `bridge.credentials_dir`.");
    const KEY_ID: Key = Key::new("access_key_id", Text, "With `secret_access_key`, a key pair in place of the standard chain.");
    const SECRET: Key = Key::new("secret_access_key", Text, "The secret of `access_key_id`.");
    const TAGS: Key = Key::new("queue_tags", Any, "The tags by which to find the one queue, in place of its name.");
    const PREFIX: Key = Key::new("queue_name_prefix", Text, "How the names start among which `queue_tags` searches.");
    const BACKOFF: &str = "a failed poll is repeated after 100 ms, doubling to 10 s";
    const POISON: &str = "a message that cannot be read goes to the dead-letter queue";
    TransportKeys {
        session: None,
        topic: None,
        receiver: &[
            QUEUE_URL, QUEUE_NAME, REGION, ENDPOINT, PROFILE, CREDENTIALS, KEY_ID, SECRET, TAGS, PREFIX,
            Key::new("wait_time_seconds", Any, "How long a poll waits for messages, from 0 to 20. Default: 20."),
            Key::new("visibility_timeout", Any, "For how many seconds at a time a held message is hidden. Default: 30."),
            Key::new("max_concurrent_polls", Integer, "The most polls at once, from 1 to 64. Default: 8."),
            Key::new("sns_unwrap", Flag, "Whether an SNS notification is replaced by the message in it. Default: false."),
            Key::new("max_messages", Ignored, "a poll asks for 10 messages"),
            Key::new("auto_extend", Ignored, "visibility is always extended while a message is held"),
            Key::new("init_timeout", Ignored, "a receiver keeps trying until its queue answers"),
            Key::new("poll_backoff_initial", Ignored, BACKOFF),
            Key::new("poll_backoff_max", Ignored, BACKOFF),
            Key::new("poll_backoff_multiplier", Ignored, BACKOFF),
            Key::new("poison_max_receives", Ignored, POISON),
            Key::new("poison_drop_without_dlq", Ignored, POISON),
        ],
        sender: &[
            QUEUE_URL, QUEUE_NAME, REGION, ENDPOINT, PROFILE, CREDENTIALS, KEY_ID, SECRET, TAGS, PREFIX,
            Key::new("message_group_id", Text, "The group of messages that have no `group_id`. Default: one for each shard key."),
            Key::new("delay_seconds", Any, "How long a sent message stays hidden, from 0 to 900. Default: the queue's delay."),
            Key::new("max_message_bytes", Size, "The queue's limit on a message with its attributes. Default: 1MiB."),
            Key::new("batch_size", Ignored, "a batch takes what is waiting, up to 10 messages"),
            Key::new("timeout", Ignored, "the route's `policy.send_timeout` applies"),
            Key::new("fifo", Ignored, "a name in `.fifo` decides, and the route's `shard_key` can give the group"),
        ],
    }
};

/// Where SQS is, and who we are there. What is absent comes from the SDK's chains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub keys: Option<Credentials>,
}

/// A queue that the config names.
#[derive(Clone, Debug, Default)]
pub struct NamedQueue {
    /// For one that is searched for, its tags in words.
    pub name: String,
    pub url: Option<String>,
    pub search: Option<Search>,
}

/// Describes one queue by its tags.
#[derive(Clone, Debug)]
pub struct Search {
    pub tags: BTreeMap<String, String>,
    pub name_prefix: Option<String>,
}

#[derive(Clone)]
pub struct ReceiverOptions {
    /// Names the link in logs.
    pub name: String,
    pub service: Service,
    pub queue: NamedQueue,
    pub wait_s: u64,
    pub visibility_s: u64,
    pub polls_max: usize,
    pub sns_unwrap: bool,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let options = &endpoint.options;
        let (service, queue) = read_place(options);
        if queue.is_none() {
            options.error("an SQS receiver needs `queue_url` or `queue_name`, as in `options: {queue_name: orders}`");
        }
        Self {
            name: format!("receiver {:?}", endpoint.id),
            service,
            queue: queue.unwrap_or_default(),
            wait_s: read_seconds(options, "wait_time_seconds", 0..=20).unwrap_or(20),
            visibility_s: read_seconds(options, "visibility_timeout", 1..=VISIBILITY_MAX_S)
                .unwrap_or(30),
            polls_max: options
                .get("max_concurrent_polls")
                .and_then(|setting| setting.integer(1..=64))
                .unwrap_or(8),
            sns_unwrap: options
                .get("sns_unwrap")
                .and_then(|setting| setting.flag())
                .unwrap_or(false),
        }
    }
}

#[derive(Clone, Default)]
pub struct SenderOptions {
    /// Names the link in logs, and tells its deduplication ids from those of other senders.
    pub name: String,
    pub service: Service,
    /// Without one, each message's address names its queue.
    pub queue: Option<NamedQueue>,
    pub group_id: Option<String>,
    /// 0 leaves the delay to the queue.
    pub delay_s: u64,
    pub message_bytes_max: usize,
    pub writes: Writes,
}

impl SenderOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let options = &endpoint.options;
        let (service, queue) = read_place(options);
        let delay_s = read_seconds(options, "delay_seconds", 0..=900).unwrap_or(0);
        let is_fifo = queue
            .as_ref()
            .is_some_and(|queue| limits::is_fifo(&queue.name));
        if let Some(setting) = options
            .get("delay_seconds")
            .filter(|_| is_fifo && delay_s > 0)
        {
            setting.error(FIFO_DELAY);
        }
        let group_rule = "a group id has up to 128 printable ASCII characters and no space";
        let size = options
            .get("max_message_bytes")
            .filter(|setting| setting.text() != Some("0"))
            .and_then(|setting| setting.size(1024..=MESSAGE_BYTES_MAX as u64));
        Self {
            name: format!("sender {:?}", endpoint.id),
            writes: self::places::writes(&service, queue.as_ref()),
            service,
            queue,
            group_id: read_text(options, "message_group_id", limits::is_group_id, group_rule),
            delay_s,
            message_bytes_max: size.map_or(MESSAGE_BYTES_MAX, |size| size as usize),
        }
    }
}

impl Sender for SenderOptions {
    fn orders_by_key(&self) -> bool {
        true
    }

    fn default_address(&self) -> &str {
        self.queue.as_ref().map_or("", |queue| &queue.name)
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        match str::from_utf8(address) {
            _ if self.queue.is_some() => Ok(()),
            Ok("") => Err(
                "no queue is named; set the binding's `address`, or the sender's `queue_name`"
                    .into(),
            ),
            Ok(name) if self.delay_s > 0 && limits::is_fifo(name) => Err(FIFO_DELAY.into()),
            Ok(name) if limits::is_queue_name(name) => Ok(()),
            _ => Err(QUEUE_NAME_RULE.into()),
        }
    }
}

/// The service, and the queue if there was an attempt to name one.
fn read_place(options: &Section<'_>) -> (Service, Option<NamedQueue>) {
    let mut service = Service {
        region: read_text(
            options,
            "region",
            limits::is_word,
            "a region is written like `eu-west-1`",
        ),
        endpoint: given(options, "endpoint")
            .and_then(|setting| read_url(&setting, "http://localhost:4566"))
            .map(String::from),
        profile: given(options, "profile")
            .and_then(|setting| setting.text())
            .map(String::from),
        keys: read_keys(options),
    };
    let searched = read_search(options);
    let queue = match (options.get("queue_url"), options.get("queue_name")) {
        (Some(setting), _) | (_, Some(setting)) if searched.is_some() => {
            setting.error(format!(
                "`{}` and `queue_tags` both name the queue; keep one",
                setting.name
            ));
            searched
        }
        (Some(_), Some(name)) => {
            name.error("`queue_url` and `queue_name` both name the queue; keep one");
            Some(NamedQueue::default())
        }
        (Some(setting), None) => Some(read_queue_url(&setting, &mut service).unwrap_or_default()),
        (None, Some(setting)) => {
            let name = checked_text(&setting, limits::is_queue_name, QUEUE_NAME_RULE);
            Some(NamedQueue {
                name: name.unwrap_or_default(),
                ..NamedQueue::default()
            })
        }
        (None, None) => searched,
    };
    (service, queue)
}

fn read_keys(options: &Section<'_>) -> Option<Credentials> {
    match ["access_key_id", "secret_access_key"].map(|key| given(options, key)) {
        [None, None] => None,
        [Some(id), Some(secret)] => {
            if let Some(profile) = given(options, "profile") {
                profile.error("`profile` and a key pair both give the credentials; keep one");
            }
            Some(Credentials::new(
                id.text()?,
                secret.text()?,
                None,
                None,
                "config",
            ))
        }
        _ => {
            options.error("a key pair needs both `access_key_id` and `secret_access_key`");
            None
        }
    }
}

fn read_search(options: &Section<'_>) -> Option<NamedQueue> {
    let name_prefix = read_text(
        options,
        "queue_name_prefix",
        limits::is_queue_name,
        QUEUE_NAME_RULE,
    );
    let Some(setting) = options.get("queue_tags") else {
        if name_prefix.is_some() {
            options
                .error("`queue_name_prefix` only narrows a search; add `queue_tags`, or remove it");
        }
        return None;
    };
    let tags: BTreeMap<String, String> = (setting.section().entries())
        .filter_map(|tag| Some((tag.name.to_string(), tag.text()?.into())))
        .collect();
    if tags.is_empty() {
        setting.error("`queue_tags` needs a tag, as in `queue_tags: {team: orders}`");
    }
    let words = Vec::from_iter(tags.iter().map(|(name, value)| format!("{name}={value}")));
    Some(NamedQueue {
        name: format!(
            "{}[{}]",
            name_prefix.as_deref().unwrap_or_default(),
            words.join(",")
        ),
        url: None,
        search: Some(Search { tags, name_prefix }),
    })
}

/// The SDK ignores the host of a queue's URL, so that is where `service` gets what it lacks.
fn read_queue_url(setting: &Setting<'_>, service: &mut Service) -> Option<NamedQueue> {
    let url = read_url(
        setting,
        "https://sqs.eu-west-1.amazonaws.com/123456789012/orders",
    )?;
    let path = url.path().trim_end_matches('/');
    let name = path.rsplit('/').next().unwrap_or_default();
    if !limits::is_queue_name(name) {
        setting.error(format!(
            "`queue_url` must end in the queue's name, and {QUEUE_NAME_RULE}"
        ));
        return None;
    }
    let origin = url.origin().ascii_serialization();
    let labels: Vec<_> = url.host_str().unwrap_or_default().split('.').collect();
    let (region, is_standard_host) = match labels[..] {
        ["sqs", region, "amazonaws", "com"]
        | ["sqs", region, "amazonaws", "com", "cn"]
        | [region, "queue", "amazonaws", "com"] => (Some(region), true),
        ["queue", "amazonaws", "com"] => (Some("us-east-1"), true),
        [.., "sqs" | "sqs-fips", region, "amazonaws", "com"]
        | [.., "sqs", region, "vpce", "amazonaws", "com"]
        | ["sqs", region, "api", "aws"] => (Some(region), false),
        _ => (None, false),
    };
    if let (Some(own), Some(configured), None) = (region, &service.region, &service.endpoint)
        && own != configured
    {
        setting.error(format!(
            "the queue is in {own}, but `region` is {configured}; remove `region`"
        ));
    }
    service.region = service.region.take().or(region.map(String::from));
    if !is_standard_host {
        service.endpoint.get_or_insert_with(|| origin.clone());
    }
    Some(NamedQueue {
        name: name.into(),
        url: Some(origin + path),
        search: None,
    })
}

/// The errors do not show the value, which may hold a password.
fn read_url(setting: &Setting<'_>, example: &str) -> Option<Url> {
    let url = Url::parse(setting.text()?).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().is_none()
            && url.fragment().is_none()
    });
    if url.is_none() {
        setting.error(format!(
            "`{}` must be an HTTP or HTTPS URL without a login or a query, such as `{example}`",
            setting.name
        ));
    }
    url
}

/// An empty value counts as none, so that `${VAR:-}` can leave an option to its default.
fn given<'a>(options: &Section<'a>, key: &str) -> Option<Setting<'a>> {
    let is_empty = |setting: &Setting<'_>| {
        setting
            .node
            .scalar()
            .is_some_and(|scalar| scalar.text.is_empty())
    };
    options.get(key).filter(|setting| !is_empty(setting))
}

fn read_text(
    options: &Section<'_>,
    key: &str,
    is_valid: fn(&str) -> bool,
    rule: &str,
) -> Option<String> {
    checked_text(&given(options, key)?, is_valid, rule)
}

fn checked_text(setting: &Setting<'_>, is_valid: fn(&str) -> bool, rule: &str) -> Option<String> {
    let text = setting.text()?;
    if !is_valid(text) {
        setting.error(format!(
            "`{}` is {}, but {rule}",
            setting.name,
            setting.shown()
        ));
        return None;
    }
    Some(text.into())
}

fn read_seconds(options: &Section<'_>, key: &str, range: RangeInclusive<u64>) -> Option<u64> {
    let setting = options.get(key)?;
    let time = setting.seconds()?;
    if time.subsec_nanos() > 0 || !range.contains(&time.as_secs()) {
        let (shown, least, most) = (setting.shown(), range.start(), range.end());
        setting.error(format!(
            "`{key}` is {shown}, but must be whole seconds from {least} to {most}"
        ));
        return None;
    }
    Some(time.as_secs())
}
