//! Putting the messages that were shared out back in the order of their source.

use std::collections::VecDeque;

use typed_index_collections::TiVec;

use super::work::{Decided, Position};
use crate::topology::{LinkIndex, Topology};

/// A source's messages from the oldest that is not decided yet.
#[derive(Default)]
struct Line {
    first: u64,
    places: VecDeque<Option<Decided>>,
}

#[derive(Default)]
pub(super) struct Reorder {
    lines: TiVec<LinkIndex, Line>,
    waiting: usize,
}

impl Reorder {
    pub fn adopt(&mut self, topology: &Topology) {
        self.lines.resize_with(topology.links.len(), Line::default);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    /// Whether a new message of `link` has nothing to wait for.
    #[inline(always)]
    pub fn is_clear(&self, link: LinkIndex) -> bool {
        self.is_empty() || self.lines[link].places.is_empty()
    }

    pub fn reserve(&mut self, link: LinkIndex) -> Position {
        let line = &mut self.lines[link];
        let number = line.first + line.places.len() as u64;
        line.places.push_back(None);
        self.waiting += 1;
        Position { link, number }
    }

    pub fn fill(&mut self, position: Position, decided: Decided) {
        let line = &mut self.lines[position.link];
        line.places[(position.number - line.first) as usize] = Some(decided);
    }

    /// The oldest message of `link`, if it is decided.
    pub fn pop(&mut self, link: LinkIndex) -> Option<Decided> {
        let line = &mut self.lines[link];
        let decided = line.places.pop_front_if(|place| place.is_some())?;
        line.first += 1;
        self.waiting -= 1;
        decided
    }

    pub fn check_invariants(&self) {
        let lengths = self.lines.iter().map(|line| line.places.len());
        assert_eq!(
            self.waiting,
            lengths.sum::<usize>(),
            "the lines count their places"
        );
        let mut fronts = self.lines.iter().filter_map(|line| line.places.front());
        assert!(
            fronts.all(Option::is_none),
            "a decided message waits only behind another"
        );
    }
}
