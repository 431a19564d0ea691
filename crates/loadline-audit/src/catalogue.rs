//! The scenarios: their names, what passing means, and what each needs.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuditScenario {
    Baseline,
    Smoke,
    ColdWarm,
    WarmSequential,
    Concurrent,
    ControlPlane,
    SlowReceiver,
    Recurring,
    Retry,
    Load,
    DuplicateRace,
    CrashRecovery,
    LeaderFailover,
    DatabaseOutage,
    Chaos,
    NoisyNeighbour,
    Capacity,
}

impl AuditScenario {
    /// What `--scenario all` runs, in order.
    pub const ALL: [Self; 14] = [
        Self::Baseline,
        Self::Smoke,
        Self::ColdWarm,
        Self::WarmSequential,
        Self::Concurrent,
        Self::ControlPlane,
        Self::SlowReceiver,
        Self::Recurring,
        Self::Retry,
        Self::Load,
        Self::DuplicateRace,
        Self::CrashRecovery,
        Self::LeaderFailover,
        Self::DatabaseOutage,
    ];
    /// Those that are run only when they are named.
    pub const EXTRA: [Self; 3] = [Self::Chaos, Self::NoisyNeighbour, Self::Capacity];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What passing means.
    pub fn expected(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Baseline => ("baseline", "every health check, receiver ping and database ping succeeds"),
            Self::Smoke => ("smoke", "each execution, one at a time, is delivered once"),
            Self::ColdWarm => ("cold-warm", "a new job's first and second executions are each delivered once"),
            Self::WarmSequential => ("warm-sequential", "after a warm-up, each execution is delivered once"),
            Self::Concurrent => ("concurrent", "at each concurrency, each execution is delivered once"),
            Self::ControlPlane => ("control-plane", "every operation on a job passes its checks"),
            Self::SlowReceiver => ("slow-receiver", "a reply that is slow but in time ends the delivery"),
            Self::Recurring => ("recurring", "the job fires once at each due time, and each fire is delivered once"),
            Self::Retry => ("retry", "failed deliveries are retried as often and as late as promised, and no more"),
            Self::Load => ("load", "at each concurrency, every trigger is accepted and delivered once"),
            Self::DuplicateRace => ("duplicate-race", "a delivery that outlasts its lease is not sent a second time"),
            Self::CrashRecovery => ("crash-recovery", "nothing is lost when an instance is killed in mid-delivery"),
            Self::LeaderFailover => ("leader-failover", "one other instance takes the lead, and no fire is missed"),
            Self::DatabaseOutage => ("database-outage", "all that was accepted is delivered, and recorded as such"),
            Self::Chaos => ("chaos", "through every fault, nothing is lost, and only a fault causes a repeat"),
            Self::NoisyNeighbour => ("noisy-neighbour", "failing receivers do not hold up a healthy one"),
            Self::Capacity => ("capacity", "some rate is sustained, and nothing is lost in the search for it"),
        }
    }

    pub(super) fn is_disruptive(self) -> bool {
        matches!(self, Self::Load | Self::DuplicateRace) || self.injects_faults() || Self::EXTRA.contains(&self)
    }

    pub(super) fn injects_faults(self) -> bool {
        matches!(self, Self::CrashRecovery | Self::LeaderFailover | Self::DatabaseOutage | Self::Chaos)
    }

    pub(super) fn needs_callbacks(self) -> bool {
        !matches!(self, Self::Baseline | Self::ControlPlane)
    }
}
