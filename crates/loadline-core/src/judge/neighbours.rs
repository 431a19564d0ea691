//! Whether other programs kept the target from the CPU.

use crate::{record::StageRecord, resources::Role};

/// Less than this share of what the target used, or this many cores, is the ordinary cost of sharing a machine.
const NOTABLE_SHARE: f64 = 0.15;
const NOTABLE_CORES: f64 = 0.1;
/// A target that used less than this share of a core was not held up by the lack of one, however long it waited.
const BUSY_SHARE: f64 = 0.25;

/// What the programs that are not observed used in the lightest and the busiest stable stage, each with its rate.
#[derive(Debug, Clone, Copy, Default)]
pub struct Neighbours {
    span: Option<[(f64, f64); 2]>,
}

impl Neighbours {
    pub fn of<'a>(stages: impl IntoIterator<Item = &'a StageRecord>) -> Self {
        let mut neighbours = Self::default();
        stages.into_iter().for_each(|stage| neighbours.learn(stage));
        neighbours
    }

    pub fn learn(&mut self, stage: &StageRecord) {
        if let Some(cores) = unobserved_cores(stage).filter(|_| stage.stable && stage.tries_its_rate()) {
            let seen = (stage.achieved_rate, cores);
            let [lightest, busiest] = self.span.unwrap_or([seen; 2]);
            self.span =
                Some([if seen < lightest { seen } else { lightest }, if seen > busiest { seen } else { busiest }]);
        }
    }

    /// The cores for which a target waited while other programs ran, if they were enough to matter.
    pub fn cores_lost(self, stage: &StageRecord) -> Option<f64> {
        // What grows with the rate is the work of the target's own dependencies.
        let growth = self.span.filter(|[lightest, busiest]| busiest.0 >= 1.5 * lightest.0);
        let each =
            growth.map_or(0.0, |[lightest, busiest]| (busiest.1 - lightest.1).max(0.0) / (busiest.0 - lightest.0));
        let others = unobserved_cores(stage)? - each * stage.achieved_rate;
        let is_host_full = stage.components.values().any(|it| it.role == Role::Host && it.cpu_utilization > Some(0.9));
        let lost = stage.components.values().filter(|usage| usage.role == Role::Target).filter_map(|target| {
            // Where its waiting cannot be read, a host with no idle time shows it.
            let waited = target.cpu_waiting_cores.unwrap_or(if is_host_full { others } else { 0.0 });
            // Its threads also wait for each other, and for cores that it could not have had anyway.
            let (used, allowed) = (target.cpu_used_cores?, target.cpu_quota_cores.or(target.cpu_available_cores)?);
            Some(waited.min(others).min(allowed - used))
                .filter(|lost| used >= BUSY_SHARE * allowed.min(1.0) && *lost > NOTABLE_CORES.max(NOTABLE_SHARE * used))
        });
        lost.reduce(f64::max)
    }
}

fn unobserved_cores(stage: &StageRecord) -> Option<f64> {
    let (hosts, observed): (Vec<_>, Vec<_>) = stage.components.values().partition(|usage| usage.role == Role::Host);
    Some(hosts.first()?.cpu_used_cores? - observed.iter().map(|usage| usage.cpu_used_cores).sum::<Option<f64>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::StageUsage;

    /// Of a target on one core.
    fn stage(achieved_rate: f64, used: f64, waited: f64, others: f64) -> StageRecord {
        let usage = |role, cores| StageUsage { role, cpu_used_cores: Some(cores), ..StageUsage::default() };
        let target =
            StageUsage { cpu_waiting_cores: Some(waited), cpu_available_cores: Some(1.0), ..usage(Role::Target, used) };
        let components = [("api".to_owned(), target), ("host".to_owned(), usage(Role::Host, used + others))].into();
        StageRecord { components, achieved_rate, stable: true, ..StageRecord::default() }
    }

    #[test]
    fn a_target_has_lost_cpu_only_if_it_waited_while_others_ran() {
        let lost = |used, waited, others| Neighbours::default().cores_lost(&stage(100.0, used, waited, others));
        assert_eq!(lost(0.5, 0.5, 0.5), Some(0.5), "a neighbour on its core");
        assert_eq!(lost(0.9, 0.01, 1.0), None, "a neighbour on another core");
        assert_eq!(lost(0.03, 0.3, 1.5), None, "a target that needs no CPU");
        assert_eq!(lost(0.98, 3.0, 1.0), None, "its own threads");
    }

    #[test]
    fn a_dependency_is_no_neighbour() {
        let lost = |light, busy| {
            Neighbours::of(&[stage(20.0, 0.1, 0.0, light), stage(80.0, 0.4, 0.2, busy)])
                .cores_lost(&stage(100.0, 0.5, 0.5, 0.5))
        };
        assert_eq!((lost(0.1, 0.4), lost(0.5, 0.5).is_some()), (None, true));
    }
}
