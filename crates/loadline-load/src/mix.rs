//! Which operation each slot runs: exact over every cycle, evenly spread, and the same on every run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mix {
    weights: Vec<u32>,
    /// For each place, its operation and how often that has come before it.
    cycle: Arc<[(u32, u32)]>,
}

impl Mix {
    /// The most that the weights of one mix may add up to.
    pub const MAX_TOTAL: u64 = 1_000_000;

    pub fn single() -> Self {
        Self { weights: vec![1], cycle: Arc::new([(0, 0)]) }
    }

    /// `None` unless the weights add up to between 1 and [`Self::MAX_TOTAL`].
    pub fn new(weights: Vec<u32>) -> Option<Self> {
        let total: u64 = weights.iter().copied().map(u64::from).sum();
        if !(1..=Self::MAX_TOTAL).contains(&total) {
            return None;
        }
        // An operation of weight w takes its turns at the midpoints of w equal parts of the cycle.
        let mut turns: Vec<(f64, (u32, u32))> = (0..)
            .zip(&weights)
            .flat_map(|(index, &weight)| {
                (0..weight).map(move |turn| ((f64::from(turn) + 0.5) / f64::from(weight), (index, turn)))
            })
            .collect();
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(Self { weights, cycle: turns.into_iter().map(|(_, place)| place).collect() })
    }

    /// The index of the operation that runs at `place`.
    pub fn pick(&self, place: u64) -> usize {
        self.cycle[(place % self.cycle_length()) as usize].0 as usize
    }

    /// How often the operation at `place` has come before it.
    pub fn turn(&self, place: u64) -> u64 {
        let (operation, turn) = self.cycle[(place % self.cycle_length()) as usize];
        place / self.cycle_length() * u64::from(self.weights[operation as usize]) + u64::from(turn)
    }

    pub fn cycle_length(&self) -> u64 {
        self.cycle.len() as u64
    }

    pub fn weights(&self) -> &[u32] {
        &self.weights
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operations_turns_count_up_without_a_gap() {
        let (mix, mut counts) = (Mix::new(vec![5, 0, 2, 1]).unwrap(), [0; 4]);
        for place in 0..30 {
            assert_eq!(mix.turn(place), counts[mix.pick(place)]);
            counts[mix.pick(place)] += 1;
        }
    }

    #[test]
    fn every_window_of_one_cycle_holds_the_exact_weights() {
        let mix = Mix::new(vec![70, 25, 0, 5]).unwrap();
        for start in [0, 37, 1_000_003] {
            let mut counts = [0; 4];
            (start..start + 20).for_each(|slot| counts[mix.pick(slot)] += 1);
            assert_eq!(counts, [14, 5, 0, 1]);
        }
    }

    #[test]
    fn operations_interleave_rather_than_run_in_blocks() {
        let mix = Mix::new(vec![50, 50]).unwrap();
        assert_eq!([0, 1, 2, 3].map(|slot| mix.pick(slot)), [0, 1, 0, 1]);
    }

    #[test]
    fn an_empty_or_huge_mix_is_refused() {
        assert_eq!((Mix::new(vec![0]), Mix::new(vec![u32::MAX, 1])), (None, None));
    }
}
