//! A component as the sum of its replicas, and the incidents that befall them.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    iter::Sum,
};

use super::{
    ComponentReading, Limits,
    instance::{Break, Instance},
};
use crate::resources::{Incident, IncidentKind, Role, Usage};

#[derive(Debug, Default)]
pub(super) struct TrackedComponent {
    pub limits: Limits,
    role: Role,
    instances: BTreeMap<String, Instance>,
}

impl TrackedComponent {
    /// Whether the reading held anything but cached values.
    pub fn record(&mut self, reading: ComponentReading, incidents: &mut Vec<Incident>) -> bool {
        let ComponentReading { component, role, instances } = reading;
        self.role = role;
        let mut report = |kind, detail: &str| {
            // A fixture that dies spoils the measurement too, but must not be named as the target's limit.
            let kind = if role == Role::Target { kind } else { IncidentKind::CounterReset };
            incidents.push(Incident { kind, subject: component.clone(), detail: detail.to_owned() });
        };
        let mut fresh = instances.is_empty();
        self.instances.retain(|id, instance| {
            let present = instances.iter().any(|reading| reading.instance == *id);
            if !present && instance.is_running() {
                report(IncidentKind::Restart, "it exited or was replaced");
            }
            present
        });
        for reading in instances {
            let change = match self.instances.entry(reading.instance.clone()) {
                Entry::Occupied(mut known) => known.get_mut().record(reading),
                Entry::Vacant(new) => {
                    new.insert(Instance::new(reading));
                    Some(Default::default())
                }
            };
            let Some(change) = change else { continue };
            fresh = true;
            if change.oom_kills > 0 {
                report(IncidentKind::OomKill, "it ran out of memory, and the kernel killed a process");
            }
            match change.broke {
                Some(Break::Exited) => report(IncidentKind::Restart, "it exited"),
                Some(Break::Restarted) => report(IncidentKind::Restart, "it restarted"),
                Some(Break::CounterReset) => report(IncidentKind::CounterReset, "its CPU counter went down"),
                None => {}
            }
        }
        fresh
    }

    pub fn restart_spans(&mut self) {
        self.instances.values_mut().for_each(Instance::restart_span);
    }

    pub fn period_seconds(&self) -> Option<f64> {
        let longest = self.instances.values().filter_map(Instance::period_seconds).reduce(f64::max);
        longest.filter(|_| self.role != Role::Support)
    }

    /// The usage since the previous one, once every replica has a fresh reading.
    pub fn take(&mut self) -> Option<Usage> {
        let running: Vec<_> = self.instances.values_mut().filter(|instance| instance.is_running()).collect();
        if running.is_empty() || !running.iter().all(|instance| instance.has_news()) {
            return None;
        }
        let parts: Vec<_> = running.into_iter().map(Instance::take).collect();
        let cpu_used_cores = sum(&parts, |part| part.cpu_used_cores);
        let quotas = [sum(&parts, |part| part.cpu_quota_cores), self.limits.cpu_cores];
        let cpu_quota_cores = quotas.into_iter().flatten().reduce(f64::min);
        let cpu_available_cores = max(&parts, |part| part.cpu_available_cores).filter(|_| cpu_quota_cores.is_none());
        let cores = cpu_quota_cores.or(cpu_available_cores).filter(|cores| *cores > 0.0);
        let memory_limits = [sum(&parts, |part| part.memory_limit_bytes), self.limits.memory_bytes];
        Some(Usage {
            role: self.role,
            span_seconds: mean(&parts, |part| part.span_seconds),
            cpu_seconds: sum(&parts, |part| part.cpu_seconds),
            cpu_quota_cores,
            cpu_available_cores,
            cpu_used_cores,
            cpu_utilization: cpu_used_cores.zip(cores).map(|(used, cores)| used / cores),
            busiest_thread: max(&parts, |part| part.busiest_thread).map(|share| share.min(1.0)),
            cpu_waiting_cores: sum(&parts, |part| part.cpu_waiting_cores),
            cpu_periods: sum(&parts, |part| part.cpu_periods),
            throttled_periods: sum(&parts, |part| part.throttled_periods),
            throttled_fraction: mean(&parts, |part| part.throttled_fraction),
            working_set_bytes: sum(&parts, |part| part.working_set_bytes),
            memory_limit_bytes: memory_limits.into_iter().flatten().min(),
            network_rx_bytes: sum(&parts, |part| part.network_rx_bytes),
            network_tx_bytes: sum(&parts, |part| part.network_tx_bytes),
            block_read_bytes: sum(&parts, |part| part.block_read_bytes),
            block_write_bytes: sum(&parts, |part| part.block_write_bytes),
            started_at_seconds: max(&parts, |part| part.started_at_seconds),
            restarts: sum(&parts, |part| part.restarts),
            oom_events: sum(&parts, |part| part.oom_events),
        })
    }
}

/// Unknown if any replica's part is.
fn sum<T: Sum>(parts: &[Usage], field: fn(&Usage) -> Option<T>) -> Option<T> {
    parts.iter().map(field).sum()
}

fn max(parts: &[Usage], field: fn(&Usage) -> Option<f64>) -> Option<f64> {
    parts.iter().filter_map(field).reduce(f64::max)
}

/// Over the replicas for which it is known.
fn mean(parts: &[Usage], field: fn(&Usage) -> Option<f64>) -> Option<f64> {
    let known: Vec<_> = parts.iter().filter_map(field).collect();
    (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64)
}
