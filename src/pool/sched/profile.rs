//! What each shape has lately cost, and whether it blocks.

use super::tuning::{ASSUMED_COST, LEVEL_COSTS, PROFILES, QUANTUM, USUALLY};
use crate::pool::time::{MICROSECOND, Nanos};
use crate::shape::ShapeId;

/// The places that one shape may have in the table. Their ids fill a cache line.
const WAYS: usize = 8;
/// A history that one run of the other kind overturns.
const BARELY_USUAL: u8 = u8::MAX << (u8::BITS - USUALLY);

pub fn level_of(cost: Nanos) -> usize {
    LEVEL_COSTS.partition_point(|&least| least <= cost)
}

/// The histories have a bit for each run, the latest lowest.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Nanoseconds. Of the cheap runs. It moves slowly, since each change reorders equals.
    cheap_cost: u32,
    /// Microseconds, of the dear runs.
    dear_cost: u32,
    dear_level: u8,
    was_dear: u8,
    slept: u8,
    waited_for_row: u32,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            cheap_cost: 0,
            dear_cost: 0,
            dear_level: 1,
            was_dear: 0,
            slept: 0,
            waited_for_row: 0,
        }
    }
}

impl Profile {
    pub fn level(&self) -> usize {
        let is_dear = self.was_dear.count_ones() >= USUALLY;
        if is_dear { self.dear_level.into() } else { 0 }
    }

    pub fn cost(&self) -> Nanos {
        match self.level() {
            0 if self.cheap_cost == 0 => ASSUMED_COST,
            0 => self.cheap_cost.into(),
            _ => Nanos::from(self.dear_cost) * MICROSECOND,
        }
    }

    pub fn sleeps(&self) -> bool {
        self.slept.count_ones() >= USUALLY
    }

    pub fn always_sleeps(&self) -> bool {
        self.slept == u8::MAX
    }

    pub fn row_waits(&self) -> u32 {
        self.waited_for_row.count_ones()
    }

    /// Once for each run: when it ends, or before that if it uses its quantum.
    pub fn note_run(&mut self, is_dear: bool) {
        self.was_dear = self.was_dear << 1 | u8::from(is_dear);
    }

    /// Also for a dear run that goes on.
    pub fn note_cost(&mut self, cost: Nanos) {
        if cost < QUANTUM {
            // A preemption counts as no more than double.
            self.cheap_cost = match self.cheap_cost {
                0 => cost.max(MICROSECOND) as u32,
                old => old - old / 32 + (cost as u32).min(2 * old) / 32,
            };
            return;
        }
        let cost = (cost / MICROSECOND).min(u32::MAX.into());
        let mean = match self.dear_cost {
            0 => cost,
            old => (Nanos::from(old) * cost).isqrt(),
        };
        self.dear_cost = mean as u32;
        // A shape on a border stays where it is, or its queued requests would keep moving.
        let [least, most] = [mean, mean * 3 / 2].map(|cost| level_of(cost * MICROSECOND) as u8);
        self.dear_level = self.dear_level.clamp(least, most);
    }

    pub fn note_sleep(&mut self, slept: bool) {
        self.slept = self.slept << 1 | u8::from(slept);
    }

    pub fn note_row_wait(&mut self, waited: bool) {
        self.waited_for_row = self.waited_for_row << 1 | u32::from(waited);
    }
}

/// The most recently used come first.
#[derive(Clone)]
struct Set {
    ids: [ShapeId; WAYS],
    profiles: [Profile; WAYS],
    has_repeated: [bool; WAYS],
    len: usize,
}

impl Set {
    fn find(&self, id: ShapeId) -> Option<usize> {
        self.ids[..self.len].iter().position(|&other| other == id)
    }

    /// Text that never repeats replaces only its like, and a user with many shapes only its own.
    fn victim(&self) -> usize {
        let rank = |&way: &usize| {
            let user = self.ids[way].user_bits();
            let users_ways = self.ids.iter().filter(|id| id.user_bits() == user).count();
            let is_new = !self.has_repeated[way];
            (
                is_new,
                is_new && self.profiles[way].level() == 0,
                users_ways,
                way,
            )
        };
        (0..WAYS).max_by_key(rank).unwrap_or_default()
    }

    fn move_to_front(&mut self, way: usize) {
        if way > 0 {
            self.ids[..=way].rotate_right(1);
            self.profiles[..=way].rotate_right(1);
            self.has_repeated[..=way].rotate_right(1);
        }
    }
}

/// A table of fixed size. Nothing in it takes longer when it is full.
pub struct Profiles {
    sets: Box<[Set]>,
    len: usize,
}

impl Default for Profiles {
    fn default() -> Self {
        let empty = Set {
            ids: [ShapeId(0); _],
            profiles: [Profile::default(); _],
            has_repeated: [false; _],
            len: 0,
        };
        Self {
            sets: vec![empty; PROFILES / WAYS].into(),
            len: 0,
        }
    }
}

impl Profiles {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: ShapeId) -> Option<Profile> {
        let set = &self.sets[Self::index(id)];
        set.find(id).map(|way| set.profiles[way])
    }

    /// A new shape is taken at its first run's word.
    pub fn update(&mut self, id: ShapeId, was_known: bool, edit: impl FnOnce(&mut Profile)) {
        let set = &mut self.sets[Self::index(id)];
        let found = set.find(id);
        let way = found.unwrap_or_else(|| {
            let way = if set.len < WAYS {
                set.len
            } else {
                set.victim()
            };
            self.len += usize::from(way == set.len);
            set.len = set.len.max(way + 1);
            (set.ids[way], set.profiles[way]) = (id, Profile::default());
            set.has_repeated[way] = false;
            way
        });
        set.has_repeated[way] |= was_known;
        let profile = &mut set.profiles[way];
        edit(profile);
        for history in [&mut profile.was_dear, &mut profile.slept] {
            if found.is_none() && *history != 0 {
                *history = BARELY_USUAL;
            }
        }
        set.move_to_front(way);
    }

    fn index(id: ShapeId) -> usize {
        id.0 as usize % (PROFILES / WAYS)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::pool::time::MILLISECOND;

    fn id(user: u64, text: u64) -> ShapeId {
        ShapeId(user << 48 | text)
    }

    fn run(table: &mut Profiles, id: ShapeId, cost: Nanos) -> usize {
        table.update(id, table.get(id).is_some(), |profile| {
            profile.note_run(cost >= QUANTUM);
            profile.note_cost(cost);
        });
        table.get(id).unwrap().level()
    }

    #[test]
    fn a_shape_is_dear_from_its_first_run_or_while_most_runs_are() {
        let (mut table, dear) = (Profiles::default(), 25 * MILLISECOND);
        assert_eq!(
            [dear, 0].map(|cost| run(&mut table, id(0, 1), cost)),
            [2, 0]
        );
        run(&mut table, id(0, 2), 0);
        assert_eq!(
            [dear; 6].map(|cost| run(&mut table, id(0, 2), cost)),
            [0, 0, 0, 0, 0, 2]
        );
        assert_eq!(
            [0; 3].map(|cost| run(&mut table, id(0, 2), cost)),
            [2, 2, 0]
        );
    }

    #[test]
    fn a_shape_on_a_border_keeps_its_level() {
        let mut table = Profiles::default();
        for cost in [20, 12, 20, 12, 12, 20] {
            assert_eq!(run(&mut table, id(0, 1), cost * MILLISECOND), 2);
        }
    }

    /// How many of 500 known shapes of user 1 are left after 100,000 others.
    fn survivors(user: u64, runs_each: usize) -> usize {
        let (mut table, known) = (Profiles::default(), || (0..500).map(|text| id(1, text)));
        known()
            .chain(known())
            .for_each(|id| _ = run(&mut table, id, 0));
        for text in 1000..101_000 {
            (0..runs_each).for_each(|_| _ = run(&mut table, id(user, text), text % 2 * QUANTUM));
        }
        assert_eq!(table.len(), PROFILES);
        known().filter(|&id| table.get(id).is_some()).count()
    }

    #[test]
    fn neither_text_that_never_repeats_nor_another_user_flushes_what_is_known() {
        assert_eq!(
            [survivors(1, 1), survivors(2, 2), survivors(1, 2)],
            [500, 500, 0]
        );
        assert!(size_of::<Set>() * PROFILES / WAYS <= 52 * 1024);
    }
}
