//! Running a conversation with the broker on a shard.
//!
//! A conversation is a *script*: an `async` block, which the compiler turns into a state machine. It has no runtime, no
//! waker and no I/O. It reads and writes only buffers, and its link steps it in every turn and moves the bytes.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use shardbridge_core::ports::{Io, Turn};
use shardbridge_core::time::{Moment, Now};

use super::socket::Socket;

/// Bounds a turn, so that one busy connection does not starve the shard.
const TRANSFERS_PER_TURN_MAX: usize = 32;

pub type Script<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Takes a script as far as it gets without waiting.
pub fn step<T>(script: &mut Script<'_, T>) -> Poll<T> {
    script
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
}

/// Waits for the next step, which may bring nothing new.
pub async fn next_step() {
    let mut has_waited = false;
    poll_fn(|_| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await
}

/// The time and the sockets of one link.
#[derive(Default)]
pub struct Switchboard {
    now: Cell<Now>,
    deadline: Cell<Moment>,
    sockets: RefCell<Vec<Rc<RefCell<Socket>>>>,
}

impl Switchboard {
    #[inline]
    pub fn now(&self) -> Now {
        self.now.get()
    }

    /// Whether `moment` has come. If not, there will be a step then.
    pub fn has_reached(&self, moment: Moment) -> bool {
        let has_reached = self.now().moment >= moment;
        if !has_reached {
            self.deadline.set(self.deadline.get().min(moment));
        }
        has_reached
    }

    /// `None` if `work` takes longer than `span`.
    pub async fn timeout<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (due, mut work) = (self.now().moment + span, pin!(work));
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if self.has_reached(due) => Poll::Ready(None),
            progress => progress.map(Some),
        })
        .await
    }

    /// Serves `socket` until the returned handle is dropped.
    pub(super) fn plug_in(&self, socket: Socket) -> Rc<RefCell<Socket>> {
        let socket = Rc::new(RefCell::new(socket));
        self.sockets.borrow_mut().push(socket.clone());
        socket
    }

    pub fn has_sockets(&self) -> bool {
        !self.sockets.borrow().is_empty()
    }

    /// Calls `advance` and moves bytes in turns, until no more come in.
    pub fn run(&self, turn: &mut Turn<'_>, mut advance: impl FnMut(&mut Turn<'_>)) {
        self.now.set(turn.now);
        self.deadline.set(Moment::NEVER);
        for _ in 0..TRANSFERS_PER_TURN_MAX {
            advance(turn);
            let mut has_news = false;
            self.sockets.borrow_mut().retain(|shared| {
                let (is_in_use, mut socket) = (Rc::strong_count(shared) > 1, shared.borrow_mut());
                match is_in_use {
                    true => has_news |= socket.transfer(turn),
                    false => socket.close(turn.io),
                }
                is_in_use
            });
            if !has_news {
                return turn.wake_by(self.deadline.get());
            }
        }
        turn.wake_by(turn.now.moment);
    }

    /// Closes every socket without writing what is queued.
    pub fn abort(&self, io: &mut dyn Io) {
        for socket in self.sockets.take() {
            socket.borrow_mut().output = Default::default();
            socket.borrow_mut().close(io);
        }
    }
}
