//! A relay before moto, which records the router's calls and answers some of them as moto never would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{Answer, Message, Moto, wire};
use crate::free_port;

/// A request of the router.
#[derive(Clone, Debug)]
pub struct Call {
    /// Such as `SendMessageBatch`.
    pub action: String,
    /// Its parameters.
    pub input: Value,
    /// The access key that signed it.
    pub access_key: String,
    /// The region that it was signed for.
    pub region: String,
    moto_port: u16,
}

impl Call {
    /// Passes the call on to moto.
    pub fn forward(&self) -> Answer {
        wire::call(self.moto_port, &self.region, &self.action, &self.input)
            .unwrap_or_else(|_| Answer::error(502, "BadGateway"))
    }

    /// The messages of a `SendMessageBatch`. Other calls have none.
    pub fn messages(&self) -> Vec<Message> {
        let entries = self.input["Entries"]
            .as_array()
            .filter(|_| self.action == "SendMessageBatch");
        entries
            .into_iter()
            .flatten()
            .map(Message::from_json)
            .collect()
    }
}

struct Shared {
    script: Box<dyn Fn(&Call) -> Answer + Send + Sync>,
    answered: Mutex<Vec<(Call, Answer)>>,
}

/// Listens on its own port until dropped.
pub struct Relay {
    port: u16,
    shared: Option<Arc<Shared>>,
}

impl Relay {
    /// A relay that forwards every call.
    pub fn recording(moto: &Moto) -> Self {
        Self::scripted(moto, Call::forward)
    }

    /// A relay whose answers come from `script`, which runs on a thread for each call.
    pub fn scripted(moto: &Moto, script: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        let (port, moto_port) = (free_port(), moto.port());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("bind a free port");
        let shared = Arc::new(Shared {
            script: Box::new(script),
            answered: Mutex::default(),
        });
        let alive = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(shared) = alive.upgrade() else { break };
                std::thread::spawn(move || serve(&stream, moto_port, &shared));
            }
        });
        Self {
            port,
            shared: Some(shared),
        }
    }

    /// The port that the router connects to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The calls of one action so far, with their answers, in the order of answering.
    pub fn calls(&self, action: &str) -> Vec<(Call, Answer)> {
        let answered = self
            .shared
            .as_ref()
            .expect("not dropped")
            .answered
            .lock()
            .unwrap();
        answered
            .iter()
            .filter(|(call, _)| call.action == action)
            .cloned()
            .collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared = None;
        // Wakes the listener, which then finds the relay gone.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn serve(mut stream: &TcpStream, moto_port: u16, shared: &Shared) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |wanted: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().map_err(io::Error::other)?];
    reader.read_exact(&mut body)?;
    let scope = header("authorization")
        .split("Credential=")
        .nth(1)
        .unwrap_or_default();
    let scope_part = |position| {
        scope
            .split('/')
            .nth(position)
            .unwrap_or_default()
            .to_owned()
    };
    let call = Call {
        action: header("x-amz-target").replace("AmazonSQS.", ""),
        input: serde_json::from_slice(&body)?,
        access_key: scope_part(0),
        region: scope_part(2),
        moto_port,
    };
    let answer = (shared.script)(&call);
    let body = answer
        .body
        .as_str()
        .map_or_else(|| answer.body.to_string(), String::from);
    let response = format!(
        "HTTP/1.1 {} Relayed\r\nContent-Type: application/x-amz-json-1.0\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n{body}",
        answer.status,
        body.len()
    );
    shared.answered.lock().unwrap().push((call, answer));
    stream.write_all(response.as_bytes())
}
