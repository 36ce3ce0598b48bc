//! A receiver's link: one connection after another, each a script of `consumer`.

use std::rc::Rc;
use std::task::Poll;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::{
    Io, Link, LinkSetup, LinkState, Offer, Outgoing, Receipt, Room, Ticket, Turn,
};
use shardbridge_core::time::Now;

use super::client::{Failure, Script, step};
use super::feed::Phase;
use super::lifeline::Lifeline;
use super::receiver::Consumer;

/// A receipt is the connection's number, and under it this many bits of the delivery tag.
const TAG_BITS: u32 = 44;
const TAG_MASK: u64 = (1 << TAG_BITS) - 1;

pub struct Receiving {
    consumer: Rc<Consumer>,
    script: Option<Script<'static, Result<(), Failure>>>,
    lifeline: Lifeline,
    /// The high bits of the present connection's receipts.
    connection: u64,
}

impl Receiving {
    pub fn new(consumer: Consumer, setup: &LinkSetup) -> Self {
        let mut lifeline = Lifeline::new(consumer.name(), setup.seed);
        if !setup.receive {
            lifeline.end();
        }
        Self {
            consumer: Rc::new(consumer),
            script: None,
            lifeline,
            connection: 0,
        }
    }

    fn run(&mut self, turn: &mut Turn<'_>, room: Room) {
        let board = self.consumer.feed.board.clone();
        self.consumer.feed.room.set(room);
        board.run(turn, |turn| self.advance(turn));
    }

    fn advance(&mut self, turn: &mut Turn<'_>) {
        let (feed, now) = (&self.consumer.feed, turn.now.moment);
        let is_running = feed.phase.get() == Phase::Running;
        if self.script.is_none()
            && is_running
            && feed.board.has_reached(self.lifeline.next_attempt())
        {
            let consumer = self.consumer.clone();
            self.script = Some(Box::pin(async move { consumer.consume().await }));
            self.lifeline.begin(now);
        }
        let progress = self.script.as_mut().map_or(Poll::Pending, step);
        for mut arrival in feed.arrivals.borrow_mut().drain(..) {
            arrival.receipt.0 = self.connection | arrival.receipt.0 & TAG_MASK;
            turn.arrive(arrival);
        }
        if let Some(standing) = feed.standing.take() {
            self.lifeline.report(standing);
        }
        if let Poll::Ready(result) = progress {
            (self.script, self.connection) = (None, self.connection.wrapping_add(1 << TAG_BITS));
            feed.safe.borrow_mut().clear();
            feed.is_flowing.set(false);
            match result {
                Err(failure) if is_running => self
                    .lifeline
                    .lose(self.consumer.describe(&failure).into(), now),
                _ => self.lifeline.end(),
            }
            turn.wake_by(self.lifeline.next_attempt());
        }
    }
}

impl Link for Receiving {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        self.run(turn, turn.room);
    }

    fn send(&mut self, _: Ticket, _: Outgoing<'_>, _: Now) -> Offer {
        Offer::Busy
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if receipt.0 & !TAG_MASK == self.connection {
            self.consumer
                .feed
                .safe
                .borrow_mut()
                .push(receipt.0 & TAG_MASK);
            self.lifeline.progressed();
        }
    }

    fn flush(&mut self, turn: &mut Turn<'_>) {
        let was_holding = self.consumer.feed.is_holding.get();
        self.run(turn, Room::default());
        if self.consumer.feed.is_holding.get() && !was_holding {
            turn.wake_by(turn.now.moment);
        }
    }

    fn send_timed_out(&mut self, _: &mut Turn<'_>) {}

    fn set_fetching(&mut self, is_wanted: bool) {
        self.consumer.feed.is_fetching.set(is_wanted);
    }

    fn redeliveries(&self) -> u64 {
        self.consumer.feed.redeliveries.get()
    }

    fn stop_receiving(&mut self) {
        (self.consumer.feed.phase).update(|phase| phase.max(Phase::Draining));
    }

    fn close(&mut self) {
        let feed = &self.consumer.feed;
        feed.phase.set(Phase::Closing);
        self.script.take_if(|_| !feed.is_flowing.get());
    }

    fn abort(&mut self, io: &mut dyn Io) {
        self.consumer.feed.board.abort(io);
    }

    fn state(&self) -> LinkState<'_> {
        let feed = &self.consumer.feed;
        match feed.phase.get() {
            Phase::Closing if self.script.is_none() && !feed.board.has_sockets() => {
                LinkState::Closed
            }
            _ => self.lifeline.state(),
        }
    }

    fn retirement(&self) -> Retirement {
        self.consumer.feed.retirement.get()
    }

    fn fields_adapted(&self) -> u64 {
        self.consumer.feed.fields_adapted.get()
    }
}
