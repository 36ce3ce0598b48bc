//! One connection, without its socket: SASL, `open`, heartbeats and sessions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fe2o3_amqp::types::definitions::{Error, MIN_MAX_FRAME_SIZE};
use fe2o3_amqp::types::performatives::{ChannelMax, Close, End, MaxFrameSize, Open, Performative};
use fe2o3_amqp::types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};

use super::namespace::Namespace;
use super::session::{Context, Session};
use super::tokens::Grant;
use super::wire::{self, AMQP_FRAME, AMQP_HEADER, Frame, SASL_FRAME, SASL_HEADER, Violation};

/// How long an anonymous connection may go without putting a token.
const TOKEN_DEADLINE: Duration = Duration::from_secs(20);

/// What the connection waits for.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    SaslHeader,
    SaslInit,
    AmqpHeader,
    Open,
    Frames,
    Nothing,
}

pub struct Connection {
    /// Bytes for the client.
    pub output: Vec<u8>,
    input: Vec<u8>,
    phase: Phase,
    /// A session has the same channel in both directions.
    sessions: BTreeMap<u16, Session>,
    grants: Vec<Grant>,
    token_epoch: usize,
    frame_bytes_max: usize,
    heartbeat: Option<Duration>,
    last_heartbeat: Instant,
    accepted: Instant,
}

impl Connection {
    pub fn new() -> Self {
        Self {
            output: Vec::new(),
            input: Vec::new(),
            phase: Phase::SaslHeader,
            sessions: BTreeMap::new(),
            grants: Vec::new(),
            token_epoch: 0,
            frame_bytes_max: 0,
            heartbeat: None,
            last_heartbeat: Instant::now(),
            accepted: Instant::now(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Nothing
    }

    /// Takes the client's bytes, which may be none, and adds to `output` all that is due.
    pub fn advance(&mut self, bytes: &[u8], namespace: &mut Namespace) {
        if self.token_epoch != namespace.token_epoch {
            self.token_epoch = namespace.token_epoch;
            (self.grants.iter_mut()).for_each(|grant| grant.expires_ms = 0);
        }
        self.input.extend(bytes);
        if let Err(violation) = self.read(namespace) {
            self.close(Some(wire::error("amqp:not-allowed", &violation)));
            namespace.violations.push(violation);
        }
        if self.grants.is_empty() && self.accepted.elapsed() > TOKEN_DEADLINE {
            let text = "No token was put in time.";
            self.close(Some(wire::error("amqp:unauthorized-access", text)));
        }
        if self.phase != Phase::Frames {
            return;
        }
        let mut context = Context {
            namespace,
            grants: &mut self.grants,
            frame_bytes_max: self.frame_bytes_max,
        };
        (self.sessions.values_mut()).for_each(|session| session.advance(&mut context));
        self.write_sessions();
        if (self.heartbeat).is_some_and(|interval| self.last_heartbeat.elapsed() >= interval) {
            self.last_heartbeat = Instant::now();
            wire::write_frame(&mut self.output, AMQP_FRAME, 0, &[]);
        }
    }

    fn read(&mut self, namespace: &mut Namespace) -> Result<(), Violation> {
        while !self.is_closed() && self.input.len() >= 8 {
            match self.phase {
                Phase::SaslHeader => {
                    self.exchange_header(SASL_HEADER, Phase::SaslInit)?;
                    let names = ["MSSBCBS", "PLAIN", "ANONYMOUS"];
                    let offer = wire::encode(&SaslMechanisms {
                        sasl_server_mechanisms: names.into_iter().map(Into::into).collect(),
                    });
                    wire::write_frame(&mut self.output, SASL_FRAME, 0, &offer);
                }
                Phase::AmqpHeader => self.exchange_header(AMQP_HEADER, Phase::Open)?,
                _ => match Frame::take(&mut self.input)? {
                    Some(frame) => self.on_frame(&frame, namespace)?,
                    None => break,
                },
            }
        }
        Ok(())
    }

    fn exchange_header(&mut self, expected: &[u8], next: Phase) -> Result<(), Violation> {
        let header = Vec::from_iter(self.input.drain(..8));
        self.output.extend(expected);
        if header != expected {
            return Err(format!("the protocol header {header:02x?}"));
        }
        self.phase = next;
        Ok(())
    }

    fn on_frame(&mut self, frame: &Frame, namespace: &mut Namespace) -> Result<(), Violation> {
        match (self.phase, frame.kind) {
            (Phase::SaslInit, SASL_FRAME) => self.log_in(&wire::decode(&frame.body)?, namespace),
            (Phase::Open | Phase::Frames, AMQP_FRAME) if frame.body.is_empty() => {}
            (Phase::Open, AMQP_FRAME) => self.on_open(wire::decode(&frame.body)?)?,
            (Phase::Frames, AMQP_FRAME) => self.on_performative(frame, namespace)?,
            (_, kind) => return Err(format!("an untimely frame of type {kind}")),
        }
        Ok(())
    }

    fn log_in(&mut self, init: &SaslInit, namespace: &Namespace) {
        let response = init.initial_response.clone().unwrap_or_default();
        let response = String::from_utf8_lossy(&response);
        let parts = Vec::from_iter(response.split('\0'));
        let is_admitted = match (init.mechanism.as_str(), &parts[..]) {
            ("ANONYMOUS" | "MSSBCBS", _) => true,
            ("PLAIN", &[_, name, secret]) => {
                let key = namespace.keys.get(name).filter(|key| key.secret == secret);
                self.grants.extend(key.map(|key| Grant {
                    scope: key.scope.clone(),
                    rights: key.rights,
                    expires_ms: i64::MAX,
                }));
                key.is_some()
            }
            _ => false,
        };
        let code;
        (code, self.phase) = if is_admitted {
            (SaslCode::Ok, Phase::AmqpHeader)
        } else {
            (SaslCode::Auth, Phase::Nothing)
        };
        let outcome = wire::encode(&SaslOutcome {
            code,
            additional_data: Some(Vec::new().into()),
        });
        wire::write_frame(&mut self.output, SASL_FRAME, 0, &outcome);
    }

    fn on_open(&mut self, open: Open) -> Result<(), Violation> {
        self.frame_bytes_max = open.max_frame_size.0.min(wire::FRAME_BYTES_MAX) as usize;
        // Azure finds the namespace by the host name.
        if open.hostname.is_none() || self.frame_bytes_max < MIN_MAX_FRAME_SIZE {
            return Err(format!("no host name, or too small a frame, in {open:?}"));
        }
        let timeout_ms = open.idle_time_out.filter(|&timeout_ms| timeout_ms > 0);
        self.heartbeat = timeout_ms.map(|timeout_ms| Duration::from_millis(timeout_ms.into()) / 2);
        let open = Performative::Open(Open {
            container_id: "scripted-service-bus".into(),
            hostname: None,
            max_frame_size: MaxFrameSize(self.frame_bytes_max as u32),
            channel_max: ChannelMax(4999),
            idle_time_out: Some(120_000),
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        });
        wire::write(&mut self.output, 0, &open, &[]);
        self.phase = Phase::Frames;
        Ok(())
    }

    fn on_performative(
        &mut self,
        frame: &Frame,
        namespace: &mut Namespace,
    ) -> Result<(), Violation> {
        let (performative, payload) = wire::split_value(&frame.body)?;
        let channel = frame.channel;
        match (wire::decode(performative)?, self.sessions.get_mut(&channel)) {
            (Performative::Close(_), _) => self.close(None),
            (Performative::Begin(begin), None) => {
                (self.sessions).insert(channel, Session::begin(channel, begin));
            }
            (Performative::End(_), Some(_)) => {
                self.sessions.remove(&channel);
                let end = Performative::End(End { error: None });
                wire::write(&mut self.output, channel, &end, &[]);
            }
            (performative, Some(session)) => {
                let mut context = Context {
                    namespace,
                    grants: &mut self.grants,
                    frame_bytes_max: self.frame_bytes_max,
                };
                session.handle(performative, payload, &mut context)?;
            }
            // The Python SDK detaches its management links after it has ended their session.
            (Performative::Detach(_), None) => {}
            (performative, None) => return Err(format!("{performative:?} without a session")),
        }
        self.write_sessions();
        Ok(())
    }

    fn write_sessions(&mut self) {
        for (&channel, session) in &mut self.sessions {
            for (performative, payload) in session.output.drain(..) {
                wire::write(&mut self.output, channel, &performative, &payload);
            }
        }
    }

    fn close(&mut self, error: Option<Error>) {
        if self.phase == Phase::Frames {
            let close = Performative::Close(Close { error });
            wire::write(&mut self.output, 0, &close, &[]);
        }
        self.phase = Phase::Nothing;
    }
}
