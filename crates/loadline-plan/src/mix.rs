//! Which operation each slot runs: exact over every cycle, evenly spread, and the same on every run.

use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mix {
    weights: Vec<u32>,
    cycle: Arc<[u32]>,
}

impl Mix {
    /// The most that the weights of one mix may add up to.
    pub const MAX_TOTAL: u64 = 1_000_000;

    pub fn single() -> Self {
        Self { weights: vec![1], cycle: Arc::new([0]) }
    }

    /// `None` unless the weights add up to between 1 and [`Self::MAX_TOTAL`].
    pub fn new(weights: Vec<u32>) -> Option<Self> {
        let total: u64 = weights.iter().copied().map(u64::from).sum();
        if !(1..=Self::MAX_TOTAL).contains(&total) {
            return None;
        }
        // An operation of weight w takes its turns at the midpoints of w equal parts of the cycle.
        let mut turns: Vec<(f64, u32)> = (0..)
            .zip(&weights)
            .flat_map(|(index, &weight)| {
                (0..weight).map(move |turn| ((f64::from(turn) + 0.5) / f64::from(weight), index))
            })
            .collect();
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(Self { weights, cycle: turns.into_iter().map(|(_, index)| index).collect() })
    }

    /// The index of the operation that runs in `slot`.
    pub fn pick(&self, slot: u64) -> usize {
        self.cycle[(slot % self.cycle.len() as u64) as usize] as usize
    }

    pub fn weights(&self) -> &[u32] {
        &self.weights
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
