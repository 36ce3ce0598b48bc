//! Which receivers get what a route sends.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::ports::places::{Inflow, Pattern, Reads, Writes};
use crate::routing::Route;

/// Bounds the time that a config can make the search take.
const STEPS_MAX: usize = 400_000_000;
/// What a comparison costs besides its pieces.
const STEPS_PER_COMPARISON: usize = 100;

/// A receiver that some routes read.
pub(super) struct Reader<'a> {
    pub id: &'a str,
    pub reads: &'a Reads,
    pub routes: Vec<usize>,
    is_of_bridges: bool,
}

/// The inflows of one scope with their readers, by what their addresses start with.
type Inflows<'a> = BTreeMap<Vec<u8>, Vec<(usize, &'a Inflow)>>;

pub(super) struct Flows<'a> {
    pub readers: Vec<Reader<'a>>,
    /// By broker and scope.
    scopes: HashMap<(&'a str, &'a str), Inflows<'a>>,
    steps_left: usize,
}

impl<'a> Flows<'a> {
    pub fn new(routes: &'a [Arc<Route>]) -> Self {
        let (mut readers, mut positions) = (Vec::new(), HashMap::new());
        for (position, route) in routes.iter().enumerate() {
            let Some(reads) = &route.guard.reads else {
                continue;
            };
            let reader = *positions.entry(&route.receiver_id).or_insert_with(|| {
                readers.push(Reader {
                    id: &route.receiver_id,
                    reads,
                    routes: Vec::new(),
                    is_of_bridges: route.has_bridges(),
                });
                readers.len() - 1
            });
            readers[reader].routes.push(position);
        }
        let mut scopes = HashMap::<_, Inflows<'_>>::new();
        for (reader, &Reader { reads, .. }) in readers.iter().enumerate() {
            for inflow in &reads.inflows {
                let inflows = scopes
                    .entry((&*reads.site.name, &*inflow.scope))
                    .or_default();
                inflows
                    .entry(inflow.pattern.prefix())
                    .or_default()
                    .push((reader, inflow));
            }
        }
        Self {
            readers,
            scopes,
            steps_left: STEPS_MAX,
        }
    }

    /// The readers that `route` can feed, each with a binding that does. `None` once the search has
    /// taken too long.
    pub fn fed_by(&mut self, route: &'a Route) -> Option<BTreeMap<usize, &'a str>> {
        let mut fed = BTreeMap::new();
        let reads = route.guard.reads.as_deref();
        let any = Pattern::any();
        for binding in &route.bindings {
            let Some(writes) = binding.sender().writes() else {
                continue;
            };
            let Some(inflows) = self.scopes.get(&(&*writes.site.name, &*writes.scope)) else {
                continue;
            };
            // A message that comes round again has come through one of the inflows.
            let sources: Vec<_> = match reads {
                Some(reads) if binding.template().reads_source() && reads.address.is_none() => {
                    reads.inflows.iter().map(|inflow| &inflow.pattern).collect()
                }
                _ => vec![&any],
            };
            for source in sources {
                let outline = match &writes.address {
                    Some(address) => Some(Pattern::exact(address)),
                    None => binding.template().outline(source, route.level_separator),
                };
                spend(&mut self.steps_left, source.0.len())?;
                let Some(mut outline) = outline else { continue };
                if writes.ignores_case {
                    outline.make_lowercase();
                }
                let prefix = outline.prefix();
                spend(&mut self.steps_left, outline.0.len() * 10)?;
                for &(position, inflow) in candidates(inflows, &prefix) {
                    spend(&mut self.steps_left, 0)?;
                    if fed.contains_key(&position)
                        || self.readers[position].ignores(route, writes, inflow)
                    {
                        continue;
                    }
                    spend(
                        &mut self.steps_left,
                        outline.0.len() * inflow.pattern.0.len(),
                    )?;
                    if outline.overlaps(&inflow.pattern) {
                        fed.insert(position, &*binding.id);
                    }
                }
            }
        }
        Some(fed)
    }
}

impl Reader<'_> {
    fn ignores(&self, route: &Route, writes: &Writes, inflow: &Inflow) -> bool {
        (self.is_of_bridges && route.has_bridges())
            || (inflow.skips_own_session && self.reads.site.session == writes.site.session)
    }
}

fn spend(steps_left: &mut usize, steps: usize) -> Option<()> {
    *steps_left = steps_left.checked_sub(steps + STEPS_PER_COMPARISON)?;
    Some(())
}

/// The inflows whose addresses can start with `prefix`.
fn candidates<'a, 'b>(
    inflows: &'b Inflows<'a>,
    prefix: &'b [u8],
) -> impl Iterator<Item = &'b (usize, &'a Inflow)> {
    let shorter = (0..prefix.len()).filter_map(move |length| inflows.get(&prefix[..length]));
    let longer = (inflows.range(prefix.to_vec()..))
        .map_while(move |(key, found)| key.starts_with(prefix).then_some(found));
    shorter.chain(longer).flatten()
}
