//! Runs specs one after another, and says how each ended.

use std::path::PathBuf;

use loadline_core::{record::Report, units::show_duration};
use loadline_net::{Failure, Network, Reach};
use loadline_plan::RunSpec;
use loadline_report::{Event, ReportError, Sinks};
use loadline_stack::{
    Claim, StackError,
    generators::{On, Placement},
};
use tokio_util::sync::CancellationToken;

use crate::{SetupError, run::Run};

pub struct Runner {
    pub sinks: Sinks,
    pub interrupt: CancellationToken,
    /// The right to the plan's Compose project, for a caller that holds it between runs.
    pub claim: Option<Claim>,
}

pub enum Measured {
    Finished(Box<Finished>),
    Skipped(String),
    /// A service of the stack ended or never became ready.
    NotStarted(StackError),
    /// Before anything was sent.
    Interrupted,
}

pub struct Finished {
    pub report: Report,
    pub directory: PathBuf,
    /// A recent failure with its cause in full, which may quote the target and so is not in the report.
    pub failure: Option<Failure>,
    /// Why the report could not be saved in full, or the stack removed. The answer still stands.
    pub problems: Vec<SetupError>,
}

/// Refuses the addresses that it can with nothing started, so that of several runs none begins unless all can.
pub async fn check(specs: &[RunSpec]) -> Result<(), SetupError> {
    for spec in specs {
        let network = Network::new(spec.connections.clone(), Reach::Private);
        // A name may mean something else where the generators are, or be known only there.
        for url in spec.scenario.urls().iter().filter(|url| spec.placement.is_none() || url.domain().is_none()) {
            network.vet(url).await?;
        }
    }
    Ok(())
}

impl Runner {
    pub fn new(sinks: Sinks, interrupt: CancellationToken) -> Self {
        Self { sinks, interrupt, claim: None }
    }

    /// `ended` is given each result before the next run begins. After an interruption, the last is `Interrupted`.
    pub async fn measure_each<E: From<SetupError>>(
        &mut self,
        specs: Vec<RunSpec>,
        mut ended: impl FnMut(&str, Measured) -> Result<(), E>,
    ) -> Result<(), E> {
        for spec in specs {
            let name = spec.scenario.name.clone();
            match self.measure(spec).await? {
                Measured::Interrupted => return ended(&name, Measured::Interrupted),
                measured => ended(&name, measured)?,
            }
        }
        Ok(())
    }

    pub async fn measure(&mut self, spec: RunSpec) -> Result<Measured, SetupError> {
        let Self { sinks, interrupt, claim } = self;
        if interrupt.is_cancelled() {
            return Ok(Measured::Interrupted);
        }
        spec.managed_stack().inspect(|stack| sinks.send(Event::Progress(&stack.announcement())));
        if let Some(Placement { count, on: On::Ssh(_) | On::Kubernetes(_), wait }) = &spec.placement {
            sinks.send(Event::Progress(&format!("Starting generators: {count}, within {}.", show_duration(*wait))));
        }
        let run = match interrupt.run_until_cancelled(Run::prepare(spec, claim.clone(), interrupt.clone())).await {
            None => return Ok(Measured::Interrupted),
            Some(Err(SetupError::Skipped(reason))) => return Ok(Measured::Skipped(reason)),
            Some(Err(SetupError::Stack(error @ (StackError::Ended { .. } | StackError::NotReady { .. })))) => {
                return Ok(Measured::NotStarted(error));
            }
            Some(run) => run?,
        };
        sinks.send(Event::Started(run.report()));
        // Before any load, so that a run is never wasted on a place that cannot be written.
        sinks.errors().into_iter().try_for_each(Err::<(), ReportError>)?;
        let (report, failure, removal) = run.execute(&mut |event| sinks.send(event)).await;
        sinks.send(Event::Finished(&report));
        let problems =
            sinks.errors().into_iter().map(SetupError::from).chain(removal.err().map(SetupError::from)).collect();
        Ok(Measured::Finished(Box::new(Finished {
            report,
            directory: sinks.directory().to_owned(),
            failure,
            problems,
        })))
    }
}
