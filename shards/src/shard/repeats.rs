//! `dedupe`: a message is a repeat once the first with its key is safe. Until then it waits for that one, and shares
//! its fate if that is given up. So it never waits for one from an earlier lease, which is given up for that reason alone.

use std::collections::HashMap;

use shardbridge_core::message::ReasonCode;
use shardbridge_core::routing::Claim;

use super::exits::Exits;
use super::pass::Pass;
use super::work::{Ending, ForkIndex, Message, Origin};
use crate::topology::RouteIndex;

/// A message that is under way with keys that were new.
struct First {
    route: RouteIndex,
    token: u64,
    claims: Vec<Claim>,
    repeats: Vec<Origin>,
}

#[derive(Default)]
pub(super) struct Repeats {
    firsts: HashMap<ForkIndex, First>,
    /// By route, fencing token and key.
    by_key: HashMap<(RouteIndex, u64, u128), ForkIndex>,
}

impl Repeats {
    /// True if the message is a repeat, which it then sees to.
    pub fn take(
        &mut self,
        route: RouteIndex,
        claims: &[Claim],
        message: &Message,
        exits: &mut Exits,
        pass: Pass<'_>,
    ) -> bool {
        let (origin, token) = (message.origin, message.token);
        let safe_keys = &pass.topology.routes[route].safe_keys;
        if claims
            .iter()
            .any(|claim| safe_keys.has(claim, pass.now.moment))
        {
            exits.filter(route, origin, ReasonCode::Filtered);
            return true;
        }
        let fork = claims
            .iter()
            .find_map(|claim| self.by_key.get(&(route, token, claim.key)));
        let first = fork.and_then(|fork| self.firsts.get_mut(fork));
        first.map(|first| first.repeats.push(origin)).is_some()
    }

    /// Notes a message that is no repeat, and that ends with `fork`.
    pub fn begin(&mut self, fork: ForkIndex, route: RouteIndex, token: u64, claims: Vec<Claim>) {
        self.by_key
            .extend(claims.iter().map(|claim| ((route, token, claim.key), fork)));
        self.firsts.insert(
            fork,
            First {
                route,
                token,
                claims,
                repeats: Vec::new(),
            },
        );
    }

    /// The key of a dead letter is not kept, so that its producer can send it again.
    pub fn end(&mut self, fork: ForkIndex, ending: Ending, exits: &mut Exits, pass: Pass<'_>) {
        let Some(First {
            route,
            token,
            claims,
            repeats,
        }) = self.firsts.remove(&fork)
        else {
            return;
        };
        let placed = &pass.topology.routes[route];
        for claim in claims {
            self.by_key.remove(&(route, token, claim.key));
            if ending <= Ending::Filtered {
                placed
                    .safe_keys
                    .add(&claim, &placed.route.id, pass.now.moment);
            }
        }
        for origin in repeats {
            match ending {
                Ending::Abandoned => exits.abandon(route, origin, 1),
                _ => exits.filter(route, origin, ReasonCode::Filtered),
            }
        }
    }

    pub fn check_invariants(&self) {
        let claims: usize = self.firsts.values().map(|first| first.claims.len()).sum();
        assert_eq!(
            self.by_key.len(),
            claims,
            "each key that is under way has one first message"
        );
    }
}
