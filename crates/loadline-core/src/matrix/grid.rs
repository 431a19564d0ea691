//! What a matrix's entries add up to: a figure for each cell, the gains between cells, and the size that a load needs.

use serde::Serialize;
use statrs::statistics::{Data, Median};

use super::{Amount, CellStatus, Entry, Matrix};
use crate::{
    record::Mode,
    units::{Rate, ceil_exact},
};

/// Two half-size replicas are worth testing when they promise this many times one large one's rate.
pub const HORIZONTAL_MARGIN: f64 = 1.15;

/// A safe rate, which is only "at least" when the limit was not reached.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Capacity {
    pub rate: f64,
    pub lower_bound: bool,
    pub mode: Mode,
}

impl Capacity {
    /// `None` for a lower bound, from which no gain can be worked out.
    pub fn exact(self) -> Option<f64> {
        (!self.lower_bound).then_some(self.rate)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct GridCell {
    pub scenario: String,
    pub cpus: Amount,
    pub ram_gib: Amount,
    pub valid_repeats: usize,
    /// Repeats that were begun.
    pub total_repeats: usize,
    /// Repeats that ended with no figure, such as by an OOM kill.
    pub failed_repeats: usize,
    /// The median of the valid repeats; missing when there is none.
    pub safe: Option<Capacity>,
    pub peak_mib: Option<f64>,
    /// Over the next lower tested setting, as a share of it.
    pub cpu_gain: Option<f64>,
    pub ram_gain: Option<f64>,
    /// Twice the cell with half the CPUs and half the RAM. It assumes linear scaling and was not measured.
    pub two_replica_proxy: Option<f64>,
    /// What gave out, or why the cell is missing.
    pub remark: Option<String>,
}

impl GridCell {
    fn of(scenario: &str, cpus: Amount, ram_gib: Amount, entries: &[Entry]) -> Self {
        let here = |entry: &&Entry| {
            (&*entry.trial.scenario, entry.trial.cpus, entry.trial.ram_gib) == (scenario, cpus, ram_gib)
        };
        let repeats: Vec<_> = entries.iter().filter(here).collect();
        let gave_a_figure = |entry: &&Entry| {
            matches!(entry.status, CellStatus::Measured | CellStatus::LowerBound) && entry.safe_ops_s > Some(0.0)
        };
        let valid: Vec<_> = repeats.iter().copied().filter(gave_a_figure).collect();
        let rates: Vec<_> = valid.iter().filter_map(|entry| entry.safe_ops_s).collect();
        let lower_bound = valid.iter().any(|entry| entry.status == CellStatus::LowerBound);
        let failures = repeats
            .iter()
            .filter_map(|entry| if let CellStatus::Failed(reason) = &entry.status { Some(reason) } else { None });
        let failures: Vec<_> = failures.collect();
        let remark = match (valid.is_empty(), repeats.last().map(|entry| &entry.status)) {
            (false, _) if !failures.is_empty() => Some(format!("another repeat failed: {}", failures[0])),
            (false, _) => valid.iter().find_map(|entry| entry.discovery_saturation.clone()),
            (true, Some(CellStatus::Failed(reason))) => Some(reason.clone()),
            (true, Some(_)) => Some("incomplete".to_owned()),
            (true, None) => Some("not run".to_owned()),
        };
        Self {
            scenario: scenario.to_owned(),
            cpus,
            ram_gib,
            valid_repeats: valid.len(),
            total_repeats: repeats.len(),
            failed_repeats: failures.len(),
            safe: valid.first().map(|first| Capacity {
                rate: Data::new(rates).median(),
                lower_bound,
                mode: first.mode,
            }),
            peak_mib: valid.iter().filter_map(|entry| entry.peak_worker_mib).reduce(f64::max),
            cpu_gain: None,
            ram_gain: None,
            two_replica_proxy: None,
            remark: remark.filter(|remark| !remark.is_empty()),
        }
    }

    pub fn is_at(&self, scenario: &str, cpus: Amount, ram_gib: Amount) -> bool {
        (&*self.scenario, self.cpus, self.ram_gib) == (scenario, cpus, ram_gib)
    }

    /// The H mark. `None` where there is no proxy.
    pub fn horizontal_wins(&self) -> Option<bool> {
        Some(self.two_replica_proxy? >= HORIZONTAL_MARGIN * self.safe?.rate)
    }
}

/// The sizes that carry a given rate in one scenario.
#[derive(Debug, Clone, PartialEq)]
pub struct Need {
    pub scenario: String,
    /// The cell with the fewest CPUs, then the least RAM, that safely carried it alone and failed in no repeat.
    pub smallest: Option<GridCell>,
    /// Every cell that has a figure.
    pub projections: Vec<Projection>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Projection {
    pub cell: GridCell,
    /// Assuming linear scaling. For a cell that is a lower bound, this is the most that it would take.
    pub replicas: u64,
}

impl Matrix {
    /// Every cell, run or not: by scenario, then CPUs, then RAM.
    pub fn cells(&self) -> Vec<GridCell> {
        let positions = self.positions().into_iter();
        let plain: Vec<_> =
            positions.map(|(name, cpus, ram_gib)| GridCell::of(name, cpus, ram_gib, &self.entries)).collect();
        let (cpu_steps, ram_steps) = (self.cpu_steps(), self.ram_steps());
        let below = |steps: &[Amount], amount| steps.iter().copied().rfind(|step| *step < amount);
        let with_gains = |cell: &GridCell| {
            let Some(rate) = cell.safe.and_then(Capacity::exact) else { return cell.clone() };
            let exact = |cpus: Option<Amount>, ram_gib: Option<Amount>| {
                let (cpus, ram_gib) = (cpus?, ram_gib?);
                plain.iter().find(|other| other.is_at(&cell.scenario, cpus, ram_gib))?.safe?.exact()
            };
            let half = |amount: Amount| Amount::try_from(amount.get() / 2.0).ok();
            GridCell {
                cpu_gain: exact(below(&cpu_steps, cell.cpus), Some(cell.ram_gib)).map(|lower| rate / lower - 1.0),
                ram_gain: exact(Some(cell.cpus), below(&ram_steps, cell.ram_gib)).map(|lower| rate / lower - 1.0),
                two_replica_proxy: exact(half(cell.cpus), half(cell.ram_gib)).map(|half| 2.0 * half),
                ..cell.clone()
            }
        };
        plain.iter().map(with_gains).collect()
    }

    /// For each scenario, what it takes to carry `rate` safely.
    pub fn need(&self, rate: Rate) -> Vec<Need> {
        let project = |cell: &GridCell| {
            Some(Projection { replicas: ceil_exact(rate.get() / cell.safe?.rate).max(1), cell: cell.clone() })
        };
        let of_scenario = |cells: &[GridCell]| {
            let projections: Vec<_> = cells.iter().filter_map(project).collect();
            let smallest =
                projections.iter().find(|projection| projection.replicas == 1 && projection.cell.failed_repeats == 0);
            Need {
                scenario: cells[0].scenario.clone(),
                smallest: smallest.map(|found| found.cell.clone()),
                projections,
            }
        };
        self.cells().chunk_by(|a, b| a.scenario == b.scenario).map(of_scenario).collect()
    }
}
