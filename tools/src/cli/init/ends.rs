//! What each scheme makes of a source and of a target.

use super::location::{Location, quoted};

/// One side of the bridge. Entries are their lines of YAML, less the id.
#[derive(Default)]
pub(super) struct End {
    pub session: Vec<String>,
    /// The receiver or the sender.
    pub endpoint: Vec<String>,
    /// That of a target's binding.
    pub address: Option<String>,
    /// `http.listen_addr`.
    pub listener: Option<String>,
    /// Whether each message of a source has a `{source}`.
    pub has_addresses: bool,
}

pub(super) fn source(url: &Location, bridge_id: &str) -> Result<End, String> {
    let session = session(url, &format!("{bridge_id}-in"), true)?;
    let topics = |topic: &str| format!("topics: [{{topic: {}}}]", quoted(topic));
    let receiver =
        |key: &str, value: &str| format!("options: {{receiver: {{{key}: {}}}}}", quoted(value));
    let mut listener = None;
    let lines = match url.scheme.as_str() {
        "mqtt" | "mqtts" | "tcp" | "ssl" => vec![topics(url.named("topic, such as events/#,")?)],
        "kafka" => vec![topics(url.named("topic")?), receiver("group_id", bridge_id)],
        "nats" => vec![
            "# A stream that stores this subject must exist.".into(),
            topics(url.named("subject")?),
            receiver("durable", bridge_id),
        ],
        "amqp" | "amqps" => match url.parameters(["exchange", "vhost"])? {
            [None, _] => vec![topics(url.named("queue")?)],
            [Some(exchange), _] => vec![
                "# The queue is declared, and bound to the exchange.".into(),
                format!(
                    "topics: [{{topic: {bridge_id}, options: {{subscription: {{exchange: {}, routing_key: {}}}}}}}]",
                    quoted(exchange),
                    quoted(url.named("routing key, such as #,")?)
                ),
            ],
        },
        "amqp10" | "amqp10s" => vec![receiver("address", &node(url)?)],
        "sqs" => sqs(url)?,
        "servicebus" => service_bus(url, "receiver")?,
        "http" => {
            listener = Some(listen_address(url)?);
            let path = quoted(&format!("/{}", url.named("path")?));
            vec!["transport: http".into(), format!("options: {{path: {path}}}")]
        }
        "https" => return Err("to listen, write http://, and add `http.tls_cert_file` and `tls_key_file` to the config".into()),
        "stdio" => vec!["transport: stdio".into()],
        other => return Err(format!("nothing is received from {other}://")),
    };
    Ok(End {
        has_addresses: !matches!(url.scheme.as_str(), "http" | "stdio"),
        listener,
        ..End::new(session, "source", lines)
    })
}

pub(super) fn target(url: &Location, bridge_id: &str, has_addresses: bool) -> Result<End, String> {
    let session = session(url, &format!("{bridge_id}-out"), false)?;
    // No path, or a last wildcard, stands for each message's own address.
    let template = |noun: &str, wildcard: char| {
        let prefix = url
            .path
            .strip_suffix(wildcard)
            .or(url.path.is_empty().then_some(""));
        match prefix {
            None => Ok(Some(url.path.clone())),
            Some(prefix) if has_addresses => Ok(Some(format!("{prefix}{{source}}"))),
            Some(_) => Err(format!(
                "this source gives its messages no address, so the URL needs a whole {noun}"
            )),
        }
    };
    let mut listener = None;
    let (lines, address) = match url.scheme.as_str() {
        "mqtt" | "mqtts" | "tcp" | "ssl" => (Vec::new(), template("topic", '#')?),
        "kafka" => (
            vec!["# The topic must exist.".into()],
            template("topic", '#')?,
        ),
        "nats" => (
            vec!["# A stream that stores the subject must exist.".into()],
            template("subject", '>')?,
        ),
        "amqp" | "amqps" => match url.parameters(["exchange", "vhost"])? {
            [None, _] => (
                vec!["# The queue that the address names must exist.".into()],
                Some(url.named("queue")?.into()),
            ),
            [Some(exchange), _] => (
                vec![format!(
                    "options: {{sender: {{exchange: {}}}}}",
                    quoted(exchange)
                )],
                template("routing key", '#')?,
            ),
        },
        "amqp10" | "amqp10s" => (Vec::new(), Some(node(url)?)),
        "sqs" => (sqs(url)?, None),
        "servicebus" => (service_bus(url, "sender")?, None),
        "http" | "https" => (webhook(url), None),
        "sse" => {
            listener = Some(listen_address(url)?);
            let path = quoted(&format!("/{}", url.named("path")?));
            (
                vec![
                    "transport: http".into(),
                    format!("options: {{mode: sse, path: {path}}}"),
                ],
                None,
            )
        }
        "stdio" => (
            vec!["transport: stdio".into()],
            has_addresses.then(|| "{source}".into()),
        ),
        other => return Err(format!("nothing is sent to {other}://")),
    };
    Ok(End {
        address,
        listener,
        ..End::new(session, "target", lines)
    })
}

impl End {
    fn new(session: Vec<String>, session_id: &str, lines: Vec<String>) -> Self {
        let reference = session.first().map(|_| format!("session_id: {session_id}"));
        Self {
            endpoint: reference.into_iter().chain(lines).collect(),
            session,
            ..Self::default()
        }
    }
}

/// Empty for a transport that has no sessions.
fn session(url: &Location, client_id: &str, is_source: bool) -> Result<Vec<String>, String> {
    let at = |key: &str, scheme: &str, port| {
        format!(
            "{key}: {}",
            quoted(&format!("{scheme}://{}", url.authority(port)))
        )
    };
    let client = format!("client_id: {client_id}");
    let (transport, mut options) = match url.scheme.as_str() {
        "mqtt" | "tcp" => ("mqtt", vec![at("broker_url", "tcp", 1883), client]),
        "mqtts" | "ssl" => ("mqtt", vec![at("broker_url", "ssl", 8883), client]),
        "kafka" => (
            "kafka",
            vec![format!("brokers: [{}]", quoted(&url.authority(9092)))],
        ),
        "nats" => ("nats", vec![at("url", "nats", 4222)]),
        "amqp" => ("amqp091", vec![at("broker_url", "amqp", 5672)]),
        "amqps" => ("amqp091", vec![at("broker_url", "amqps", 5671)]),
        "amqp10" => ("amqp10", vec![at("address", "amqp", 5672)]),
        "amqp10s" => ("amqp10", vec![at("address", "amqps", 5671)]),
        _ => return Ok(Vec::new()),
    };
    if transport == "amqp091" {
        let [_, vhost] = url.parameters(["exchange", "vhost"])?;
        options.extend(vhost.map(|vhost| format!("vhost: {}", quoted(vhost))));
    } else {
        url.parameters([])?;
    }
    if let Some((name, password)) = &url.login {
        let login = [
            format!("username: {}", quoted(name)),
            format!("password: {}", quoted(password)),
        ];
        match transport {
            "kafka" => options.push(format!("sasl: {{mechanism: PLAIN, {}}}", login.join(", "))),
            "nats" if password.is_empty() => options.push(format!("token: {}", quoted(name))),
            _ => options.extend(login),
        }
    }
    let mut lines = vec![format!("transport: {transport}")];
    if transport == "mqtt" && is_source {
        lines.extend(["# One router at a time has this subscription, and the broker keeps its messages meanwhile.".into(), "session_mode: exclusive".into()]);
    }
    lines.extend(["options:".into(), "  session:".into()]);
    lines.extend(options.iter().map(|option| format!("    {option}")));
    Ok(lines)
}

/// RabbitMQ's addresses start with a `/`, which a URL's path would need twice.
fn node(url: &Location) -> Result<String, String> {
    let path = url.named("address")?;
    let is_rabbitmq = ["queues/", "exchanges/"]
        .iter()
        .any(|start| path.starts_with(start));
    Ok(format!("{}{path}", if is_rabbitmq { "/" } else { "" }))
}

fn sqs(url: &Location) -> Result<Vec<String>, String> {
    let [endpoint] = url.parameters(["endpoint"])?;
    if url.login.is_some() {
        return Err("sqs:// takes no login, as credentials come from AWS's usual places".into());
    }
    let endpoint = endpoint
        .map(|endpoint| format!(", endpoint: {}", quoted(endpoint)))
        .unwrap_or_default();
    let (queue, region) = (quoted(url.named("queue")?), quoted(&url.host));
    Ok(vec![
        "transport: sqs".into(),
        format!("options: {{queue_name: {queue}, region: {region}{endpoint}}}"),
    ])
}

fn service_bus(url: &Location, role: &str) -> Result<Vec<String>, String> {
    url.parameters([])?;
    let is_emulator = matches!(url.host.as_str(), "localhost" | "127.0.0.1");
    let host = match url.host.contains('.') {
        _ if is_emulator => url.authority(5672),
        true => url.host.clone(),
        false => format!("{}.servicebus.windows.net", url.host),
    };
    let connection = match &url.login {
        None => format!("namespace: {}, use_managed_identity: true", quoted(&host)),
        Some((policy, key)) => {
            let emulator = if is_emulator {
                ";UseDevelopmentEmulator=true"
            } else {
                ""
            };
            let text = format!(
                "Endpoint=sb://{host};SharedAccessKeyName={policy};SharedAccessKey={key}{emulator}"
            );
            format!("connection_string: {}", quoted(&text))
        }
    };
    Ok(vec![
        "transport: servicebus".into(),
        "options:".into(),
        format!("  connection: {{{connection}}}"),
        format!("  {role}: {{queue_name: {}}}", quoted(url.named("queue")?)),
    ])
}

fn webhook(url: &Location) -> Vec<String> {
    let mut lines = vec!["transport: http".to_owned(), "options:".into()];
    if let Some((name, password)) = &url.login {
        lines.push(format!(
            "  auth: {{type: basic, username: {}, password: {}}}",
            quoted(name),
            quoted(password)
        ));
    }
    lines.push(format!("  url: {}", quoted(&url.text)));
    lines
}

fn listen_address(url: &Location) -> Result<String, String> {
    url.parameters([])?;
    match url.login {
        Some(_) => Err("a listener's URL takes no login; add `api_key` to the config".into()),
        None => Ok(url.authority(80)),
    }
}
