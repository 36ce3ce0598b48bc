//! JetStream: one stream, on a server of its own.

use serde_json::{Value, json};
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::nats::{self, Client, Nats};
use shardbridge_tests::{Config, Flow, Proxy};

use crate::contract::message::{Message, as_text};
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

pub struct JetStream {
    client: Client,
    proxy: Proxy,
    _server: Nats,
    token: Option<String>,
    address: &'static str,
}

impl JetStream {
    fn on(server: Nats, login: &str) -> Self {
        Self {
            client: Client::connect(server.port(), login).unwrap(),
            proxy: Proxy::tcp(server.port()),
            _server: server,
            token: None,
            address: "contract.a",
        }
    }

    fn session(&self, id: &str, config: Config) -> Config {
        let url = format!("nats://127.0.0.1:{}", self.proxy.port());
        crate::nats::with_session(config, id, &url).session(id, "token", self.token.clone())
    }

    fn count(&self, name: &str) -> usize {
        self.client
            .api("CONSUMER.INFO.contract.router", &Value::Null)[name]
            .as_u64()
            .unwrap() as usize
    }
}

impl Peer for JetStream {
    fn start(site: &Site) -> Self {
        let mut peer = Self::missing(site);
        peer.create();
        peer
    }

    fn carried(value: &Value) -> Value {
        as_text(value).into()
    }
}

impl Source for JetStream {
    fn receiver(&self, config: Config) -> Config {
        let options = json!({"receiver": {"stream": "contract", "durable": "router"}});
        self.session("source", config).set(
            "receivers.in",
            json!({"id": "in", "session_id": "source", "options": options}),
        )
    }

    fn offer(&self, messages: Vec<Message>) {
        let write = |message: Message| {
            let properties = message
                .properties
                .into_iter()
                .map(|(name, value)| (format!("shardbridge.{name}"), value));
            let bare = nats::Message::new("contract.a", message.payload);
            (message.headers.into_iter().chain(properties)).fold(bare, |sent, (name, value)| {
                sent.header(&name, as_text(&value))
            })
        };
        self.client.store(messages.into_iter().map(write)).unwrap();
    }

    fn untaken(&self) -> usize {
        self.count("num_pending")
    }

    fn unacknowledged(&self) -> usize {
        self.count("num_pending") + self.count("num_ack_pending")
    }
}

impl Target for JetStream {
    fn sender(&self, config: Config) -> Config {
        self.session("target", config)
            .set("senders.out", json!({"id": "out", "session_id": "target"}))
            .address(self.address)
    }

    fn received(&self) -> Vec<Message> {
        let read = |stored: nats::Message| {
            let mut message = Message::new(stored.payload);
            for (name, value) in stored
                .headers
                .iter()
                .filter(|(name, _)| name != "Nats-Msg-Id")
            {
                message.add_text(
                    name,
                    name.strip_prefix("shardbridge."),
                    str::from_utf8(value).unwrap(),
                );
            }
            message
        };
        self.client
            .messages("contract")
            .into_iter()
            .map(read)
            .collect()
    }

    fn stall(&self) {
        self.proxy.set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy.heal();
    }
}

impl Restarting for JetStream {
    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_back(&mut self) {
        self.proxy.heal();
    }
}

impl Guarded for JetStream {
    const REFUSAL: &str = "refused the login";

    fn guarded(_: &Site) -> Self {
        let mut peer = Self::on(
            Nats::with_config("authorization {token: right}"),
            r#""auth_token":"right","#,
        );
        peer.token = Some(format!("${{{PASSWORD_VARIABLE}}}"));
        peer.create();
        peer
    }

    fn password(&self) -> &str {
        "right"
    }
}

impl Missing for JetStream {
    const ABSENCE: &str = "; create ";

    fn missing(_: &Site) -> Self {
        Self::on(Nats::start(), "")
    }

    fn create(&mut self) {
        self.client.add_stream("contract", json!({}));
        (self.client).add_consumer(
            "contract",
            "router",
            json!({"ack_policy": "explicit", "max_ack_pending": 32}),
        );
    }
}

impl Limited for JetStream {
    fn limited(site: &Site) -> (Self, fn(Message) -> Message) {
        // Its headers take it over the limit.
        (Self::start(site), |message| {
            message.padded_to((1 << 20) - 10)
        })
    }
}

impl Addressed for JetStream {
    fn addressed(site: &Site) -> (Self, String, String) {
        (
            Self {
                address: "{place}.a",
                ..Self::start(site)
            },
            "contract".into(),
            "absent".into(),
        )
    }
}
