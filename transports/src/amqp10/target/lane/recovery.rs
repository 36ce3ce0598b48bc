//! What becomes of a lane's messages when its link fails.

use futures_util::FutureExt;
use shardbridge_core::ports::Outcome;
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::Lane;
use crate::amqp10::failure::{Class, Failure};
use crate::amqp10::hooks::{self, Profile};
use crate::edge::{Down, Parcel};

impl<P: Profile> Lane<'_, P> {
    /// Reports what was answered before the link failed. Returns the rest, in order.
    fn take_unanswered(&mut self) -> Vec<Parcel> {
        let unsettled = std::mem::take(&mut self.unsettled);
        (self.context.connection).count_in_flight(-(unsettled.len() as isize));
        let mut unanswered = Vec::from_iter(self.interrupted.take());
        for (parcel, answer) in unsettled {
            match (unconstrained(answer).now_or_never()).map(|answer| self.judge(answer)) {
                Some(Ok(outcome)) => self.report(&parcel, outcome),
                _ => unanswered.push(parcel),
            }
        }
        unanswered
    }

    /// Makes ready for a new link, unless that is of no use.
    pub(super) fn recover(&mut self, failure: Failure) -> Result<(), Failure> {
        let mut unanswered = self.take_unanswered();
        // The connection has other lanes, so the edge looks for what ended it.
        if !matches!(failure, Failure::Link(_)) {
            return Err(failure);
        }
        let class = self.class_of(&failure);
        let serials: Vec<_> = unanswered.iter().map(|parcel| parcel.serial).collect();
        self.hunt.stop_waiting();
        if let Some(clue) = hooks::clue(class).filter(|_| !serials.is_empty()) {
            if self.hunt.convicts(&serials, clue) {
                self.report(
                    &unanswered.remove(0),
                    Outcome::Refused(self.down(&failure).cause),
                );
            }
        } else if self.is_failing || matches!(class, Some(Class::Passing(Some(_)))) {
            self.requeue(unanswered);
            return Err(failure);
        } else {
            self.is_failing = !unanswered.is_empty() || !self.waiting.is_empty();
        }
        self.requeue(unanswered);
        let (name, address) = (&self.context.producer.outlet.name, &self.address);
        tracing::info!("{name}, address {address:?}: {failure}; attaching again when needed");
        Ok(())
    }

    fn requeue(&mut self, parcels: Vec<Parcel>) {
        (parcels.into_iter().rev()).for_each(|parcel| self.waiting.push_front(parcel));
    }

    /// Waits before the sender's only address is tried again.
    pub(super) async fn hold_all(&mut self, failure: &Failure) {
        self.refusals = self.refusals.saturating_add(1);
        let down = self.down(failure);
        self.context.sends.blocked(&down.cause);
        sleep(down.wait(self.refusals, fastrand::f64())).await;
    }

    /// Hands back all that waits for one of several addresses, unless the connection has to go.
    pub(super) fn refuse_all(&mut self, failure: Failure) -> Result<(), Failure> {
        let is_throttled = matches!(self.class_of(&failure), Some(Class::Passing(Some(_))));
        if is_throttled || !matches!(failure, Failure::Link(_)) {
            return Err(failure);
        }
        let cause = self.down(&failure).cause;
        let outcome = match self.class_of(&failure) {
            Some(Class::Full) => Outcome::AddressUnavailable(cause),
            _ => Outcome::AddressRefused(cause),
        };
        while let Some(parcel) = (self.waiting.pop_front()).or_else(|| self.inbox.try_recv().ok()) {
            self.report(&parcel, outcome.clone());
        }
        self.is_failing = false;
        Ok(())
    }

    fn class_of(&self, failure: &Failure) -> Option<Class> {
        let profile = &self.context.producer.outlet.profile;
        (failure.condition()).map(|said| profile.classify(said))
    }

    fn down(&self, failure: &Failure) -> Down {
        let outlet = &self.context.producer.outlet;
        hooks::down(
            &*outlet.profile,
            &outlet.broker,
            Some(&self.address),
            failure,
        )
    }
}
