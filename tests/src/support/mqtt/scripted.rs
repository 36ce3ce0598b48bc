//! An MQTT 5 broker whose every packet the test writes, for behaviour that Mosquitto cannot be made to show.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::Packet;

use super::{Frame, Kind, Message};
use crate::wait::DEADLINE;
use crate::wait_for;

/// A listening socket. The test's own thread plays the broker.
pub struct ScriptedBroker(TcpListener);

/// One connection from the router. Pings are answered while the test waits for another packet.
pub struct ScriptedConnection {
    socket: TcpStream,
    pending: BytesMut,
}

impl ScriptedBroker {
    /// Listens on a free port.
    pub fn listen() -> Self {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind the scripted broker");
        listener
            .set_nonblocking(true)
            .expect("make the listener non-blocking");
        Self(listener)
    }

    /// The broker as a `tcp://` URL.
    pub fn url(&self) -> String {
        format!(
            "tcp://{}",
            self.0.local_addr().expect("the listener's address")
        )
    }

    /// Waits for the next connection and its CONNECT, and does not answer.
    #[track_caller]
    pub fn accept_silently(&self) -> ScriptedConnection {
        let (socket, _) = wait_for("the router to connect", || self.0.accept().ok());
        socket
            .set_read_timeout(Some(DEADLINE))
            .expect("set a read timeout");
        socket
            .set_write_timeout(Some(DEADLINE))
            .expect("set a write timeout");
        socket.set_nodelay(true).expect("disable Nagle's algorithm");
        let mut connection = ScriptedConnection {
            socket,
            pending: BytesMut::new(),
        };
        connection.expect(Kind::Connect);
        connection
    }

    /// Accepts the next connection, with no session and no limits.
    #[track_caller]
    pub fn accept(&self) -> ScriptedConnection {
        let mut connection = self.accept_silently();
        connection.send(&[0x20, 3, 0, 0, 0]);
        connection
    }

    /// Accepts the next connection, and says that its session is present.
    #[track_caller]
    pub fn resume(&self) -> ScriptedConnection {
        let mut connection = self.accept_silently();
        connection.send(&[0x20, 3, 1, 0, 0]);
        connection
    }
}

impl ScriptedConnection {
    /// Sends bytes as they are.
    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).expect("write to the router");
    }

    /// The bytes of a PUBLISH.
    pub fn encode(packet_id: u16, message: Message) -> BytesMut {
        let mut publish = message.into_publish();
        publish.pkid = packet_id;
        let mut bytes = BytesMut::new();
        publish.write(&mut bytes).expect("encode a PUBLISH");
        bytes
    }

    /// Sends a PUBLISH.
    #[track_caller]
    pub fn publish(&mut self, packet_id: u16, message: Message) {
        self.send(&Self::encode(packet_id, message));
    }

    /// Sends a PUBACK with a reason code.
    #[track_caller]
    pub fn acknowledge(&mut self, packet_id: u16, reason_code: u8) {
        let [high, low] = packet_id.to_be_bytes();
        self.send(&[0x40, 3, high, low, reason_code]);
    }

    /// Expects a SUBSCRIBE, and answers each of its filters with `reason_code`, which for a grant is the QoS.
    #[track_caller]
    pub fn answer_subscribe(&mut self, reason_code: u8) {
        let frame = self.expect(Kind::Subscribe);
        self.send_suback(&frame, reason_code);
    }

    /// Expects a PUBLISH, and returns its packet id and message.
    #[track_caller]
    pub fn expect_publish(&mut self) -> (u16, Message) {
        let Packet::Publish(publish) = self.expect(Kind::Publish).decode() else {
            unreachable!("the kind was checked");
        };
        (publish.pkid, publish.into())
    }

    /// Expects the next packet to be of this kind. A SUBSCRIBE before it is granted: on a resumed session the
    /// router is free to repeat its subscriptions.
    #[track_caller]
    pub fn expect(&mut self, kind: Kind) -> Frame {
        let start = Instant::now();
        while start.elapsed() < DEADLINE {
            let Some(frame) = self.read() else {
                panic!("the router closed the connection instead of sending {kind:?}");
            };
            match frame.kind() {
                found if found == kind => return frame,
                Kind::PingReq => self.send(&[0xd0, 0]),
                Kind::Subscribe => self.send_suback(&frame, 1),
                found => panic!("expected {kind:?}, and got {found:?}: {frame:?}"),
            }
        }
        panic!("waited {DEADLINE:?} for {kind:?}");
    }

    /// Answers nothing more, and waits until the router closes the connection.
    #[track_caller]
    pub fn expect_close(&mut self) {
        let start = Instant::now();
        while self.read().is_some() {
            assert!(
                start.elapsed() < DEADLINE,
                "the router keeps the connection open"
            );
        }
    }

    #[track_caller]
    fn send_suback(&mut self, frame: &Frame, reason_code: u8) {
        let Packet::Subscribe(subscribe) = frame.decode() else {
            unreachable!("the kind was checked");
        };
        let codes = vec![reason_code; subscribe.filters.len()];
        let [high, low] = subscribe.pkid.to_be_bytes();
        self.send(&[&[0x90, 3 + codes.len() as u8, high, low, 0], &codes[..]].concat());
    }

    #[track_caller]
    fn read(&mut self) -> Option<Frame> {
        let mut chunk = [0; 4096];
        loop {
            if let Some(frame) = Frame::take(&mut self.pending) {
                return Some(frame);
            }
            match self.socket.read(&mut chunk) {
                Ok(0) => return None,
                Ok(length) => self.pending.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                Err(error) => panic!("the router sent nothing: {error}"),
            }
        }
    }
}
