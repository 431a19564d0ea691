//! Leaves out the operations that a stack cannot serve, such as those that need a browser it lacks.

use std::{sync::Arc, time::Duration};

use loadline_load::{Context, Workload, probe};
use loadline_plan::{Reporting, Scenario};

pub struct Runnable {
    pub scenario: Scenario,
    /// On the operations that were left out.
    pub notes: Vec<String>,
}

/// What is left of the scenario, or the reason if nothing is.
pub async fn runnable(
    scenario: &Scenario,
    is_managed: bool,
    reporting: &Reporting,
    context: &Arc<Context>,
    timeout: Duration,
) -> Result<Runnable, String> {
    let (mut scenario, mut notes) = (scenario.clone(), Vec::new());
    let mut skips: Vec<_> = scenario.all_operations().filter_map(|operation| operation.skip.clone()).collect();
    // Only what was started here, or is known to be a stand-in, is expected to answer a condition.
    if !is_managed && reporting.stand_ins.is_empty() {
        skips.clear();
    }
    skips.sort_by(|a, b| a.reason.cmp(&b.reason));
    skips.dedup_by(|a, b| a.reason == b.reason);
    for skip in skips {
        let condition = Workload::single(skip.condition.clone());
        if probe(&condition, context, timeout).await.iter().all(|probed| probed.result.is_ok()) {
            let (rest, names) = scenario.without(&skip.reason).ok_or(skip.reason.clone())?;
            notes.push(format!("Skipped {}, so this run sizes nothing: {}.", names.join(", "), skip.reason));
            scenario = rest;
        }
    }
    Ok(Runnable { scenario, notes })
}
