//! Where each group of sessions should be. Every replica gets the same answer from the same records.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::records::{Group, Records};

struct Placement<'a> {
    group: &'a Group,
    /// The replicas whose configs have this group.
    candidates: Vec<&'a str>,
    replica: &'a str,
    /// Whether moving it costs a hand-over.
    is_held: bool,
}

/// The replica for each group that is vacant, or whole in the hands of a replica that stays.
///
/// A group leaves its owner only for a replica that has at least two fewer. Each such move evens the
/// counts out, so the moves come to an end and none is undone.
pub(super) fn spread(records: &Records) -> BTreeMap<Group, String> {
    let mut loads = BTreeMap::<&str, usize>::new();
    let mut offers = BTreeMap::<&Group, Vec<&str>>::new();
    for (id, member) in (records.members.iter()).filter(|(_, member)| !member.value.is_leaving) {
        loads.insert(id, 0);
        for group in &member.value.groups {
            offers.entry(group).or_default().push(id);
        }
    }

    let (vacant, taken): (Vec<_>, Vec<_>) =
        (offers.into_iter()).partition(|(group, _)| records.is_vacant(group));
    let mut placements = Vec::new();
    for (group, candidates) in taken {
        let holds = |id: &&str| {
            let owns = |session| {
                (records.owners.get(session)).is_some_and(|claim| claim.value.instance_id == *id)
            };
            group.iter().all(owns)
        };
        if let Some(replica) = candidates.iter().copied().find(holds) {
            *loads.entry(replica).or_default() += 1;
            placements.push(Placement {
                group,
                candidates,
                replica,
                is_held: true,
            });
        }
    }

    // Configs that differ may put one session in several groups, of which only one can be taken.
    let mut promised = BTreeSet::new();
    for (group, candidates) in vacant {
        if group.iter().all(|session| !promised.contains(session))
            && let Some(replica) = lightest(&candidates, &loads)
        {
            promised.extend(group);
            *loads.entry(replica).or_default() += 1;
            placements.push(Placement {
                group,
                candidates,
                replica,
                is_held: false,
            });
        }
    }

    while let Some((index, to)) = best_move(&placements, &loads) {
        let placement = &mut placements[index];
        *loads.entry(placement.replica).or_default() -= 1;
        *loads.entry(to).or_default() += 1;
        (placement.replica, placement.is_held) = (to, false);
    }
    (placements.into_iter())
        .map(|placement| (placement.group.clone(), placement.replica.to_owned()))
        .collect()
}

fn lightest<'a>(candidates: &[&'a str], loads: &BTreeMap<&str, usize>) -> Option<&'a str> {
    candidates.iter().copied().min_by_key(|id| loads[id])
}

/// A move that is free, or else one from the replica that has the most.
fn best_move<'a>(
    placements: &[Placement<'a>],
    loads: &BTreeMap<&str, usize>,
) -> Option<(usize, &'a str)> {
    let moves = placements.iter().enumerate();
    moves
        .filter_map(|(index, placement)| {
            let to = lightest(&placement.candidates, loads)?;
            (loads[placement.replica] >= loads[to] + 2).then_some((index, to))
        })
        .min_by_key(|&(index, _)| {
            let from = &placements[index];
            (from.is_held, Reverse(loads[from.replica]), from.replica)
        })
}
