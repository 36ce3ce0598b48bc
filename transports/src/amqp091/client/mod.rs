//! One connection with one channel.
//!
//! After [`Connection::open`] and some [`call`](Connection::call)s, its owner loops: it takes
//! [`next_event`](Connection::next_event) while it has room, queues output, and calls
//! [`listen`](Connection::listen). The [`Switchboard`] moves the bytes.

mod failure;
mod handshake;
mod inbox;
mod socket;
mod switchboard;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, channel, connection, gen_class};

use super::broker::Broker;
use super::wire::{CHANNEL, METHOD, put_frame};
pub use failure::{Failure, Refusal, code};
pub use inbox::{Content, Event, Inbox};
use socket::Socket;
pub use switchboard::{Script, Switchboard, next_step, step};

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);

/// How much a connection takes in.
#[derive(Clone, Copy)]
pub struct Intake<'a> {
    /// The body of a larger message goes to a scratch file.
    pub message_bytes_max: usize,
    /// The most input to keep in scratch files while the owner takes none.
    pub overflow_bytes_max: u64,
    pub scratch_directory: &'a Path,
}

pub struct Connection {
    board: Rc<Switchboard>,
    socket: Rc<RefCell<Socket>>,
    inbox: Inbox,
    call_timeout: Duration,
    frame_bytes_max: usize,
    blocked: Option<String>,
    /// Whether the broker is a RabbitMQ that has streams.
    has_streams: bool,
}

impl Connection {
    /// Connects, logs in and opens the channel. The broker lists the connection under `name`.
    pub async fn open(
        board: &Rc<Switchboard>,
        broker: &Broker,
        name: &str,
        intake: Intake<'_>,
    ) -> Result<Self, Failure> {
        let open = async {
            let attempt = broker.rota.attempt();
            // The position counts through the nodes, and then through the addresses of each.
            let (position, count) = (attempt.position, broker.nodes.len());
            let node = broker.nodes[position % count].clone();
            let socket = Socket::new(
                node,
                position / count,
                intake.overflow_bytes_max,
                board.now().moment,
            );
            let mut connection = Self {
                board: board.clone(),
                socket: board.plug_in(socket),
                inbox: Inbox::new(intake.message_bytes_max, intake.scratch_directory),
                call_timeout: broker.connect_timeout,
                frame_bytes_max: 0,
                blocked: None,
                has_streams: false,
            };
            connection.log_in(broker, name).await?;
            connection.open_channel().await?;
            attempt.succeeded();
            Ok(connection)
        };
        let opened = board.timeout(broker.connect_timeout, open).await;
        opened.ok_or_else(Failure::timed_out)?
    }

    /// Opens the channel, also after a [`Failure::Channel`].
    pub async fn open_channel(&mut self) -> Result<(), Failure> {
        let open = channel::AMQPMethod::Open(channel::Open {});
        self.call(AMQPClass::Channel(open)).await.map(drop)
    }

    /// Closes the channel, which returns its unsettled deliveries to their queues.
    pub async fn close_channel(&mut self) -> Result<(), Failure> {
        let close = channel::AMQPMethod::Close(channel::Close {
            reply_code: code::SUCCESS,
            ..Default::default()
        });
        self.queue(&AMQPClass::Channel(close))?;
        let (board, call_timeout) = (self.board.clone(), self.call_timeout);
        let answer = async {
            while !matches!(self.next_method().await?, AMQPClass::Channel(_)) {}
            Ok(())
        };
        let answer = board.timeout(call_timeout, answer).await;
        answer.ok_or_else(Failure::timed_out)?
    }

    /// Limits the unsettled deliveries of each consumer that starts from now on.
    pub async fn limit_prefetch(&mut self, prefetch_count: u16) -> Result<(), Failure> {
        let qos = basic::AMQPMethod::Qos(basic::Qos {
            prefetch_count,
            global: false,
        });
        self.call(AMQPClass::Basic(qos)).await.map(drop)
    }

    /// Sends a method and waits for its answer. Messages that arrive meanwhile are left unsettled.
    pub async fn call(&mut self, method: AMQPClass) -> Result<AMQPClass, Failure> {
        self.queue(&method)?;
        let board = self.board.clone();
        let answer = board.timeout(self.call_timeout, self.next_method()).await;
        answer.ok_or_else(Failure::timed_out)?
    }

    /// Appends a method to the output.
    pub fn queue(&mut self, method: &AMQPClass) -> Result<(), Failure> {
        let payload = gen_class(method)(Vec::new().into())
            .map_err(|error| Failure::Lost(format!("cannot encode a request: {error}")))?;
        let is_global = matches!(method, AMQPClass::Connection(_));
        let channel = if is_global { 0 } else { CHANNEL };
        self.put(|out| put_frame(out, METHOD, channel, |out| out.extend(payload.write)));
        Ok(())
    }

    /// Lets `write` append whole frames to the output.
    #[inline]
    pub fn put<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.socket.borrow_mut().output.put(write)
    }

    /// How much of the output the socket has yet to take.
    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.socket.borrow().output.pending().len()
    }

    /// The largest frame that the broker takes.
    pub fn frame_bytes_max(&self) -> usize {
        self.frame_bytes_max
    }

    /// Whether the broker is a RabbitMQ that has streams.
    pub fn has_streams(&self) -> bool {
        self.has_streams
    }

    /// Why the broker has stopped reading, if it has.
    pub fn blocked(&self) -> Option<&str> {
        self.blocked.as_deref()
    }

    /// Keeps messages of this size in memory from now on.
    pub fn expect_message(&mut self, size_bytes: usize) {
        self.inbox.message_bytes_max = self.inbox.message_bytes_max.max(size_bytes);
    }

    /// The next event in what has been read.
    pub fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        use connection::AMQPMethod::{Blocked, CloseOk, Unblocked};
        loop {
            let event = self.inbox.next_event(&mut self.socket.borrow_mut().input);
            match event {
                Ok(Some(Event::Method(AMQPClass::Connection(Blocked(blocked))))) => {
                    self.blocked = Some(blocked.reason.into());
                }
                Ok(Some(Event::Method(AMQPClass::Connection(Unblocked(_))))) => self.blocked = None,
                Err(failure @ Failure::Channel(_)) => {
                    let answer = channel::AMQPMethod::CloseOk(channel::CloseOk {});
                    self.queue(&AMQPClass::Channel(answer))?;
                    return Err(failure);
                }
                Err(failure @ Failure::Connection(_)) => {
                    self.queue(&AMQPClass::Connection(CloseOk(connection::CloseOk {})))?;
                    return Err(failure);
                }
                other => return other,
            }
        }
    }

    /// Says whether to read more, which is for when there is no next event. Fails once the connection has.
    pub fn listen(&mut self, wants_input: bool) -> Result<(), Failure> {
        let mut socket = self.socket.borrow_mut();
        socket.wanted_bytes = wants_input.then(|| Inbox::wanted_bytes(socket.input.bytes()));
        socket
            .failure
            .clone()
            .map_or(Ok(()), |cause| Err(Failure::Lost(cause)))
    }

    /// Says goodbye without waiting for the answer.
    pub fn hang_up(mut self) {
        // Nothing depends on it.
        let _ = self.queue(&goodbye());
    }

    /// Says goodbye. By its answer the broker has acted on all that was queued before.
    pub async fn close(mut self) -> Result<(), Failure> {
        let board = self.board.clone();
        let parting = async {
            self.close_channel().await?;
            self.call(goodbye()).await.map(drop)
        };
        let closed = board.timeout(GOODBYE_TIMEOUT, parting).await;
        closed.ok_or_else(Failure::timed_out)?
    }

    async fn next_method(&mut self) -> Result<AMQPClass, Failure> {
        loop {
            match self.next_event()? {
                Some(Event::Method(method)) => return Ok(method),
                Some(Event::Content(_)) => {}
                None => {
                    self.listen(true)?;
                    next_step().await;
                }
            }
        }
    }
}

fn goodbye() -> AMQPClass {
    AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
        reply_code: code::SUCCESS,
        ..Default::default()
    }))
}
