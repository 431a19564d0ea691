//! Whether a count could be chance. A sample is a pair: how many had some property, and how many there were.

use statrs::distribution::{Binomial, DiscreteCDF, Hypergeometric};

/// How likely a sample is to have this many or more, if the true share is `share`.
pub fn of_at_least((some, all): (u64, u64), share: f64) -> f64 {
    let by_chance = Binomial::new(share, all).ok().filter(|_| some > 0);
    by_chance.map_or(1.0, |by_chance| by_chance.sf(some - 1))
}

/// Whether the share in `sample` is clearly over `factor` times that in `reference` (Fisher's exact test). The factor
/// is needed because with enough samples any difference is significant.
pub fn is_clearly_commoner(sample: (u64, u64), reference: (u64, u64), factor: f64, significance: f64) -> bool {
    let allowed = ((reference.0 as f64 * factor).ceil() as u64).min(reference.1);
    let is_commoner = u128::from(sample.0) * u128::from(reference.1) > u128::from(allowed) * u128::from(sample.1);
    is_commoner
        && Hypergeometric::new(sample.1 + reference.1, sample.0 + allowed, reference.1)
            .is_ok_and(|by_chance| by_chance.cdf(allowed) < significance)
}

/// How consistently a series lies above or below zero: its sum over the root of its sum of squares.
///
/// For values that are as likely to be positive as negative, this is at most about as wide as a standard normal
/// variable, whatever their distribution. One outlier cannot take it past 1, and `n` equal values make it √n.
#[derive(Debug, Clone, Copy, Default)]
pub struct Consistency {
    sum: f64,
    squares: f64,
}

impl Consistency {
    /// Takes the series as its running total.
    pub fn advance_to(&mut self, total: f64) {
        self.squares += (total - self.sum).powi(2);
        self.sum = total;
    }

    pub fn score(self) -> f64 {
        if self.squares > 0.0 { self.sum / self.squares.sqrt() } else { 0.0 }
    }
}
