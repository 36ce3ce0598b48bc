//! Which member gets a request, and for how long.
//!
//! What is safe to repeat goes to the member that answered last, and to the next as well if that
//! fails or keeps silent. The first answer counts. A transaction is not safe to repeat, so a read
//! finds a working member in that way, and the transaction then goes to it alone.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shardbridge_core::ports::cluster::{ClusterStore, Failure, Reply, Request};
use tokio::time::{Instant, timeout_at};

use super::fault::{Fault, Kind};
use super::gateway::Gateway;
use super::options::Options;
use super::wire::{Answer, Call};
use crate::common::blocking::Blocking;

/// How long a member may keep silent before the next is asked too, unless time is shorter.
const PATIENCE_MAX: Duration = Duration::from_millis(200);
const PATIENCE_MIN: Duration = Duration::from_millis(5);
/// Keeps a deadline within what a clock can hold.
const LIMIT_MAX: Duration = Duration::from_secs(86_400);

const SILENT: &str = "no answer in time";

pub struct Store {
    members: Members,
    runtime: Blocking,
}

struct Members {
    gateway: Gateway,
    probe: Call,
    /// The one that answered last.
    preferred: usize,
}

impl Store {
    pub fn new(options: Options) -> io::Result<Self> {
        let runtime = Blocking::new(2 * options.endpoints.len())?;
        let members = Members {
            probe: Call::probe(&options.prefix),
            gateway: Gateway::new(options),
            preferred: 0,
        };
        Ok(Self { members, runtime })
    }
}

impl ClusterStore for Store {
    fn call(&mut self, request: &Request, limit: Duration) -> Result<Reply, Failure> {
        let deadline = Instant::now() + limit.min(LIMIT_MAX);
        self.runtime.run(self.members.serve(request, deadline))
    }
}

impl Members {
    async fn serve(&mut self, request: &Request, deadline: Instant) -> Result<Reply, Failure> {
        let call = Call::of(request);
        if !matches!(request, Request::Transaction { .. }) {
            let (member, reply) = self
                .first_answer(deadline, |member| self.ask(member, request, &call))
                .await?;
            self.preferred = member;
            return Ok(reply);
        }
        let probe = |member| self.gateway.exchange(member, &self.probe);
        let (member, _) = self.first_answer(deadline, probe).await?;
        self.preferred = member;
        let outcome = timeout_at(deadline, self.ask(member, request, &call)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Kind::Unsure.because(SILENT)));
        outcome.map_err(|fault| self.failure(member, &fault))
    }

    async fn ask(&self, member: usize, request: &Request, call: &Call) -> Result<Reply, Fault> {
        let answer = match self.gateway.exchange(member, call).await {
            Err(fault) if fault.kind == Kind::LeaseGone => {
                return match request {
                    Request::Revoke(_) => Ok(Reply::Revoked),
                    Request::KeepAlive(_) | Request::Inspect(_) | Request::Transaction { .. } => {
                        Ok(Reply::LeaseGone)
                    }
                    Request::Grant { .. } | Request::Range { .. } => Err(fault),
                };
            }
            outcome => outcome?,
        };
        if matches!(request, Request::KeepAlive(_)) {
            self.confirm(member, &answer).await?;
        }
        let reply = answer.into_reply(request);
        reply.ok_or_else(|| Kind::Unsure.because("the answer does not fit the request"))
    }

    /// A leader renews a lease without asking the others, so one that has been deposed unawares
    /// renews what its successor lets expire. A quorum read in the same term rules that out.
    async fn confirm(&self, member: usize, renewal: &Answer) -> Result<(), Fault> {
        let read = self.gateway.exchange(member, &self.probe).await?;
        match read.header.raft_term == renewal.header.raft_term {
            true => Ok(()),
            false => Err(Kind::Unsure.because("the leader changed during the renewal")),
        }
    }

    /// Asks the members in turn, and gives up once all have failed. While any is silent it goes
    /// round again, at half the pace each time, as an election may have ended meanwhile.
    async fn first_answer<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        deadline: Instant,
        ask: impl Fn(usize) -> F,
    ) -> Result<(usize, T), Failure> {
        let count = self.gateway.options.endpoints.len();
        let share = deadline.saturating_duration_since(Instant::now()) / (count as u32 + 1);
        let mut patience = share.clamp(PATIENCE_MIN, PATIENCE_MAX);
        let mut causes = vec![None; count];
        let mut pending = FuturesUnordered::new();
        let (mut asked, mut next_turn) = (0, Instant::now());
        while Instant::now() < deadline && (asked < count || !pending.is_empty()) {
            if Instant::now() >= next_turn {
                let member = (self.preferred + asked) % count;
                let ask = &ask;
                pending.push(async move {
                    match ask(member).await {
                        Err(fault) if fault.is_hang_up => (member, ask(member).await),
                        outcome => (member, outcome),
                    }
                });
                causes[member].get_or_insert_with(|| SILENT.to_owned());
                asked += 1;
                if asked % count == 0 {
                    patience *= 2;
                }
                next_turn = Instant::now() + patience;
            }
            match timeout_at(next_turn.min(deadline), pending.next()).await {
                Ok(Some((member, Ok(answer)))) => return Ok((member, answer)),
                Ok(Some((member, Err(fault)))) if fault.kind.is_of_member() => {
                    causes[member] = Some(fault.cause);
                    if asked < count {
                        next_turn = Instant::now();
                    }
                }
                Ok(Some((member, Err(fault)))) => return Err(self.failure(member, &fault)),
                Ok(None) | Err(_) => {}
            }
        }
        let causes: Vec<_> = (self.gateway.options.endpoints.iter().zip(causes))
            .map(|(endpoint, cause)| {
                format!(
                    "{endpoint} ({})",
                    cause.as_deref().unwrap_or("no time to ask")
                )
            })
            .collect();
        Err(Failure::Unavailable(format!(
            "etcd is unavailable: {}",
            causes.join(", ")
        )))
    }

    /// What it means for the caller that no other member is asked after `fault`.
    fn failure(&self, member: usize, fault: &Fault) -> Failure {
        let (endpoint, cause) = (&self.gateway.options.endpoints[member], &fault.cause);
        match fault.kind {
            Kind::Unsent => {
                Failure::Unavailable(format!("etcd is unavailable: {endpoint} ({cause})"))
            }
            Kind::Unsure => Failure::OutcomeUnknown(format!(
                "etcd at {endpoint} may or may not have made a change: {cause}"
            )),
            _ => Failure::Refused(format!("etcd at {endpoint} refused: {cause}")),
        }
    }
}
