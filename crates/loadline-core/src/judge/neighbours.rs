//! Whether other programs kept the target from the CPU.

use crate::{record::Phase, resources::Role};

/// Less than this share of what the target used is the ordinary cost of sharing a machine.
const NOTABLE_SHARE: f64 = 0.15;
const NOTABLE_CORES: f64 = 0.1;

/// The cores for which a target waited while programs that are not observed ran, if they were enough to matter.
pub fn cores_lost(phase: &Phase) -> Option<f64> {
    let with_role = |role| phase.components.values().filter(move |usage| usage.role == role);
    let host = with_role(Role::Host).next()?;
    let observed = phase.components.values().filter(|usage| usage.role != Role::Host);
    let others = host.cpu_used_cores? - observed.map(|usage| usage.cpu_used_cores).sum::<Option<f64>>()?;
    let lost = with_role(Role::Target).filter_map(|target| {
        // Where its waiting cannot be read, a host with no idle time shows it.
        let unread = if host.cpu_utilization > Some(0.9) { others } else { 0.0 };
        let (used, waited) = (target.cpu_used_cores?, target.cpu_waiting_cores.unwrap_or(unread));
        // Its threads also wait for each other, and for cores that it could not have had anyway.
        let lost = waited.min(others).min(target.cpu_quota_cores.or(target.cpu_available_cores)? - used);
        (lost > NOTABLE_CORES.max(NOTABLE_SHARE * used)).then_some(lost)
    });
    lost.reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::StageUsage;

    #[test]
    fn a_target_has_lost_cpu_only_if_it_waited_while_others_ran() {
        let lost = |used, waited, others: f64| {
            let usage = |role, cores| StageUsage { role, cpu_used_cores: Some(cores), ..StageUsage::default() };
            let target = StageUsage {
                cpu_waiting_cores: Some(waited),
                cpu_available_cores: Some(1.0),
                ..usage(Role::Target, used)
            };
            let components = [("api".to_owned(), target), ("host".to_owned(), usage(Role::Host, used + others))].into();
            cores_lost(&Phase { components, ..Phase::default() })
        };
        assert_eq!(lost(0.5, 0.5, 0.5), Some(0.5), "a neighbour on its core");
        assert_eq!(lost(0.9, 0.01, 1.0), None, "a neighbour on another core");
        assert_eq!(lost(0.98, 3.0, 1.0), None, "its own threads");
    }
}
