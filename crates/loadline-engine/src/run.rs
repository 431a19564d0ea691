//! One run of one scenario, from its checks before any load to its concluded report.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude, fixed_finding},
    record::{GeneratorRecord, Mode, OperationParams, Phase, Report, SCHEMA_VERSION, Settings},
    resources::Role,
    rules::Rules,
    schedule::{Load, Shard},
    search::{Finding, Search},
    stage::Stage,
    tally::Tally,
    units::to_millis,
    wire::{Met, Workload},
};
use loadline_load::{
    Failure, GeneratorSettings, McpError, Network, NetworkError, Reach, StartError, descriptor_limit, detect_mcp,
};
use loadline_observe::{KubectlError, ObserveError, machine, this_host};
use loadline_plan::{Operation, Plan, Scenario, authority};
use loadline_stack::{Stack, StackError};
use tokio_util::sync::CancellationToken;

use crate::{
    Event, Listener, Options, OptionsError,
    course::{Course, Route},
    driver::Driver,
    faults,
    fleet::{Fleet, FleetError},
    generators::{Generators, Own, vet},
    skipping::{self, Runnable},
    watching::{self, Watching},
};

/// No load has been sent when any of these is raised.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Options(#[from] OptionsError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Observer(#[from] ObserveError),
    #[error(transparent)]
    Generator(#[from] StartError),
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error("the plan does not compile there as it does here: {0}")]
    Plan(String),
    #[error("the scenario was skipped: {0}")]
    Skipped(String),
    #[error(transparent)]
    Mcp(#[from] McpError),
    #[error("interrupted before any load was sent")]
    Interrupted,
}

impl SetupError {
    /// Whether the user's words are at fault, rather than the machine.
    pub fn is_configuration(&self) -> bool {
        match self {
            Self::Options(_) | Self::Network(_) => true,
            Self::Observer(error) => !matches!(
                error,
                ObserveError::Failed { .. }
                    | ObserveError::Io(_)
                    | ObserveError::Kubectl(KubectlError::Missing(_) | KubectlError::Failed { .. })
            ),
            Self::Fleet(error) => error.is_configuration(),
            Self::Stack(error) => error.is_configuration(),
            Self::Mcp(error) => matches!(error, McpError::Unsuited(_)),
            Self::Generator(_) | Self::Plan(_) | Self::Skipped(_) | Self::Interrupted => false,
        }
    }
}

pub struct Run {
    course: Course,
    driver: Driver<Generators>,
    scenario: Scenario,
    stack: Option<Stack>,
}

pub struct Finished {
    pub report: Report,
    /// A recent failure with its cause in full, which may quote the target and so is not in the report.
    pub failure: Option<Failure>,
    /// Why the stack could not be removed in full.
    pub left_behind: Option<StackError>,
}

impl Run {
    /// Refuses what [`Self::prepare`] would, so that of several scenarios none begins unless all can.
    pub async fn check(plan: &Plan, scenario: &Scenario, options: &Options) -> Result<(), SetupError> {
        Course::plot(plan, scenario, options)?;
        let network = Network::new(plan.connections.clone(), Reach::Private);
        let Some(remote) = &options.remote else { return Ok(vet(scenario, &network).await.map(drop)?) };
        remote.check(plan, scenario, options.pace)?;
        // A name may mean something else where the generators are, or be known only there.
        for url in scenario.urls().iter().filter(|url| url.domain().is_none()) {
            network.vet(url).await?;
        }
        Ok(())
    }

    /// Checks everything that can be checked without sending, and starts the stack, the observers and the load threads.
    /// Cancelling it, or dropping the run, stops them.
    pub async fn prepare(
        plan: &Plan,
        scenario: &Scenario,
        options: &Options,
        interrupt: CancellationToken,
    ) -> Result<Self, SetupError> {
        Self::check(plan, scenario, options).await?;
        let mut course = Course::plot(plan, scenario, options)?;
        let network = Arc::new(Network::new(plan.connections.clone(), Reach::Private));
        let mut stack = None;
        if let Some(declared) = plan.stack.as_ref().filter(|stack| stack.is_managed()) {
            stack = Some(Stack::up(declared, options.claim.clone()).await?);
        }
        let Runnable { scenario, reasons, mut notes } =
            skipping::runnable(plan, scenario, &network).await.map_err(SetupError::Skipped)?;
        notes.extend(stack.iter().flat_map(Stack::notes).cloned());
        let scenario = &scenario;
        let arrivals = options.arrivals.or(scenario.pacing_for(options.profile).arrivals).unwrap_or_default();
        let (seed, part, here) = (options.seed, Shard::WHOLE, this_host());
        let (mut generator, origins) = match &options.remote {
            None => {
                let origins = vet(scenario, &network).await?;
                detect(scenario, &network, plan.timeout, &interrupt).await?;
                let threads = options.threads.unwrap_or(here.cores);
                let settings = GeneratorSettings { threads, timeout: plan.timeout, arrivals, seed, part };
                (Generators::Own(Own::start(scenario.clone(), network.clone(), settings).await?), origins)
            }
            Some(remote) => {
                let workload = Workload { scenario: scenario.name.clone(), skipped: reasons, arrivals, seed };
                let longest = course.longest() * (1 + scenario.variants.len() as u32);
                let mut fleet = Fleet::start(remote, plan, longest, options.threads, workload).await?;
                let origins = fleet.prepare(None).await?;
                (Generators::Fleet(fleet.into()), origins)
            }
        };
        let started: Vec<_> = network.mcp_servers().iter().filter_map(|server| server.pid()).collect();
        let Watching { mut observers, notes: unobserved, machines } =
            watching::start(plan, stack.as_ref(), &origins, &started, options).await?;
        if let Route::Search(settings) = &mut course.route {
            settings.observer_period = observers.slowest_period();
        }
        let co_located = match &mut generator {
            Generators::Own(_) => Some(machines.contains(&here.machine)),
            Generators::Fleet(fleet) => fleet.locate(&machines, &origins).await,
        };
        if co_located.is_none() {
            let note =
                "Whether a generator shared a node with the target is not known. Observe the target's `pods` to tell.";
            notes.push(note.to_owned());
        }
        let mut report = blank_report(plan, scenario, options, &course, co_located == Some(true));
        report.notes = [notes, unobserved].concat();
        if let Some(stack) = stack.as_ref().map(Stack::plan) {
            report.stand_ins =
                stack.started().filter(|service| service.stand_in).map(|service| service.name.clone()).collect();
            report.settings.stack = Some(stack.backend.name().to_owned());
        }
        if report.sizing && course.stage_duration().is_some_and(|stage| stage < 2 * scenario.longest_think()) {
            report.sizing = false;
            let note = "Stages were shorter than twice the think time or stream duration, so the full load was never \
                        held. Lengthen them.";
            report.notes.push(note.to_owned());
        }
        report.settings.origins.extend(started.iter().map(|_| "stdio".to_owned()));
        if options.comparable && !report.comparable {
            report.notes.push(
                "A run labelled co-located is never comparable. Name its machine with --instance-label.".to_owned(),
            );
        }
        report.settings.arrivals = arrivals;
        report.settings.threads = generator.threads();
        report.settings.observers = observers.describe();
        let first = observers.observe().await;
        report.incidents = first.incidents;
        let mut hosts = first.components.values().filter(|usage| usage.role == Role::Host);
        if hosts.any(|host| {
            host.memory_utilization().zip(report.rules.host_memory).is_some_and(|(used, limit)| used > limit.get())
        }) {
            report.rules.host_memory = None;
            report.notes.push("The host's memory was over its limit before the run, so it gated nothing.".to_owned());
        }
        let driver = Driver {
            generator,
            observers,
            report,
            interrupt,
            baseline: None,
            cpu: Duration::ZERO,
            failure: None,
            has_warned: false,
            faulted: scenario.faults.iter().map(|fault| fault.service.clone()).collect(),
        };
        Ok(Self { course, driver, scenario: scenario.clone(), stack })
    }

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
        while !self.driver.must_stop() {
            if let ControlFlow::Break(finding) = self.driver.advance(&mut search, listener).await {
                return finding;
            }
            self.checkpoint(&search.finding_so_far(), listener);
        }
        search.finding_so_far()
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

/// Meets the scenario's MCP servers, unless the user interrupts the wait for one.
pub async fn detect(
    scenario: &Scenario,
    network: &Arc<Network>,
    timeout: Duration,
    interrupt: &CancellationToken,
) -> Result<(), SetupError> {
    let variants = scenario.variants.iter().map(|variant| scenario.with_variant(variant));
    for workload in variants.chain([scenario.clone()]) {
        let detection = detect_mcp(Arc::new(workload), network.clone(), timeout);
        interrupt.run_until_cancelled(detection).await.ok_or(SetupError::Interrupted)??;
    }
    Ok(())
}

fn recorded_params(scenario: &Scenario) -> Vec<OperationParams> {
    let record = |stage: Option<&String>, operation: &Operation| OperationParams {
        operation: operation.name.clone(),
        stage: stage.cloned(),
        values: operation.params.clone(),
    };
    let mix = scenario.operations.iter().filter(|_| scenario.variants.is_empty()).map(|it| record(None, it));
    let swept =
        scenario.variants.iter().flat_map(|stage| stage.operations.iter().map(|it| record(Some(&stage.name), it)));
    mix.chain(swept).filter(|params| !params.values.is_empty()).collect()
}

fn blank_report(plan: &Plan, scenario: &Scenario, options: &Options, course: &Course, co_located: bool) -> Report {
    let (started_at, machine) = (Timestamp::now(), machine());
    let is_closed = matches!(course.load(), Some(Load::Closed { .. }));
    let names = scenario.operations.iter().map(|operation| operation.name.clone());
    let origin =
        |url| if plan.reporting.hides_urls { authority(url).to_owned() } else { url.origin().ascii_serialization() };
    let urls = scenario.urls();
    let mut settings = Settings {
        command: options.command.clone(),
        origins: urls.iter().map(origin).collect(),
        params: recorded_params(scenario),
        co_located,
        mix: names.zip(scenario.mix.weights().iter().copied()).collect(),
        seed: options.seed,
        connections: plan.connections.cap,
        timeout: plan.timeout,
        interval: course.interval,
        rate: course.load().and_then(Load::level),
        ..Settings::default()
    };
    if let Route::Search(search) = &course.route {
        (settings.start_rate, settings.max_rate) = (search.start, search.ceiling);
    }
    settings.stage_duration_ms = course.stage_duration().map(to_millis);
    let instance_label =
        options.instance_label.clone().unwrap_or_else(|| if co_located { "co-located" } else { "remote" }.to_owned());
    let (mode, rules) = match scenario.idle {
        // The pace of opening differs from stage to stage, so their times to open cannot be compared.
        true => (Mode::Idle, Rules { relative_latency: None, backlog: false, ..scenario.rules.clone() }),
        false if is_closed => (Mode::Closed, scenario.rules.errors_only()),
        false => (Mode::Open, scenario.rules.clone()),
    };
    Report {
        schema_version: plan.reporting.schema.as_deref().unwrap_or(SCHEMA_VERSION).to_owned(),
        stand_ins: plan.reporting.stand_ins.clone(),
        loadline_version: env!("CARGO_PKG_VERSION").to_owned(),
        run_id: started_at.as_nanosecond().to_string(),
        suite: plan.name.clone(),
        scenario: scenario.name.clone(),
        mode,
        profile: options.profile,
        comparable: options.comparable && instance_label != "co-located",
        instance_label,
        started_at,
        finished_at: started_at,
        git_revision: plan.reporting.revision.clone().or(options.git_revision.clone()),
        detected_cpus: machine.cpus,
        detected_memory_bytes: machine.memory_bytes,
        sizing: scenario.sizing && !is_closed,
        settings,
        rules,
        ..Report::default()
    }
}
