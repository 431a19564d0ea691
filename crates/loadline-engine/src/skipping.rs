//! Leaves out the operations that a stack cannot serve, such as those that need a browser it lacks.

use std::sync::Arc;

use loadline_load::{Network, probe};
use loadline_plan::{Plan, Scenario};

pub struct Runnable {
    pub scenario: Scenario,
    /// For which operations were left out, and a note on each.
    pub reasons: Vec<String>,
    pub notes: Vec<String>,
}

/// What is left of the scenario, or the reason if nothing is.
pub async fn runnable(plan: &Plan, scenario: &Scenario, network: &Arc<Network>) -> Result<Runnable, String> {
    let (mut scenario, mut reasons, mut notes) = (scenario.clone(), Vec::new(), Vec::new());
    let mut skips: Vec<_> = scenario.all_operations().filter_map(|operation| operation.skip.clone()).collect();
    // Only what was started here, or is known to be a stand-in, is expected to answer a condition.
    if !plan.stack.as_ref().is_some_and(|stack| stack.is_managed()) && plan.reporting.stand_ins.is_empty() {
        skips.clear();
    }
    skips.sort_by(|a, b| a.reason.cmp(&b.reason));
    skips.dedup_by(|a, b| a.reason == b.reason);
    for skip in skips {
        let condition = Arc::new(Scenario::single("skip", skip.condition.clone()));
        if probe(condition, network.clone(), plan.timeout).await.iter().all(|probed| probed.result.is_ok()) {
            let (rest, names) = scenario.without(&skip.reason).ok_or(skip.reason.clone())?;
            notes.push(format!("Skipped {}, so this run sizes nothing: {}.", names.join(", "), skip.reason));
            scenario = rest;
            reasons.push(skip.reason.clone());
        }
    }
    Ok(Runnable { scenario, reasons, notes })
}
