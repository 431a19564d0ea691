//! The seeded schedule of faults that `chaos` follows.

use std::time::Duration;

use loadline_core::fault::{Fault, FaultKind, FaultTarget};

/// The traffic that the sender carries in peace before and after each fault.
pub const CALM: Duration = Duration::from_secs(2);
/// About how long it takes to find its target, and for it to come back.
const HANDLING: Duration = Duration::from_secs(1);

/// Faults that fill about `duration`, each lasting from a half to one and a half times `usual`.
///
/// Targets and kinds are drawn from shuffled lists, so that even a short run meets each of them.
pub fn chaos(seed: u64, duration: Duration, usual: Duration, targets: &[FaultTarget]) -> Vec<Fault> {
    fn deal<T: Clone>(deck: &mut Vec<T>, cards: &[T], random: &mut fastrand::Rng) -> Option<T> {
        if deck.is_empty() {
            deck.extend_from_slice(cards);
            random.shuffle(deck);
        }
        deck.pop()
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut targets_left, mut kinds_left) = (Vec::new(), Vec::new());
    let (mut schedule, mut filled) = (Vec::new(), Duration::ZERO);
    while filled < duration
        && let Some(target) = deal(&mut targets_left, targets, &mut random)
        && let Some(kind) = deal(&mut kinds_left, &FaultKind::ALL, &mut random)
    {
        let length = Some(usual * random.u32(5..=15) / 10)
            .filter(|_| kind != FaultKind::Restart || target == FaultTarget::Database);
        filled += length.unwrap_or_default() + CALM + HANDLING;
        schedule.push(Fault { kind, target, length });
    }
    schedule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_repeats_its_schedule_and_a_minute_meets_every_victim_and_harm() {
        let of = |seed| chaos(seed, Duration::from_secs(60), Duration::from_secs(5), &FaultTarget::ROLES);
        for seed in 0..50 {
            let schedule = of(seed);
            assert!(schedule == of(seed) && schedule != of(seed + 1));
            assert!(FaultTarget::ROLES.iter().all(|target| schedule.iter().any(|it| it.target == *target)));
            assert!(FaultKind::ALL.iter().all(|kind| schedule.iter().any(|it| it.kind == *kind)));
            assert!(schedule.iter().all(|it| it.to_string().parse().as_ref() == Ok(it)), "{schedule:?}");
        }
    }

    #[test]
    fn only_a_kind_and_a_target_make_a_fault() {
        let named = Fault { kind: FaultKind::Stop, target: FaultTarget::Service("api".into()), length: None };
        assert_eq!("stop:api".parse(), Ok(named));
        for text in ["", "kill", "kill:", "melt:leader", "kill:leader:soon", "kill:leader:0s", "restart:leader:9s"] {
            assert!(text.parse::<Fault>().is_err(), "{text}");
        }
    }
}
