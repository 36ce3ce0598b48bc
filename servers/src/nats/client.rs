//! The protocol by hand, so that it can also send what a library would refuse.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::wait::DEADLINE;
use crate::wait_for;

const WINDOW: usize = 500;

/// A message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// Its subject.
    pub subject: String,
    /// Empty if it wants no answer.
    pub reply: String,
    /// In order.
    pub headers: Vec<(String, Vec<u8>)>,
    /// Its body.
    pub payload: Vec<u8>,
}

impl Message {
    /// A message without headers.
    pub fn new(subject: &str, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            subject: subject.into(),
            payload: payload.into(),
            ..Self::default()
        }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Its payload as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into()
    }

    fn with_block(self, block: &[u8]) -> Self {
        block
            .split(|byte| *byte == b'\n')
            .skip(1)
            .fold(self, |message, line| {
                let mut parts = line.splitn(2, |byte| *byte == b':');
                match (parts.next(), parts.next()) {
                    (Some(name), Some(value)) => {
                        message.header(&String::from_utf8_lossy(name), value.trim_ascii())
                    }
                    _ => message,
                }
            })
    }
}

/// A connection. It answers the server's pings only while it reads.
pub struct Client {
    stream: Mutex<BufReader<TcpStream>>,
    inbox: String,
}

impl Client {
    /// `login` holds further members of the JSON of `CONNECT`, each with a comma after it.
    pub fn connect(port: u16, login: &str) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let client = Self {
            inbox: format!("_INBOX.peer{}", stream.local_addr()?.port()),
            stream: BufReader::new(stream).into(),
        };
        let greeting =
            format!(r#"CONNECT {{{login}"verbose":false,"headers":true,"no_responders":true}}"#);
        client.write(format!("{greeting}\r\nSUB {} 1\r\n", client.inbox).as_bytes())?;
        Ok(client)
    }

    /// Subscribes, and waits until the server knows. The messages come from [`read`](Self::read).
    #[track_caller]
    pub fn subscribe(&self, filter: &str) {
        self.subscribe_without_waiting(filter)
            .expect("the server runs");
        self.api("INFO", &Value::Null);
    }

    /// The same, where messages may come at once.
    pub fn subscribe_without_waiting(&self, filter: &str) -> io::Result<()> {
        self.write(format!("SUB {filter} {filter}\r\n").as_bytes())
    }

    /// Publishes without waiting for anything.
    pub fn publish(&self, messages: &[Message]) -> io::Result<()> {
        let mut out = Vec::new();
        for Message {
            subject,
            reply,
            headers,
            payload,
        } in messages
        {
            let lines = headers
                .iter()
                .map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat());
            let block = [
                b"NATS/1.0\r\n",
                &Vec::from_iter(lines).concat()[..],
                b"\r\n",
            ]
            .concat();
            write!(
                out,
                "HPUB {subject} {reply} {} {}\r\n",
                block.len(),
                block.len() + payload.len()
            )?;
            out.extend([&block[..], payload, b"\r\n"].concat());
        }
        self.write(&out)
    }

    /// Publishes, and waits until a stream has each.
    pub fn store(&self, messages: impl IntoIterator<Item = Message>) -> io::Result<()> {
        let asking = |message| Message {
            reply: self.inbox.clone(),
            ..message
        };
        for window in Vec::from_iter(messages.into_iter().map(asking)).chunks(WINDOW) {
            self.publish(window)?;
            for _ in window {
                let answer = self.read()?.text();
                if !answer.contains("\"seq\"") || answer.contains("\"error\"") {
                    return Err(io::Error::other(format!("no stream took it: {answer}")));
                }
            }
        }
        Ok(())
    }

    /// A request to JetStream's API.
    pub fn try_api(&self, operation: &str, body: &Value) -> io::Result<Value> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let request = Message::new(&format!("$JS.API.{operation}"), body);
        self.publish(&[Message {
            reply: self.inbox.clone(),
            ..request
        }])?;
        Ok(serde_json::from_slice(&self.read()?.payload)?)
    }

    /// The same, where it must succeed.
    #[track_caller]
    pub fn api(&self, operation: &str, body: &Value) -> Value {
        let answer = self.try_api(operation, body).expect("JetStream answers");
        assert!(answer["error"].is_null(), "{operation}: {answer}");
        answer
    }

    /// Creates the stream `name` for the subjects `name.>`, with more of its `config`.
    #[track_caller]
    pub fn add_stream(&self, name: &str, mut config: Value) {
        (config["name"], config["subjects"]) = (name.into(), json!([format!("{name}.>")]));
        self.api(&format!("STREAM.CREATE.{name}"), &config);
    }

    /// Creates the consumer `durable`, with more of its `config`.
    #[track_caller]
    pub fn add_consumer(&self, stream: &str, durable: &str, mut config: Value) {
        config["durable_name"] = durable.into();
        self.api(
            &format!("CONSUMER.DURABLE.CREATE.{stream}.{durable}"),
            &json!({"stream_name": stream, "config": config}),
        );
    }

    /// The message with this sequence number, if the stream has it.
    pub fn stored(&self, stream: &str, sequence: usize) -> io::Result<Option<Message>> {
        let found = &self.try_api(
            &format!("STREAM.MSG.GET.{stream}"),
            &json!({"seq": sequence}),
        )?["message"];
        let bytes = |key: &str| {
            BASE64_STANDARD
                .decode(found[key].as_str().unwrap_or_default())
                .expect("base64")
        };
        Ok(found["subject"]
            .as_str()
            .map(|subject| Message::new(subject, bytes("data")).with_block(&bytes("hdrs"))))
    }

    /// Every message of a stream.
    pub fn messages(&self, stream: &str) -> Vec<Message> {
        (1..)
            .map_while(|sequence| self.stored(stream, sequence).expect("the server runs"))
            .collect()
    }

    /// How many messages a stream has.
    #[track_caller]
    pub fn length(&self, stream: &str) -> usize {
        let info = self.api(&format!("STREAM.INFO.{stream}"), &Value::Null);
        info["state"]["messages"].as_u64().expect("a count") as usize
    }

    /// Waits until a stream has `count` messages, and returns all.
    #[track_caller]
    pub fn wait_for_messages(&self, stream: &str, count: usize) -> Vec<Message> {
        wait_for(&format!("{count} messages in {stream}"), || {
            (self.length(stream) >= count).then_some(())
        });
        self.messages(stream)
    }

    /// Waits for the next message of any subscription.
    pub fn read(&self) -> io::Result<Message> {
        let (mut stream, mut line) = (self.stream.lock().expect("no panic"), String::new());
        loop {
            line.clear();
            stream.read_line(&mut line)?;
            let words = Vec::from_iter(line.split_whitespace());
            let (subject, reply, block_bytes, total_bytes) = match words[..] {
                ["MSG", subject, _, ref reply @ .., total] => (subject, reply.concat(), "0", total),
                ["HMSG", subject, _, ref reply @ .., block, total] => {
                    (subject, reply.concat(), block, total)
                }
                ["PING"] => {
                    stream.get_mut().write_all(b"PONG\r\n")?;
                    continue;
                }
                ["INFO" | "PONG" | "+OK", ..] => continue,
                _ => return Err(io::Error::other(format!("the server said {line:?}"))),
            };
            let [block_bytes, total_bytes] =
                [block_bytes, total_bytes].map(|it| it.parse::<usize>().expect("a size"));
            let mut bytes = vec![0; total_bytes + 2];
            stream.read_exact(&mut bytes)?;
            let message = Message::new(subject, &bytes[block_bytes..total_bytes]);
            return Ok(Message { reply, ..message }.with_block(&bytes[..block_bytes]));
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.stream
            .lock()
            .expect("no panic")
            .get_mut()
            .write_all(bytes)
    }
}
