//! A loopback proxy that puts network faults between the router and a server, and records MQTT packets.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::mqtt::{Frame, Kind};
use crate::wait::poll;

const DROP_COUNT_TOPIC: &[u8] = b"$SYS/broker/publish/messages/dropped";

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the client, which is the router, to the server.
    ToServer,
    /// From the server to the client.
    ToClient,
}

impl Direction {
    /// Either way.
    pub const BOTH: [Self; 2] = [Self::ToServer, Self::ToClient];
}

/// What happens to the bytes of one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// They are forwarded.
    #[default]
    Pass,
    /// They wait, and the sender is pushed back on, as with a frozen peer.
    Stall,
    /// They are lost, and the connection stays open.
    Swallow,
    /// They are lost, and so is all that follows on that connection. Its end is passed on only after the fault.
    Sever,
    /// They are forwarded no faster than this.
    Throttle {
        /// For each connection.
        bytes_per_second: u64,
    },
    /// MQTT packets of this kind are lost, and the others are forwarded.
    SwallowOnly(Kind),
}

/// An MQTT packet that the proxy forwarded or swallowed. A stalled one is seen only once it moves.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The connection's number, counted from 0.
    pub connection: usize,
    /// Which way it went.
    pub direction: Direction,
    /// The packet, cut short if it is large.
    pub frame: Frame,
}

/// Forwards connections from its own port to a server's, until dropped.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    frames_mqtt: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    flows: [Flow; 2],
    refusing: bool,
    dropped: bool,
    /// Both sockets of each connection, until it is cut.
    connections: Vec<Option<[TcpStream; 2]>>,
    /// The directions of open connections that have been severed.
    severed: HashSet<(usize, Direction)>,
    seen: Vec<Seen>,
    /// The packet ids with which the router has asked for the broker's count of dropped messages.
    drop_count_ids: HashSet<u16>,
}

impl Proxy {
    /// A proxy for any protocol. It records nothing.
    pub fn tcp(server_port: u16) -> Self {
        Self::start(server_port, false)
    }

    /// A proxy for plain MQTT. It records packets, and its faults strike between packets.
    pub fn mqtt(server_port: u16) -> Self {
        Self::start(server_port, true)
    }

    fn start(server_port: u16, frames_mqtt: bool) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind the proxy");
        let port = listener.local_addr().expect("the proxy's address").port();
        let shared = Arc::new(Shared {
            frames_mqtt,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let acceptor = Arc::clone(&shared);
        thread::spawn(move || acceptor.accept(&listener, server_port));
        Self { port, shared }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The proxy as a `tcp://` URL.
    pub fn url(&self) -> String {
        format!("tcp://127.0.0.1:{}", self.port)
    }

    /// Sets the flow of one direction, for present and future connections.
    pub fn set_flow(&self, direction: Direction, flow: Flow) {
        self.change(|state| state.flows[direction as usize] = flow);
    }

    /// Sets the flow of each of `directions`.
    pub fn set_flows(&self, directions: &[Direction], flow: Flow) {
        directions
            .iter()
            .for_each(|&direction| self.set_flow(direction, flow));
    }

    /// Whether traffic passes, on every connection.
    pub fn is_sound(&self) -> bool {
        let state = self.shared.lock();
        !state.refusing && state.flows == [Flow::Pass; 2] && state.severed.is_empty()
    }

    /// As [`cut`](Self::cut), with a reset in place of an orderly close.
    pub fn reset(&self) {
        self.change(State::reset);
    }

    /// As [`go_down`](Self::go_down), with a reset in place of an orderly close.
    pub fn refuse(&self) {
        self.change(|state| {
            state.refusing = true;
            state.reset();
        });
    }

    /// Closes every connection, losing what is stalled. New ones are accepted.
    pub fn cut(&self) {
        self.change(State::cut);
    }

    /// Closes every connection, and each new one too until [`heal`](Self::heal): the server seems down.
    pub fn go_down(&self) {
        self.change(|state| {
            state.refusing = true;
            state.cut();
        });
    }

    /// Ends all faults. What was stalled moves on.
    pub fn heal(&self) {
        self.change(|state| {
            state.refusing = false;
            state.flows = Default::default();
        });
    }

    /// How many connections have reached the server so far.
    pub fn connection_count(&self) -> usize {
        self.shared.lock().connections.len()
    }

    /// Every packet so far. A packet comes before any answer to it.
    pub fn seen(&self) -> Vec<Seen> {
        self.shared.lock().seen.clone()
    }

    /// The packets of one kind and direction so far.
    pub fn frames(&self, direction: Direction, kind: Kind) -> Vec<Frame> {
        let state = self.shared.lock();
        let wanted = |seen: &&Seen| seen.direction == direction && seen.frame.kind() == kind;
        state
            .seen
            .iter()
            .filter(wanted)
            .map(|seen| seen.frame.clone())
            .collect()
    }

    /// Waits for at least `count` packets of one kind and direction, and returns all so far.
    #[track_caller]
    pub fn wait_for_frames(&self, direction: Direction, kind: Kind, count: usize) -> Vec<Frame> {
        poll(|| (self.frames(direction, kind).len() >= count).then_some(()));
        let frames = self.frames(direction, kind);
        assert!(
            frames.len() >= count,
            "saw {} of {count} {kind:?} {direction:?}",
            frames.len()
        );
        frames
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.lock());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|state| {
            state.dropped = true;
            state.cut();
        });
        // Wakes the acceptor, which then ends.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl State {
    /// Records a packet, unless it is about the count of dropped messages, which the router reads at any time.
    fn record(&mut self, seen: Seen) {
        let frame = &seen.frame;
        let names_count =
            || (frame.bytes().windows(DROP_COUNT_TOPIC.len())).any(|part| part == DROP_COUNT_TOPIC);
        match frame.kind() {
            Kind::Publish if names_count() => {}
            Kind::Subscribe | Kind::Unsubscribe if names_count() => {
                self.drop_count_ids.insert(frame.packet_id());
            }
            Kind::SubAck | Kind::UnsubAck if self.drop_count_ids.contains(&frame.packet_id()) => {}
            _ => self.seen.push(seen),
        }
    }

    fn reset(&mut self) {
        for socket in self
            .connections
            .iter_mut()
            .filter_map(Option::take)
            .flatten()
        {
            // The pumps end, and closing the last copy of the socket then sends the reset.
            let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
            let _ = socket.shutdown(Shutdown::Read);
        }
    }

    fn cut(&mut self) {
        for socket in self
            .connections
            .iter_mut()
            .filter_map(Option::take)
            .flatten()
        {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn accept(self: Arc<Self>, listener: &TcpListener, server_port: u16) {
        for client in listener.incoming().flatten() {
            let mut state = self.lock();
            if state.dropped {
                return;
            }
            if state.refusing {
                continue;
            }
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)) else {
                continue;
            };
            let connection = state.connections.len();
            for (direction, from, to) in [
                (Direction::ToServer, &client, &server),
                (Direction::ToClient, &server, &client),
            ] {
                let _ = to.set_nodelay(true);
                let [from, to] =
                    [from, to].map(|socket| socket.try_clone().expect("clone a socket"));
                let shared = Arc::clone(&self);
                thread::spawn(move || shared.pump(connection, direction, from, to));
            }
            state.connections.push(Some([client, server]));
        }
    }

    fn pump(
        &self,
        connection: usize,
        direction: Direction,
        mut from: TcpStream,
        mut to: TcpStream,
    ) {
        let mut pending = BytesMut::new();
        let mut chunk = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut chunk) {
            pending.extend_from_slice(&chunk[..length]);
            let Some(passed) = self.admit(connection, direction, &mut pending) else {
                break;
            };
            if to.write_all(&passed).is_err() {
                break;
            }
            let flow = self.lock().flows[direction as usize];
            if let Flow::Throttle { bytes_per_second } = flow {
                thread::sleep(Duration::from_secs_f64(
                    length as f64 / bytes_per_second.max(1) as f64,
                ));
            }
        }
        let mut state = self.wait_out(Flow::Sever, connection, direction);
        state.severed.remove(&(connection, direction));
        if state.connections[connection].is_some() {
            let _ = to.shutdown(Shutdown::Write);
        }
    }

    fn wait_out(
        &self,
        flow: Flow,
        connection: usize,
        direction: Direction,
    ) -> MutexGuard<'_, State> {
        let lasts = |state: &mut State| {
            state.flows[direction as usize] == flow && state.connections[connection].is_some()
        };
        self.changed.wait_while(self.lock(), lasts).unwrap()
    }

    /// Waits out a stall, then takes from `pending` and returns what is to be forwarded. `None` after a cut.
    fn admit(
        &self,
        connection: usize,
        direction: Direction,
        pending: &mut BytesMut,
    ) -> Option<Bytes> {
        let mut state = self.wait_out(Flow::Stall, connection, direction);
        state.connections[connection].as_ref()?;
        let flow = state.flows[direction as usize];
        if flow == Flow::Sever {
            state.severed.insert((connection, direction));
        }
        if state.severed.contains(&(connection, direction)) {
            pending.clear();
        }
        if !self.frames_mqtt {
            let bytes = pending.split().freeze();
            return Some(if flow == Flow::Swallow {
                Bytes::new()
            } else {
                bytes
            });
        }
        let mut passed = BytesMut::new();
        while let Some(frame) = Frame::take(pending) {
            if flow != Flow::Swallow && flow != Flow::SwallowOnly(frame.kind()) {
                passed.extend_from_slice(frame.bytes());
            }
            state.record(Seen {
                connection,
                direction,
                frame: frame.head(),
            });
        }
        Some(passed.freeze())
    }
}
