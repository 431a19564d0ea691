//! One run of one scenario, from its first stage to its concluded report.

mod prepare;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude, fixed_finding},
    record::{GeneratorRecord, Report, StageRecord},
    search::{Search, SearchResult, SearchStep},
    stage::Stage,
    tally::Tally,
    units::to_millis,
    wire::ConnectionInfo,
};
use loadline_net::{Failure, descriptor_limit};
use loadline_plan::{RunSpec, Stages};
use loadline_report::Event;
use loadline_stack::{Stack, StackError};
use tokio::time::Instant;

use crate::{
    Driver, Listener, SetupError, faults,
    generators::Generators,
    observer_setup::{self, Targets},
};

pub struct Run {
    spec: RunSpec,
    driver: Driver<Generators>,
    stack: Option<Stack>,
    /// Kept so that the observers can be started again with the target.
    targets: Targets,
}

impl Run {
    /// The report so far. Before the run it has the settings, the name and the start time.
    pub fn report(&self) -> &Report {
        &self.driver.report
    }

    /// Gives the report, a recent failure, and whether the stack could be removed.
    pub async fn execute(mut self, listener: Listener<'_>) -> (Report, Option<Failure>, Result<(), StackError>) {
        let finding = match self.spec.stages.stages.clone() {
            Stages::Fixed(stages) => {
                let inconclusive = self.fixed(&stages, listener).await.err().map(|error| error.to_string());
                SearchResult { inconclusive, ..fixed_finding(&self.driver.report.stages) }
            }
            Stages::Search(settings) => self.search(Search::new(settings), listener).await,
        };
        if !self.spec.stages.cooldown.is_zero() && !self.driver.must_stop() && finding.stable.is_some() {
            self.driver.cool_down(self.spec.stages.cooldown, listener).await;
        }
        self.driver.finish(listener).await;
        let interrupted = self.driver.interrupt.is_cancelled();
        self.conclude(&finding, if interrupted { Ending::Interrupted } else { Ending::Finished });
        self.driver.generator.stop().await;
        drop(self.driver.observers);
        (self.driver.report, self.driver.failure, self.stack.map_or(Ok(()), Stack::down))
    }

    /// In a sweep, a measured stage is run once for each variant.
    async fn fixed(&mut self, stages: &[Stage], listener: Listener<'_>) -> Result<(), SetupError> {
        let variants: Vec<_> = self.spec.scenario.variants.iter().map(|variant| variant.name.clone()).collect();
        for stage in stages {
            if variants.is_empty() || !stage.kind.is_measured() {
                self.fixed_stage(stage.kind.name(), stage, listener).await;
                continue;
            }
            for (workload, name) in (1..).zip(&variants) {
                if !self.driver.must_stop() {
                    let switch = self.driver.generator.switch(workload);
                    self.driver.interrupt.run_until_cancelled(switch).await.transpose()?;
                    self.fixed_stage(name, stage, listener).await;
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
            let faults =
                OptionFuture::from(stack.map(|stack| faults::inject(stack, &self.spec.scenario.faults, &over)));
            let ((), faults) = tokio::join!(load, faults);
            self.driver.report.faults.extend(faults.into_iter().flatten());
            self.checkpoint(&fixed_finding(&self.driver.report.stages), listener);
        }
    }

    async fn search(&mut self, mut search: Search, listener: Listener<'_>) -> SearchResult {
        let began = Instant::now();
        while !self.driver.must_stop() {
            match search.next_step() {
                SearchStep::Run(stage) => {
                    self.driver.search_stage(&mut search, &stage, began, listener).await;
                    self.checkpoint(&search.finding_so_far(), listener);
                }
                SearchStep::Restart => {
                    listener(Event::Notice("the target is jammed, so its services are being restarted"));
                    let interrupt = self.driver.interrupt.clone();
                    if let Some(Err(error)) = interrupt.run_until_cancelled(self.restart()).await {
                        let why = format!(
                            "the target jammed, and could not be restarted: {}",
                            error.to_string().lines().next().unwrap_or_default()
                        );
                        return SearchResult { inconclusive: Some(why), ..search.finding_so_far() };
                    }
                    search.restarted(began.elapsed());
                }
                SearchStep::Done(finding) => return finding,
            }
        }
        search.finding_so_far()
    }

    /// Restarts the stack's targets, with their data, and observes the new processes.
    async fn restart(&mut self) -> Result<(), SetupError> {
        let Some(stack) = &self.stack else { return Ok(()) };
        stack.restart_targets().await?;
        self.driver.observers = observer_setup::start(&self.spec, Some(stack), &self.targets).await?.observers;
        Ok(())
    }

    fn checkpoint(&mut self, finding: &SearchResult, listener: Listener<'_>) {
        self.conclude(finding, Ending::Unfinished);
        listener(Event::StageEnded(&self.driver.report));
    }

    fn conclude(&mut self, finding: &SearchResult, ending: Ending) {
        let Driver { report, baseline, cpu, generator, .. } = &mut self.driver;
        report.finished_at = Timestamp::now();
        report.baseline_p95_ms = baseline.as_ref().map(|baseline| to_millis(baseline.p95()));
        let ConnectionInfo { addresses, protocols, servers } = generator.connections();
        report.settings.addresses = addresses.iter().map(ToString::to_string).collect();
        (report.settings.protocols, report.settings.servers) = (protocols, servers);
        conclude(report, finding, ending);
        report.generators = match generator {
            Generators::Fleet(fleet) => fleet.records(),
            Generators::Local(_) => {
                let total: Tally = report.measured_stages().map(StageRecord::total).collect::<Vec<_>>().iter().sum();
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
