//! `shardbridge init`: the config of a bridge from one URL to another.

mod ends;
mod location;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::Path;

use anyhow::bail;
use clap::Args;
use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::syntax::Severity;

use self::ends::End;
use self::location::{Location, quoted};
use crate::base::config_file;
use crate::base::failure::{Output, Usage};

const FORMS: &str = "\
URLs:
  mqtt[s]://HOST[:PORT]/TOPIC             A filter to take from; a last # to send to stands for the source
  kafka://HOST[:PORT]/TOPIC
  nats://HOST[:PORT]/SUBJECT              Through JetStream, whose stream must exist; > as MQTT's #
  amqp[s]://HOST[:PORT]/QUEUE             RabbitMQ; with ?exchange=NAME the path is a routing key; ?vhost=NAME
  amqp10[s]://HOST[:PORT]/ADDRESS         AMQP 1.0
  sqs://REGION/QUEUE                      ?endpoint=URL for an emulator
  servicebus://NAMESPACE/QUEUE            With POLICY:KEY@, or else by managed identity
  http[s]://HOST[:PORT]/PATH              To listen on, or a webhook to post to
  sse://HOST[:PORT]/PATH                  To stream to web clients
  stdio:                                  Message lines
Brokers take USER:PASSWORD@ before the host, with / as %2F. Quote a URL for the shell.";

#[derive(Args)]
#[command(after_help = FORMS)]
pub(super) struct Init {
    /// Where messages come from, as in 'mqtt://127.0.0.1:1883/events/#'
    #[arg(long, value_name = "URL")]
    from: String,

    /// Where they go, as in kafka://127.0.0.1:9092/events
    #[arg(long, value_name = "URL")]
    to: String,
}

impl Init {
    pub fn execute(self) -> anyhow::Result<()> {
        let of_flag = |flag| {
            move |cause| {
                Usage(format!(
                    "{flag}: {cause}; `shardbridge init --help` has the forms"
                ))
            }
        };
        let from = Location::parse(&self.from).map_err(of_flag("--from"))?;
        let to = Location::parse(&self.to).map_err(of_flag("--to"))?;
        // Brokers tell clients apart by it, so two bridges must not share one.
        let hash = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one([from.identity(), to.identity()]);
        let id = format!("bridge-{:06x}", hash >> 40);
        let source = ends::source(&from, &id).map_err(of_flag("--from"))?;
        let target = ends::target(&to, &id, source.has_addresses).map_err(of_flag("--to"))?;
        if (source.listener.as_ref().zip(target.listener.as_ref()))
            .is_some_and(|(one, other)| one != other)
        {
            bail!(Usage(
                "the router has one HTTP listener; give --from and --to the same host and port"
                    .into()
            ));
        }
        let config = render(&id, &source, &target);

        let extensions = config_file::built_in();
        let Loaded { plan, diagnostics } =
            compile::load(Path::new("config"), config.as_bytes(), &extensions, &|_| {
                None
            });
        if plan.is_none() {
            let errors = diagnostics
                .into_iter()
                .filter(|problem| problem.severity == Severity::Error);
            let causes = Vec::from_iter(errors.map(|error| error.message)).join(". Also, ");
            bail!(Usage(format!("these URLs make no valid config: {causes}")));
        }
        Ok(io::stdout()
            .write_all(config.as_bytes())
            .map_err(Output::from)?)
    }
}

fn render(id: &str, source: &End, target: &End) -> String {
    let mut config = format!(
        "\
# Save this as bridge.yaml. `shardbridge run -c bridge.yaml` starts it, and `shardbridge reload -c bridge.yaml` applies changes.
# A secret is better kept out of this file: write ${{VARIABLE}} or ${{file:PATH}} in its place.

bridge:
  id: {id}

http:
  # Remove the # below for the dashboard and the metrics.
  # admin_addr: 127.0.0.1:9090
"
    );
    if let Some(address) = source.listener.as_ref().or(target.listener.as_ref()) {
        config += &format!("  listen_addr: {}\n", quoted(address));
    }
    let mut section = |comment: &str, name: &str, entries: &[(&str, &Vec<String>)]| {
        if entries.iter().any(|(_, lines)| !lines.is_empty()) {
            config += &format!("\n# {comment}\n{name}:\n");
        }
        for (id, lines) in entries.iter().filter(|(_, lines)| !lines.is_empty()) {
            config += &format!("  - id: {id}\n    {}\n", lines.join("\n    "));
        }
    };
    section(
        "Connections to brokers.",
        "sessions",
        &[("source", &source.session), ("target", &target.session)],
    );
    section(
        "Where messages come from.",
        "receivers",
        &[("in", &source.endpoint)],
    );
    section("How they leave.", "senders", &[("out", &target.endpoint)]);
    let mut binding = vec!["sender_id: out".to_owned()];
    binding.extend(
        target
            .address
            .iter()
            .map(|address| format!("address: {}", quoted(address))),
    );
    section(
        "Destinations. In an address, {source}, {HEADER} and {$.FIELD} are filled in from each message.",
        "bindings",
        &[("forward", &binding)],
    );
    config
        + "
# A route can choose among several bindings with a `resolver`, and change messages with `processors`.
routes:
  - id: main
    receiver_id: in
    bindings: [forward]
"
}
