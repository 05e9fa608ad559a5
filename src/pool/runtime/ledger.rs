//! What each shape and each user has used of one group, for the operator's tables.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::pool::host::Names;
use crate::pool::time::Nanos;
use crate::shape::{ShapeId, User};

/// Of shapes, and of users. With the longest texts, the shapes take about 750 kB.
const MOST_ROWS: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub executions: u64,
    pub cpu: Nanos,
    pub queue_wait: Nanos,
    pub refused: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.executions += more.executions;
        self.cpu += more.cpu;
        self.queue_wait += more.queue_wait;
        self.refused += more.refused;
    }
}

pub struct Label {
    pub names: Arc<Names>,
    /// Empty for a user.
    pub text: String,
}

#[derive(Clone, Default)]
pub struct Row {
    /// `None` if another group has read all its requests.
    pub label: Option<Arc<Label>>,
    pub tally: Tally,
}

pub struct Rows<K>(pub FxHashMap<K, Row>);

impl<K> Default for Rows<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash> Rows<K> {
    /// A full table forgets the half that has used least, except for those `in_use`.
    pub fn row(&mut self, key: K, in_use: impl Fn(K) -> bool) -> &mut Row {
        if self.0.len() >= MOST_ROWS && !self.0.contains_key(&key) {
            let weight =
                |(&key, row): (&K, &Row)| (in_use(key), row.tally.cpu + row.tally.queue_wait);
            let mut ranks: Vec<_> = self.0.iter().map(|it| (weight(it), *it.0)).collect();
            let (least, ..) = ranks.select_nth_unstable_by_key(MOST_ROWS / 2, |it| it.0);
            least.iter().for_each(|(_, key)| _ = self.0.remove(key));
        }
        self.0.entry(key).or_default()
    }
}

#[derive(Default)]
pub struct Ledger {
    pub shapes: Rows<ShapeId>,
    pub users: Rows<User>,
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn text_that_never_repeats_displaces_neither_the_heavy_nor_the_running() {
        let (mut rows, is_running) = (Rows::default(), |key| key == 1);
        rows.row(0, is_running).tally.cpu = 1000;
        rows.row(1, is_running);
        (2..100_000).for_each(|key| rows.row(key, is_running).tally.cpu = 10);
        assert!(rows.0.contains_key(&0) && rows.0.contains_key(&1));
        assert!(rows.0.len() <= MOST_ROWS);
    }
}
