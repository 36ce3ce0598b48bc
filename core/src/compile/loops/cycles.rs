//! The strongly connected components of a graph, by Kosaraju's algorithm and without recursion.

/// The groups of two or more nodes that all lead to each other, each in rising order.
/// `edges` has the successors of each node.
pub(super) fn find(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (node, successors) in edges.iter().enumerate() {
        successors
            .iter()
            .for_each(|&next| reversed[next].push(node));
    }
    let mut is_seen = vec![false; edges.len()];
    let finished: Vec<_> = (0..edges.len())
        .flat_map(|start| explore(start, edges, &mut is_seen))
        .collect();
    is_seen.fill(false);
    let mut groups: Vec<_> = (finished.into_iter().rev())
        .map(|start| explore(start, &reversed, &mut is_seen))
        .filter(|group| group.len() > 1)
        .collect();
    groups.iter_mut().for_each(|group| group.sort_unstable());
    groups
}

/// The unseen nodes that `start` leads to, each after those that were found through it.
fn explore(start: usize, edges: &[Vec<usize>], is_seen: &mut [bool]) -> Vec<usize> {
    let (mut path, mut finished) = (Vec::new(), Vec::new());
    if !std::mem::replace(&mut is_seen[start], true) {
        path.push((start, edges[start].iter()));
    }
    while let Some((node, successors)) = path.last_mut() {
        if let Some(&next) = successors.find(|&&next| !is_seen[next]) {
            is_seen[next] = true;
            path.push((next, edges[next].iter()));
        } else {
            finished.push(*node);
            path.pop();
        }
    }
    finished
}
