//! The clock, sockets and scratch files that a shard gets for one turn.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use shardbridge_core::ports::{Io, ScratchFile, SocketId};
use shardbridge_core::time::Now;
use shardbridge_shards::Fence;
use shardbridge_tests::mqtt::{Frame, Kind};
use shardbridge_tests::oracle::Message;

use crate::fault::Fault;
use crate::network::{Connection, End, Socket, Written};
use crate::plant::Plant;
use crate::scenario::SOURCE_PORT;
use crate::world::World;
use shardbridge_core::time::Moment;

pub struct Machine<'a> {
    pub world: &'a mut World,
    pub host: usize,
    pub shard: usize,
    pub fences: &'a [Arc<Fence>],
}

impl Machine<'_> {
    /// Stops the process here, if that is its fate, while the rest of the world goes on.
    fn maybe_freeze(&mut self) {
        let world = &mut *self.world;
        if let Some(span) = world.hosts[self.host]
            .freeze
            .take_if(|_| world.chance.u8(..8) == 0)
        {
            world.fire(
                Fault::PauseInTurn,
                format_args!("host {} for {span:?}", self.host),
            );
            world.run_until(world.now + span, |_| false);
        }
    }
}

fn error_of(end: End) -> io::Error {
    match end {
        End::Closed => ErrorKind::BrokenPipe,
        End::Reset => ErrorKind::ConnectionReset,
        End::Refused => ErrorKind::ConnectionRefused,
    }
    .into()
}

impl Io for Machine<'_> {
    fn now(&mut self) -> Now {
        self.maybe_freeze();
        let moment = self.world.now;
        Now {
            moment,
            unix_ms: moment.as_nanos() / 1_000_000,
        }
    }

    /// Each decision that is timed takes about the scenario's cost, though no time passes.
    fn stopwatch(&mut self) -> Moment {
        let world = &mut *self.world;
        world.stopwatch = world.stopwatch
            + world
                .scenario
                .routing_cost
                .mul_f64(0.5 + world.chance.f64());
        world.stopwatch
    }

    fn connect(&mut self, _: &str, port: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        let world = &mut *self.world;
        let stream = usize::from(port - SOURCE_PORT);
        let fenced = world.scenario.is_exclusive(stream).then(|| {
            let fence = self
                .fences
                .iter()
                .find(|fence| fence.sessions().contains(&format!("source-{stream}")));
            (
                stream,
                fence.and_then(|fence| fence.token(world.now)).unwrap_or(0),
            )
        });
        let socket = Socket {
            host: self.host,
            shard: self.shard,
            fenced,
            partial: BytesMut::new(),
            last_message: None,
            awaits_read: false,
            awaits_write: false,
        };
        let mut connection = Connection::new(port, socket, world.now, &mut world.chance);
        if world
            .outages
            .get(&port)
            .is_some_and(|until| world.now < *until)
        {
            connection
                .to_router
                .end(connection.established, End::Refused);
            connection.is_served = false;
        }
        world.last_connection += 1;
        world.connections.insert(world.last_connection, connection);
        SocketId(world.last_connection)
    }

    fn read(&mut self, id: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        self.maybe_freeze();
        let world = &mut *self.world;
        let connection = world
            .connections
            .get_mut(&id.0)
            .expect("the socket is open");
        let (pipe, now) = (&mut connection.to_router, world.now);
        let limit = match world.chance.u8(..8) {
            0 => world.chance.usize(1..=buffer.len().min(600)),
            _ => buffer.len(),
        };
        let mut count = 0;
        while count < limit
            && let Some(piece) = pipe.front(now)
        {
            let length = piece.len().min(limit - count);
            piece.copy_to_slice(&mut buffer[count..count + length]);
            count += length;
            if piece.is_empty() {
                pipe.pop(now);
            }
        }
        let result = match pipe.ended(now) {
            _ if count > 0 => Ok(count),
            Some(End::Closed) => Ok(0),
            Some(end) => Err(error_of(end)),
            None => Err(ErrorKind::WouldBlock.into()),
        };
        connection
            .socket
            .as_mut()
            .expect("the socket is open")
            .awaits_read = result.is_err();
        if world.plant == Some(Plant::AckBeforeCommit) && count > 0 && pipe.size_bytes() == 0 {
            world.broker.forget_sent(id.0, &mut world.oracle);
            world.obey_broker();
        }
        result
    }

    fn write(&mut self, id: SocketId, bytes: &[u8]) -> io::Result<usize> {
        let world = &mut *self.world;
        let connection = world
            .connections
            .get_mut(&id.0)
            .expect("the socket is open");
        let socket = connection.socket.as_mut().expect("the socket is open");
        socket.awaits_write = false;
        if connection.to_router.breaks_at() <= world.now {
            return Err(error_of(End::Closed));
        }
        let count = connection
            .buffer_bytes
            .saturating_sub(connection.to_broker.size_bytes())
            .min(bytes.len());
        if count == 0 || world.now < connection.established {
            socket.awaits_write = true;
            return Err(ErrorKind::WouldBlock.into());
        }
        socket.partial.extend_from_slice(&bytes[..count]);
        if world.scenario.is_amqp(connection.port) {
            let start = memchr::memmem::rfind(&socket.partial, b"{\"id\":");
            socket.last_message = (start
                .and_then(|start| Message::id_within(&socket.partial[start..])))
            .or(socket.last_message);
            // An id may be cut by the end of a write.
            socket
                .partial
                .advance(socket.partial.len().saturating_sub(32));
            (connection.to_broker).push(
                world.now + connection.latency,
                count,
                Written::Amqp(bytes[..count].into()),
            );
            world.note_write(&bytes[..count], count < bytes.len());
            return Ok(count);
        }
        let mut frames: Vec<_> = std::iter::from_fn(|| Frame::take(&mut socket.partial)).collect();
        let acknowledges = frames
            .iter()
            .any(|frame| matches!(frame.kind(), Kind::PubAck | Kind::PubRec));
        let started = frames.iter().map(Frame::bytes).chain([&socket.partial[..]]);
        socket.last_message = (started.rev().find_map(Message::id_within)).or(socket.last_message);
        let fenced = socket.fenced.filter(|_| acknowledges);
        if world.plant == Some(Plant::Reorder)
            && frames.iter().all(|frame| frame.kind() == Kind::Publish)
        {
            frames.reverse();
        }
        connection
            .to_broker
            .push(world.now + connection.latency, count, Written::Mqtt(frames));

        world.note_write(&bytes[..count], count < bytes.len());
        if let Some((stream, token)) = fenced {
            world.judge(world.oracle.acknowledges_under(stream, token));
        }
        Ok(count)
    }

    fn close(&mut self, id: SocketId) {
        let world = &mut *self.world;
        let connection = (world.connections.get_mut(&id.0)).expect("the socket is open");
        let last_message = (connection.socket.as_ref()).and_then(|socket| socket.last_message);
        connection.close_socket(world.now, &mut world.chance);
        if let Some(id) = last_message {
            world.oracle.cut_off(id);
        }
    }

    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        self.world.hosts[self.host].drive.scratch_file()
    }
}
