//! A fault to inject, and the seeded schedule of them that `chaos` follows.

use std::{fmt, str::FromStr, time::Duration};

use crate::{
    record::FaultKind,
    units::{parse_positive_duration, show_duration},
};

/// All but a named service are found at the moment of the fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Victim {
    Leader,
    Follower,
    /// The instance whose callback the receiver is holding.
    Holder,
    Database,
    Service(String),
}

impl Victim {
    pub const ROLES: [Self; 4] = [Self::Leader, Self::Follower, Self::Holder, Self::Database];

    pub fn name(&self) -> &str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Holder => "holder",
            Self::Database => "database",
            Self::Service(name) => name,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Injection {
    pub harm: FaultKind,
    pub victim: Victim,
    /// How long it lasts, if not the usual time.
    pub length: Option<Duration>,
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':').map(str::trim);
        let harm = parts.next().and_then(|name| FaultKind::ALL.into_iter().find(|harm| harm.name() == name));
        let (Some(harm), Some(name)) = (harm, parts.next().filter(|name| !name.is_empty())) else {
            return Err("write KIND:TARGET[:DURATION], such as pause:leader:5s; KIND is kill, stop, pause or \
                        restart, and TARGET is leader, follower, holder, database or a service"
                .to_owned());
        };
        let victim = Victim::ROLES.into_iter().find(|role| role.name() == name);
        let length = parts.next().map(parse_positive_duration).transpose().map_err(|error| error.to_string())?;
        if harm == FaultKind::Restart && length.is_some() && victim != Some(Victim::Database) {
            return Err(format!("a restart has no duration; write stop:{name}:DURATION to keep it down"));
        }
        Ok(Self { harm, victim: victim.unwrap_or_else(|| Victim::Service(name.to_owned())), length })
    }
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.harm.name(), self.victim.name())?;
        self.length.map_or(Ok(()), |length| write!(f, ":{}", show_duration(length).replace(' ', "")))
    }
}

/// The traffic that the sender carries in peace before and after each fault.
pub const CALM: Duration = Duration::from_secs(2);
/// About how long it takes to find a victim, and for it to come back.
const HANDLING: Duration = Duration::from_secs(1);

/// Faults that fill about `duration`, each lasting from a half to one and a half times `usual`.
///
/// Victims and harms are dealt from shuffled decks, so that even a short run meets each of them.
pub fn chaos(seed: u64, duration: Duration, usual: Duration, victims: &[Victim]) -> Vec<Injection> {
    fn deal<T: Clone>(deck: &mut Vec<T>, cards: &[T], random: &mut fastrand::Rng) -> Option<T> {
        if deck.is_empty() {
            deck.extend_from_slice(cards);
            random.shuffle(deck);
        }
        deck.pop()
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut victims_left, mut harms_left) = (Vec::new(), Vec::new());
    let (mut schedule, mut filled) = (Vec::new(), Duration::ZERO);
    while filled < duration
        && let Some(victim) = deal(&mut victims_left, victims, &mut random)
        && let Some(harm) = deal(&mut harms_left, &FaultKind::ALL, &mut random)
    {
        let length =
            Some(usual * random.u32(5..=15) / 10).filter(|_| harm != FaultKind::Restart || victim == Victim::Database);
        filled += length.unwrap_or_default() + CALM + HANDLING;
        schedule.push(Injection { harm, victim, length });
    }
    schedule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_repeats_its_schedule_and_a_minute_meets_every_victim_and_harm() {
        let of = |seed| chaos(seed, Duration::from_secs(60), Duration::from_secs(5), &Victim::ROLES);
        for seed in 0..50 {
            let schedule = of(seed);
            assert!(schedule == of(seed) && schedule != of(seed + 1));
            assert!(Victim::ROLES.iter().all(|victim| schedule.iter().any(|it| it.victim == *victim)));
            assert!(FaultKind::ALL.iter().all(|harm| schedule.iter().any(|it| it.harm == *harm)));
            assert!(schedule.iter().all(|it| it.to_string().parse().as_ref() == Ok(it)), "{schedule:?}");
        }
    }

    #[test]
    fn only_a_kind_and_a_target_make_a_fault() {
        let named = Injection { harm: FaultKind::Stop, victim: Victim::Service("api".into()), length: None };
        assert_eq!("stop:api".parse(), Ok(named));
        for text in ["", "kill", "kill:", "melt:leader", "kill:leader:soon", "kill:leader:0s", "restart:leader:9s"] {
            assert!(text.parse::<Injection>().is_err(), "{text}");
        }
    }
}
