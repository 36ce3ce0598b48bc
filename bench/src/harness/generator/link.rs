//! One MQTT 5 client connection: a blocking handshake, then batched reads and writes.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::BytesMut;
use mio::{Registry, Token};
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::Address;
use super::tunnel::Tunnel;
use crate::harness::stub::Socket;
use crate::harness::stub::wire::{self, DISCONNECT, Frame};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_PACKET_BYTES_MAX: usize = 128 * 1024;
/// Holds the largest generated message with all that a router may add.
const INPUT_BYTES: usize = 2 * 1024 * 1024;
/// Reading pauses while more than this is unsent, so a broker that never reads cannot grow it.
const OUTPUT_BYTES_MAX: usize = 4 * 1024 * 1024;

/// A connection that the broker has accepted.
pub struct Link {
    /// Takes this connection's events.
    pub socket: Socket,
    /// Bytes for the broker. Append only; it is empty once all is written.
    pub output: Vec<u8>,
    /// How many unacknowledged messages the broker takes.
    pub receive_maximum: u16,
    tunnel: Option<Tunnel>,
    written_bytes: usize,
    input: Vec<u8>,
    filled_bytes: usize,
}

impl Link {
    /// Connects with a clean session, and subscribes to `filters`, if there are any.
    pub fn open(
        address: &Address,
        client_id: String,
        filters: &[String],
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let mut stream = dial(address).with_context(|| {
            format!("cannot connect to {address}; check that a broker listens there")
        })?;
        stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        stream.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
        let mut session = address.tls_session()?;
        let (receive_maximum, output) = match &mut session {
            None => greet(&mut stream, address, client_id, filters)?,
            Some(session) => {
                session.complete_io(&mut stream).with_context(|| {
                    format!("TLS with {address} failed; check the port and the host's name, and give its authority with --ca-file")
                })?;
                greet(
                    &mut rustls::Stream::new(session, &mut stream),
                    address,
                    client_id,
                    filters,
                )?
            }
        };
        stream.set_nonblocking(true)?;
        Ok(Self {
            socket: Socket::register(mio::net::TcpStream::from_std(stream), registry, token)?,
            output,
            receive_maximum,
            tunnel: session.map(Tunnel::new),
            written_bytes: 0,
            input: vec![0; INPUT_BYTES],
            filled_bytes: 0,
        })
    }

    /// Whether bytes can move without waiting for an event.
    pub fn has_work(&self) -> bool {
        let has_output =
            !self.output.is_empty() || self.tunnel.as_ref().is_some_and(Tunnel::wants_write);
        self.can_receive() || (self.socket.is_writable() && has_output)
    }

    /// Reads once, and gives each whole packet to `handle`, with the buffer for its answer.
    pub fn receive(
        &mut self,
        mut handle: impl FnMut(&Frame<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        if !self.can_receive() {
            return Ok(());
        }
        let room = &mut self.input[self.filled_bytes..];
        self.filled_bytes += match &mut self.tunnel {
            Some(tunnel) => tunnel.read(&mut self.socket, room),
            None => self.socket.read(room),
        }
        .context("the connection to the broker broke")?;
        ensure!(
            !self.socket.has_ended(),
            "the broker closed the connection; its log may say why"
        );
        let mut consumed = 0;
        while let Some(frame) = Frame::parse(&self.input[consumed..self.filled_bytes]) {
            if frame.first_byte == DISCONNECT {
                let reason = frame.body.first().unwrap_or(&0);
                bail!("the broker ended the connection with reason {reason:#04x}");
            }
            handle(&frame, &mut self.output)?;
            consumed += frame.bytes.len();
        }
        self.input.copy_within(consumed..self.filled_bytes, 0);
        self.filled_bytes -= consumed;
        ensure!(
            self.filled_bytes < INPUT_BYTES,
            "the broker sent a packet far larger than any that was generated; narrow --subscribe"
        );
        Ok(())
    }

    /// Writes once.
    pub fn flush(&mut self) -> Result<()> {
        let unsent = &self.output[self.written_bytes..];
        self.written_bytes += match &mut self.tunnel {
            Some(tunnel) => tunnel.write(&mut self.socket, unsent),
            None => self.socket.write(unsent),
        }
        .context("the connection to the broker broke")?;
        if self.written_bytes == self.output.len() {
            self.output.clear();
            self.written_bytes = 0;
        }
        Ok(())
    }

    fn can_receive(&self) -> bool {
        (self.socket.is_readable() || self.tunnel.as_ref().is_some_and(Tunnel::has_plaintext))
            && self.output.len() < OUTPUT_BYTES_MAX
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Only a courtesy, which keeps an error out of the broker's log.
        self.output.extend([DISCONNECT, 0]);
        let _ = self.flush();
    }
}

fn dial(address: &Address) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in address.resolve()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, HANDSHAKE_TIMEOUT));
    }
    outcome
}

/// Returns the broker's Receive Maximum, and what is to be sent next.
fn greet(
    stream: &mut (impl Read + Write),
    address: &Address,
    client_id: String,
    filters: &[String],
) -> Result<(u16, Vec<u8>)> {
    let receive_maximum = log_in(stream, address, client_id)?;
    let output = match filters {
        [] => Vec::new(),
        _ => subscribe(stream, filters)?,
    };
    Ok((receive_maximum, output))
}

/// Returns the broker's Receive Maximum.
fn log_in(stream: &mut (impl Read + Write), address: &Address, client_id: String) -> Result<u16> {
    let connect = v5::Connect {
        keep_alive: 60,
        client_id,
        clean_start: true,
        // A broker may take a low limit of its own for a client that names none.
        properties: Some(v5::ConnectProperties {
            receive_maximum: Some(u16::MAX),
            ..v5::ConnectProperties::new()
        }),
    };
    let login = (address.login.as_ref()).map(|(name, password)| v5::Login::new(name, password));
    send(stream, &v5::Packet::Connect(connect, None, login))?;
    let Ok(v5::Packet::ConnAck(ack)) = receive(stream) else {
        bail!(
            "{address} did not answer as an MQTT 5 broker does; check the port, and whether it needs ssl:// or --cert-file"
        );
    };
    ensure!(
        ack.code == v5::ConnectReturnCode::Success,
        "{address} refused the connection with {:?}; if it needs a login, use --username",
        ack.code
    );
    let maximum = ack.properties.and_then(|properties| properties.receive_max);
    Ok(maximum.unwrap_or(u16::MAX).max(1))
}

/// Returns the acks for messages that came before the SUBACK, as MQTT allows.
fn subscribe(stream: &mut (impl Read + Write), filters: &[String]) -> Result<Vec<u8>> {
    let filter = |path| v5::Filter {
        retain_forward_rule: v5::RetainForwardRule::Never,
        ..v5::Filter::new(path, QoS::AtLeastOnce)
    };
    let mut request = v5::Subscribe::new_many(filters.iter().map(filter), None);
    request.pkid = 1;
    send(stream, &v5::Packet::Subscribe(request))?;
    let mut acks = Vec::new();
    for _ in 0..u16::MAX {
        match receive(stream).context("the broker did not confirm the subscription")? {
            v5::Packet::SubAck(ack) => {
                for (code, filter) in ack.return_codes.iter().zip(filters) {
                    ensure!(
                        *code == v5::SubscribeReasonCode::Success(QoS::AtLeastOnce),
                        "the broker answered the subscription to {filter:?} at QoS 1 with {code:?}"
                    );
                }
                return Ok(acks);
            }
            v5::Packet::Publish(early) if early.pkid != 0 => {
                acks.extend(wire::puback(early.pkid));
            }
            _ => {}
        }
    }
    bail!("the broker did not confirm the subscription")
}

fn send(stream: &mut (impl Read + Write), packet: &v5::Packet) -> Result<()> {
    let mut bytes = BytesMut::new();
    packet.write(&mut bytes, None)?;
    Ok(stream.write_all(&bytes)?)
}

/// Reads byte by byte, so that nothing after the packet is taken.
fn receive(stream: &mut (impl Read + Write)) -> Result<v5::Packet> {
    let mut bytes = BytesMut::new();
    while Frame::parse(&bytes).is_none() {
        ensure!(
            bytes.len() < HANDSHAKE_PACKET_BYTES_MAX,
            "its answer is too long"
        );
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        bytes.extend_from_slice(&byte);
    }
    v5::Packet::read(&mut bytes, None).map_err(|error| anyhow!("its answer is malformed: {error}"))
}
