//! Runs a matrix: in each cell of the grid a discovery, and then its probes, each on a fresh stack.

use std::time::Duration;

use loadline_core::{
    matrix::{CellStatus, Entry, FixedLimit, Matrix, MatrixTrial},
    record::Profile,
    tracker::Limits,
    units::{Rate, show_bytes},
};
use loadline_plan::{Overrides, Pace, Pacing, Plan, RunSpec, Scenario, SpecError};
use loadline_report::{Event, ReportError};

use crate::{Finished, Measured, Runner, SetupError};

/// The length of a probe after an adaptive discovery.
const PROBE: Duration = Duration::from_secs(15);
const STACK_START: Duration = Duration::from_secs(10);
const GIB: f64 = (1 << 30) as f64;

/// What every cell of a matrix runs.
pub struct Cells<'a> {
    pub plan: &'a Plan,
    /// Those of a discovery.
    pub overrides: Overrides,
}

impl Cells<'_> {
    fn scenario(&self, trial: &MatrixTrial) -> &Scenario {
        self.plan.scenarios.iter().find(|it| it.name == trial.scenario).expect("a matrix has its plan's scenarios")
    }

    /// The discovery of a trial, or its probe at a rate, which has this number.
    pub fn spec(&self, matrix: &Matrix, trial: &MatrixTrial, probe: Option<(u32, Rate)>) -> Result<RunSpec, SpecError> {
        let mut overrides = self.overrides.clone();
        if let Some((_, rate)) = probe {
            let duration = Some(overrides.pacing.fixed_stage().unwrap_or(PROBE));
            overrides.profile = Some(Profile::Soak);
            overrides.pacing = Pacing { rate: Some(Pace::Rate(rate)), duration, ..Pacing::default() };
        }
        let run = probe.map_or("discover".to_owned(), |(number, _)| format!("probe-{number}"));
        let size = format!("{}cpu-{}g-r{}-{run}", trial.cpus, trial.ram_gib, trial.repeat);
        let parts = ["co-located", &matrix.worker_backend, &size].into_iter().filter(|part| !part.is_empty());
        overrides.labels.instance = Some(parts.collect::<Vec<_>>().join("-"));
        let mut spec = RunSpec::resolve(self.plan, self.scenario(trial).clone(), &overrides)?;
        for service in
            spec.stack.iter_mut().flat_map(|stack| &mut stack.services).filter(|it| it.name == matrix.service)
        {
            service.limits =
                Limits { cpu_cores: Some(trial.cpus.get()), memory_bytes: Some((trial.ram_gib.get() * GIB) as u64) };
        }
        Ok(spec)
    }

    /// How long a trial takes if its limit lies two thirds of the way up its doublings.
    pub fn estimate(&self, trial: &MatrixTrial, probes: u32) -> Duration {
        let pacing = self.overrides.pacing.over(*self.scenario(trial).pacing_for(Profile::Discover));
        let Some(stage) = pacing.fixed_stage() else { return STACK_START + 4 * PROBE + probes * (STACK_START + PROBE) };
        let range = pacing.max_rate.zip(pacing.start_rate);
        let doublings = range.map_or(9.0, |(highest, lowest)| (highest.get() / lowest.get()).log2().max(0.0));
        let stages = 1 + (doublings * 2.0 / 3.0).ceil() as u32 + 5;
        STACK_START + pacing.warmup.unwrap_or(stage / 2) + stages * stage + probes * (STACK_START + stage)
    }

    /// Runs the trials that remain, until an interruption. `save` is called after each run.
    pub async fn run(
        &self,
        matrix: &mut Matrix,
        runner: &mut Runner,
        save: impl Fn(&Matrix) -> Result<(), ReportError>,
    ) -> Result<(), SetupError> {
        let trials = matrix.remaining();
        for (number, trial) in (1..).zip(&trials) {
            if !runner.interrupt.is_cancelled() {
                runner.sinks.send(Event::Progress(&format!(
                    "\n[{number}/{}] {}",
                    trials.len(),
                    describe(trial, matrix)
                )));
                self.trial(trial, matrix, runner, &save).await?;
            }
        }
        Ok(())
    }

    async fn trial(
        &self,
        trial: &MatrixTrial,
        matrix: &mut Matrix,
        runner: &mut Runner,
        save: impl Fn(&Matrix) -> Result<(), ReportError>,
    ) -> Result<(), SetupError> {
        let mut entry = Entry::begun(trial.clone());
        let is_fixed = |name: &String| Some(name) == self.plan.matrix.gateway.as_ref() && *name != matrix.service;
        if let Some(gateway) = self.plan.stack.iter().flat_map(|stack| &stack.services).find(|it| is_fixed(&it.name)) {
            entry.gateway_cpus = gateway.limits.cpu_cores.map(FixedLimit::Number);
            entry.gateway_memory = gateway.limits.memory_bytes.map(|bytes| FixedLimit::Text(show_bytes(bytes as f64)));
        }
        let mut rate = None;
        for number in 0.. {
            match runner.measure(self.spec(matrix, trial, rate.map(|rate| (number, rate)))?).await? {
                Measured::Finished(finished) => {
                    let Finished { report, directory, problems, .. } = *finished;
                    problems
                        .iter()
                        .for_each(|problem| runner.sinks.send(Event::Progress(&format!("error: {problem}"))));
                    let path =
                        std::path::absolute(directory).unwrap_or_default().join("report.json").display().to_string();
                    match rate {
                        None => entry.record_discovery(&report, &path, &matrix.service),
                        Some(rate) => entry.record_probe(rate, &report, &path),
                    }
                }
                Measured::Interrupted => entry.status = CellStatus::Incomplete,
                Measured::Skipped(reason) => entry.status = CellStatus::Failed(format!("skipped: {reason}")),
                Measured::NotStarted(error) if rate.is_some() => {
                    runner.sinks.send(Event::Progress(&format!("{error}\nThe cell keeps what it has measured.")));
                    matrix.record(entry);
                    return Ok(save(matrix)?);
                }
                // Too little memory to start in is a result for the cell. The log stays out of the record.
                Measured::NotStarted(error) => {
                    runner.sinks.send(Event::Progress(&error.to_string()));
                    entry.status = CellStatus::Failed("a service did not start".to_owned());
                }
            }
            rate = entry.next_probe(matrix.refine_steps);
            // Until its last probe it is unfinished, so that a killed matrix resumes here.
            matrix.record(Entry {
                status: if rate.is_some() { CellStatus::Incomplete } else { entry.status.clone() },
                ..entry.clone()
            });
            save(matrix)?;
            if rate.is_none() || runner.interrupt.is_cancelled() {
                break;
            }
        }
        Ok(())
    }
}

pub fn describe(trial: &MatrixTrial, matrix: &Matrix) -> String {
    let repeat = if matrix.repeats > 1 { format!(", repeat {}", trial.repeat) } else { String::new() };
    format!("{}: {} with {} CPU and {} GiB{repeat}", trial.scenario, matrix.service, trial.cpus, trial.ram_gib)
}
