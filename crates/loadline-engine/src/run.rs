//! One run of one scenario, from its first stage to its concluded report.

mod blank;
mod prepare;

use std::{net::SocketAddr, time::Instant};

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude, fixed_finding},
    record::{GeneratorRecord, Phase, Report},
    search::{Finding, Search, Step},
    stage::Stage,
    tally::Tally,
    units::to_millis,
    wire::Met,
};
use loadline_load::{Failure, descriptor_limit};
use loadline_plan::{Plan, Scenario};
use loadline_stack::{Stack, StackError};
pub use prepare::{SetupError, detect};

use crate::{
    Event, Listener, Options,
    course::{Course, Route},
    driver::Driver,
    faults,
    generators::Generators,
    watching,
};

pub struct Run {
    course: Course,
    driver: Driver<Generators>,
    scenario: Scenario,
    stack: Option<Stack>,
    observed: Observed,
}

/// What the observers were chosen from, so that they can be started again with the target.
struct Observed {
    plan: Plan,
    origins: Vec<Vec<SocketAddr>>,
    /// Stdio servers.
    started: Vec<u32>,
    options: Options,
}

pub struct Finished {
    pub report: Report,
    /// A recent failure with its cause in full, which may quote the target and so is not in the report.
    pub failure: Option<Failure>,
    /// Why the stack could not be removed in full.
    pub left_behind: Option<StackError>,
}

impl Run {
    /// The report so far. Before the run it has the settings, the name and the start time.
    pub fn report(&self) -> &Report {
        &self.driver.report
    }

    pub async fn execute(mut self, listener: Listener<'_>) -> Finished {
        listener(Event::Started(&self.driver.report));
        let finding = match self.course.route.clone() {
            Route::Fixed(stages) => {
                let inconclusive = self.fixed(&stages, listener).await.err().map(|error| error.to_string());
                Finding { inconclusive, ..fixed_finding(&self.driver.report.phases) }
            }
            Route::Search(settings) => self.search(Search::new(settings), listener).await,
        };
        if !self.course.cooldown.is_zero() && !self.driver.must_stop() && finding.stable.is_some() {
            self.driver.cool_down(self.course.cooldown, listener).await;
        }
        self.driver.finish(listener).await;
        let interrupted = self.driver.interrupt.is_cancelled();
        self.conclude(&finding, if interrupted { Ending::Interrupted } else { Ending::Finished });
        self.driver.generator.stop().await;
        drop(self.driver.observers);
        let left_behind = self.stack.and_then(|stack| stack.down().err());
        Finished { report: self.driver.report, failure: self.driver.failure, left_behind }
    }

    /// In a sweep, a measured stage is run once for each variant.
    async fn fixed(&mut self, stages: &[(String, Stage)], listener: Listener<'_>) -> Result<(), SetupError> {
        for (name, stage) in stages {
            if self.scenario.variants.is_empty() || !stage.kind.is_measured() {
                self.fixed_stage(name, stage, listener).await;
                continue;
            }
            for variant in self.scenario.variants.clone() {
                if !self.driver.must_stop() {
                    let switch = self.driver.generator.switch(&self.scenario, &variant);
                    self.driver.interrupt.run_until_cancelled(switch).await.transpose()?;
                    self.fixed_stage(&variant.name, stage, listener).await;
                }
            }
        }
        Ok(())
    }

    async fn fixed_stage(&mut self, name: &str, stage: &Stage, listener: Listener<'_>) {
        if !self.driver.must_stop() {
            let over = self.driver.interrupt.child_token();
            let load = async {
                self.driver.stage(name, stage, listener).await;
                over.cancel();
            };
            let stack = self.stack.as_ref().filter(|_| stage.kind.is_measured());
            let faults = OptionFuture::from(stack.map(|stack| faults::inflict(stack, &self.scenario.faults, &over)));
            let ((), faults) = tokio::join!(load, faults);
            self.driver.report.faults.extend(faults.into_iter().flatten());
            self.checkpoint(&fixed_finding(&self.driver.report.phases), listener);
        }
    }

    async fn search(&mut self, mut search: Search, listener: Listener<'_>) -> Finding {
        let began = Instant::now();
        while !self.driver.must_stop() {
            match search.next_step() {
                Step::Run(stage) => {
                    self.driver.search_stage(&mut search, &stage, began, listener).await;
                    self.checkpoint(&search.finding_so_far(), listener);
                }
                Step::Restart => {
                    listener(Event::Notice("the target is jammed, so its services are being restarted"));
                    let interrupt = self.driver.interrupt.clone();
                    if let Some(Err(error)) = interrupt.run_until_cancelled(self.restart()).await {
                        let why = format!(
                            "the target jammed, and could not be restarted: {}",
                            error.to_string().lines().next().unwrap_or_default()
                        );
                        return Finding { inconclusive: Some(why), ..search.finding_so_far() };
                    }
                    search.restarted(began.elapsed());
                }
                Step::Done(finding) => return finding,
            }
        }
        search.finding_so_far()
    }

    /// Restarts the stack's targets, with their data, and observes the new processes.
    async fn restart(&mut self) -> Result<(), SetupError> {
        let Some(stack) = &self.stack else { return Ok(()) };
        stack.restart_targets().await?;
        let Observed { plan, origins, started, options } = &self.observed;
        self.driver.observers = watching::start(plan, Some(stack), origins, started, options).await?.observers;
        Ok(())
    }

    fn checkpoint(&mut self, finding: &Finding, listener: Listener<'_>) {
        self.conclude(finding, Ending::Unfinished);
        listener(Event::StageEnded(&self.driver.report));
    }

    fn conclude(&mut self, finding: &Finding, ending: Ending) {
        let Driver { report, baseline, cpu, generator, .. } = &mut self.driver;
        report.finished_at = Timestamp::now();
        report.baseline_p95_ms = baseline.as_ref().map(|baseline| to_millis(baseline.p95()));
        let Met { addresses, protocols, mcp } = generator.met();
        report.settings.addresses = addresses.iter().map(ToString::to_string).collect();
        (report.settings.protocols, report.settings.mcp) = (protocols, mcp);
        conclude(report, finding, ending);
        report.generators = match generator {
            Generators::Fleet(fleet) => fleet.records(),
            Generators::Own(_) => {
                let total: Tally = report.measured_phases().map(Phase::total).collect::<Vec<_>>().iter().sum();
                let record = GeneratorRecord {
                    name: "local".to_owned(),
                    threads: report.settings.threads,
                    descriptor_limit: Some(descriptor_limit()),
                    cpu_seconds: Some(cpu.as_secs_f64()),
                    co_located: Some(report.settings.co_located),
                    ..GeneratorRecord::default()
                };
                vec![GeneratorRecord { requests: report.requests, ..record.counting(&total) }]
            }
        };
    }
}
