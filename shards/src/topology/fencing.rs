//! Which links and routes stand behind which fence.

use std::collections::BTreeSet;
use std::sync::Arc;

use typed_index_collections::TiVec;

use super::fence::Fence;
use super::{LinkIndex, Topology};

impl Topology {
    /// Gives one fence to each set of exclusive sessions that routes join. A set that was
    /// there before keeps its fence.
    pub(super) fn raise_fences(&mut self) {
        let session_of = |link: LinkIndex| self.links[link].plan.exclusive_session.clone();
        let alone = (self.links.keys())
            .filter(|&link| self.links[link].is_live)
            .filter_map(session_of)
            .map(|session| BTreeSet::from([session]));
        let joined = self
            .routes
            .iter()
            .filter(|route| route.is_live)
            .map(|route| {
                let senders = route.legs.iter().map(|&leg| self.leg(leg).link);
                senders
                    .chain(route.sources.iter().copied())
                    .filter_map(session_of)
                    .collect()
            });
        // A binding's backlog in a shared outbox has one owner.
        let feeding = self
            .bindings
            .iter()
            .filter(|_| self.has_shared_outbox)
            .map(|binding| {
                let legs = binding
                    .legs
                    .iter()
                    .map(|&leg| self.leg(leg))
                    .filter(|leg| leg.is_live);
                legs.flat_map(|leg| self.routes[leg.route].sources.iter().copied())
                    .filter_map(session_of)
                    .collect()
            });
        let mut groups = Vec::<BTreeSet<String>>::new();
        for mut group in alone
            .chain(joined)
            .chain(feeding)
            .filter(|group| !group.is_empty())
        {
            let touching: Vec<_> = groups
                .extract_if(.., |other| !other.is_disjoint(&group))
                .collect();
            group.extend(touching.into_iter().flatten());
            groups.push(group);
        }
        groups.sort();
        let fence_of = |group: BTreeSet<String>| {
            let known = self
                .fences
                .iter()
                .find(|fence| fence.sessions().iter().eq(&group));
            known.cloned().unwrap_or_else(|| {
                Arc::new(Fence::new(group.into_iter().collect(), self.shards.clone()))
            })
        };
        self.fences = groups.into_iter().map(fence_of).collect();

        for link in &mut self.links {
            let session = link.plan.exclusive_session.as_ref();
            link.fence = session
                .and_then(|id| {
                    self.fences
                        .iter()
                        .find(|fence| fence.sessions().contains(id))
                })
                .cloned();
        }
        let mut feeders: TiVec<LinkIndex, _> =
            vec![Some(Vec::<Arc<Fence>>::new()); self.links.len()].into();
        for route in self.routes.iter_mut().filter(|route| route.is_live) {
            route.fence = self.links[route.sources[0]].fence.clone();
            for &leg in route.legs.iter() {
                match (&mut feeders[self.legs[leg].link], &route.fence) {
                    (Some(known), Some(fence))
                        if !known.iter().any(|other| Arc::ptr_eq(other, fence)) =>
                    {
                        known.push(fence.clone())
                    }
                    (known, None) => *known = None,
                    _ => {}
                }
            }
        }
        for (link, feeders) in self.links.iter_mut().zip(feeders) {
            link.feeders = feeders.filter(|_| !link.receives()).unwrap_or_default();
        }
    }
}
