//! A generator's side of the stream: it does what a controller orders, and stops when the controller is gone.

use std::{
    collections::BTreeMap,
    io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use loadline_core::{
    merge::Handover,
    record::Profile,
    units::show_duration,
    wire::{self, Assignment, Complaint, News, Order, Packer, Readiness, SILENCE, Workload},
};
use loadline_load::{Failure, GeneratorSettings, Network, Reach};
use loadline_observe::{own_cpu_time, this_host};
use loadline_plan::{Inputs, Plan, Scenario};
use loadline_stack::generators::stream::{Records, frame, send};
use tokio::{
    io::{stdin, stdout},
    sync::mpsc,
    time::{timeout, timeout_at},
};

use crate::{
    SetupError,
    generators::{Own, vet},
};

#[derive(Debug, thiserror::Error)]
pub enum StationError {
    #[error("no controller spoke for {}; a generator is started by `loadline run --on`, not by hand", show_duration(*.0))]
    Unattended(Duration),
    #[error("it heard nothing from the controller for {}", show_duration(*.0))]
    Abandoned(Duration),
    #[error("the controller is Loadline {0}, and this is {own}", own = wire::own_version())]
    Version(String),
    #[error("the stream from the controller failed ({0})")]
    Stream(#[from] io::Error),
    #[error("an order came out of turn")]
    OutOfTurn,
}

struct Station<C> {
    compile: C,
    inputs: BTreeMap<String, Vec<u8>>,
    plan: Option<(Plan, Arc<Network>)>,
    threads: Option<Own>,
    /// During a stage: its ticks' packer, and the CPU time before it.
    stage: Option<(Packer, Duration)>,
    /// The zero of this generator's clock.
    epoch: Instant,
    news: mpsc::UnboundedSender<Bytes>,
}

/// Serves one controller on standard input and output. Outside a stage it gives the controller up after `wait`.
pub async fn serve_controller(
    wait: Duration,
    compile: impl Fn(Inputs) -> Result<Plan, String>,
) -> Result<(), StationError> {
    // The controller speaks first, since what a pod writes before it is attached to goes nowhere.
    let greeted = timeout(wait, Records::greeted(stdin())).await.map_err(|_| StationError::Unattended(wait))?;
    let Some((version, mut orders)) = greeted else { return Ok(()) };
    let mut output = stdout();
    send(&mut output, wire::greeting().as_bytes()).await?;
    if version != wire::own_version() {
        return Err(StationError::Version(version));
    }
    // Apart from the orders, so that a controller that has stopped reading is still given up in time.
    let (news, mut queue) = mpsc::unbounded_channel::<Bytes>();
    tokio::spawn(async move {
        while let Some(record) = queue.recv().await
            && send(&mut output, &record).await.is_ok()
        {}
    });

    let mut station = Station {
        compile,
        inputs: BTreeMap::new(),
        plan: None,
        threads: None,
        stage: None,
        epoch: Instant::now(),
        news,
    };
    station.say(&News::Hello(this_host()));
    let mut heard_at = Instant::now();
    loop {
        let patience = if station.stage.is_some() { SILENCE } else { wait };
        let ticks = station.threads.as_mut().filter(|_| station.stage.is_some()).map(|own| own.generator.next());
        tokio::select! {
            order = timeout_at((heard_at + patience).into(), orders.next()) => {
                let Some(order) = order.map_err(|_| StationError::Abandoned(patience))?? else { return Ok(()) };
                station.obey(order).await?;
                heard_at = Instant::now();
            }
            Some(handover) = OptionFuture::from(ticks) => station.hand_over(handover),
        }
    }
}

impl<C: Fn(Inputs) -> Result<Plan, String>> Station<C> {
    fn say(&self, news: &News) {
        // With no reader left, the orders end too.
        let _ = self.news.send(frame(news));
    }

    async fn obey(&mut self, order: Order) -> Result<(), StationError> {
        match (order, &mut self.threads, self.stage.is_some()) {
            (Order::Ping(sent), ..) => self.say(&News::Pong { sent, now: self.epoch.elapsed() }),
            (Order::Input { name, piece }, None, _) => self.inputs.entry(name).or_default().extend(piece),
            (Order::Prepare(assignment), _, false) => {
                let refused = |error: SetupError| News::Refused {
                    is_configuration: error.is_configuration(),
                    message: error.to_string(),
                };
                let news = self.prepare(assignment).await.map_or_else(refused, News::Ready);
                self.say(&news);
            }
            (Order::Begin { cue, start }, Some(own), false) => {
                own.generator.begin(cue, self.epoch.checked_add(start).ok_or(StationError::OutOfTurn)?);
                self.stage = Some((Packer::default(), own_cpu_time()));
            }
            (Order::Leave(leaving), Some(own), _) => own.generator.leave(leaving),
            (Order::Expect(usual), Some(own), false) => own.generator.expect(usual),
            (Order::Abandon, Some(own), _) => own.generator.abandon(),
            (Order::Shed, Some(own), false) => own.generator.shed(),
            _ => return Err(StationError::OutOfTurn),
        }
        Ok(())
    }

    async fn prepare(&mut self, assignment: Assignment) -> Result<Readiness, SetupError> {
        let (plan, network) = match &mut self.plan {
            Some(compiled) => compiled,
            absent => {
                let inputs = mem::take(&mut self.inputs).into_iter().map(|(name, bytes)| (name, bytes.into()));
                let plan = (self.compile)(Inputs(inputs.collect())).map_err(SetupError::Plan)?;
                let network = Network::new(plan.connections.clone(), Reach::Private);
                absent.insert((plan, network.sharing_loopback(assignment.shares_loopback).into()))
            }
        };
        let scenario = assigned(plan, &assignment).ok_or(SetupError::Plan("it lacks the scenario".to_owned()))?;
        let origins = vet(&scenario, network).await?;
        let hosts_target = origins.iter().flatten().copied().any(Network::is_own);
        let Assignment { threads, part, workload: Workload { arrivals, seed, .. }, .. } = assignment;
        let settings = GeneratorSettings { threads, timeout: plan.timeout, arrivals, seed, part };
        crate::detect(&scenario, network, plan.timeout, &Default::default()).await?;
        let own = self.threads.insert(Own::start(scenario, network.clone(), settings).await?);
        Ok(Readiness { threads: own.generator.threads(), hosts_target, origins })
    }

    fn hand_over(&mut self, handover: Handover<Failure>) {
        let (Some((packer, cpu_before)), Some(own)) = (&mut self.stage, &self.threads) else { return };
        let spent =
            handover.is_last.then(|| News::Spent { cpu: own_cpu_time().saturating_sub(*cpu_before), met: own.met() });
        let tick = packer.pack(
            handover.map_failure(|failure| Complaint { class: failure.name().into(), text: failure.to_string() }),
        );
        if let Some(spent) = spent {
            self.stage = None;
            self.say(&spent);
        }
        self.say(&News::Tick(tick));
    }
}

/// The workload that the controller means, reached by the steps that it took.
fn assigned(plan: &Plan, assignment: &Assignment) -> Option<Scenario> {
    let mut runs = plan
        .scenarios
        .iter()
        .flat_map(|scenario| [None, Some(Profile::Discover)].map(|profile| scenario.runs(profile)))
        .flatten();
    let whole = runs.find(|scenario| scenario.name == assignment.workload.scenario)?;
    let rest =
        assignment.workload.skipped.iter().try_fold(whole, |scenario, reason| Some(scenario.without(reason)?.0))?;
    match &assignment.variant {
        Some(name) => Some(rest.with_variant(rest.variants.iter().find(|variant| variant.name == *name)?)),
        None => Some(rest),
    }
}
