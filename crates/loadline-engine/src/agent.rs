//! A generator's side of the stream: it does what a controller orders, and stops when the controller is gone.

use std::{
    io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use loadline_core::{
    merge::Handover,
    units::show_duration,
    wire::{self, Assignment, ControllerMessage, GeneratorMessage, Packer, Readiness, RemoteFailure, SILENCE},
};
use loadline_load::{Context, Traffic};
use loadline_net::{Failure, Network, Reach};
use loadline_observe::{own_cpu_time, this_host};
use loadline_stack::generators::stream::{Records, frame, send};
use tokio::{
    io::{stdin, stdout},
    sync::mpsc,
    time::{timeout, timeout_at},
};

use crate::{SetupError, generators::Local};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("no controller spoke for {}; a generator is started by `loadline run --on`, not by hand", show_duration(*.0))]
    Unattended(Duration),
    #[error("it heard nothing from the controller for {}", show_duration(*.0))]
    Abandoned(Duration),
    #[error("the controller is Loadline {0}, and this is {own}", own = wire::own_version())]
    Version(String),
    #[error("the stream from the controller failed ({0})")]
    Stream(#[from] io::Error),
    #[error("a message came out of turn")]
    OutOfTurn,
}

struct Agent {
    /// The traffic as it arrives, and once it is whole.
    encoded: Vec<u8>,
    traffic: Option<(Arc<Traffic>, Arc<Context>)>,
    threads: Option<Local>,
    /// During a stage: its ticks' packer, and the CPU time before it.
    stage: Option<(Packer, Duration)>,
    /// The zero of this generator's clock.
    epoch: Instant,
    outbox: mpsc::UnboundedSender<Bytes>,
}

/// Serves one controller on standard input and output. Outside a stage it gives the controller up after `wait`.
pub async fn serve_controller(wait: Duration) -> Result<(), AgentError> {
    // The controller speaks first, since what a pod writes before it is attached to goes nowhere.
    let greeted = timeout(wait, Records::greeted(stdin())).await.map_err(|_| AgentError::Unattended(wait))?;
    let Some((version, mut messages)) = greeted else { return Ok(()) };
    let mut output = stdout();
    send(&mut output, wire::greeting().as_bytes()).await?;
    if version != wire::own_version() {
        return Err(AgentError::Version(version));
    }
    // Apart from the orders, so that a controller that has stopped reading is still given up in time.
    let (outbox, mut queue) = mpsc::unbounded_channel::<Bytes>();
    tokio::spawn(async move {
        while let Some(record) = queue.recv().await
            && send(&mut output, &record).await.is_ok()
        {}
    });

    let mut agent =
        Agent { encoded: Vec::new(), traffic: None, threads: None, stage: None, epoch: Instant::now(), outbox };
    agent.say(&GeneratorMessage::Hello(this_host()));
    let mut heard_at = Instant::now();
    loop {
        let patience = if agent.stage.is_some() { SILENCE } else { wait };
        let ticks = agent.threads.as_mut().filter(|_| agent.stage.is_some()).map(|local| local.generator.next());
        tokio::select! {
            message = timeout_at((heard_at + patience).into(), messages.next()) => {
                let Some(message) = message.map_err(|_| AgentError::Abandoned(patience))?? else { return Ok(()) };
                agent.obey(message).await?;
                heard_at = Instant::now();
            }
            Some(handover) = OptionFuture::from(ticks) => agent.hand_over(handover),
        }
    }
}

impl Agent {
    fn say(&self, message: &GeneratorMessage) {
        // With no reader left, the orders end too.
        let _ = self.outbox.send(frame(message));
    }

    async fn obey(&mut self, message: ControllerMessage) -> Result<(), AgentError> {
        match (message, &mut self.threads, self.stage.is_some()) {
            (ControllerMessage::Ping(sent), ..) => {
                self.say(&GeneratorMessage::Pong { sent, now: self.epoch.elapsed() })
            }
            (ControllerMessage::Traffic(piece), None, _) => self.encoded.extend(piece),
            (ControllerMessage::Prepare(assignment), _, false) => {
                let refused = |error: SetupError| GeneratorMessage::Refused {
                    is_configuration: error.is_configuration(),
                    message: error.to_string(),
                };
                let message = self.prepare(assignment).await?.map_or_else(refused, GeneratorMessage::Ready);
                self.say(&message);
            }
            (ControllerMessage::Begin { command, start }, Some(local), false) => {
                local.generator.begin(command, self.epoch.checked_add(start).ok_or(AgentError::OutOfTurn)?);
                self.stage = Some((Packer::default(), own_cpu_time()));
            }
            (ControllerMessage::Leave(leaving), Some(local), _) => local.generator.leave(leaving),
            (ControllerMessage::Expect(usual), Some(local), false) => local.generator.expect(usual),
            (ControllerMessage::Abandon, Some(local), _) => local.generator.abandon(),
            (ControllerMessage::Shed, Some(local), false) => local.generator.shed(),
            _ => return Err(AgentError::OutOfTurn),
        }
        Ok(())
    }

    /// The inner error is one to tell the controller of.
    async fn prepare(&mut self, assignment: Assignment) -> Result<Result<Readiness, SetupError>, AgentError> {
        let Assignment { workload, part, threads, shares_loopback } = assignment;
        let (traffic, context) = match &mut self.traffic {
            Some(known) => known,
            absent => {
                let traffic = Traffic::decode(&mem::take(&mut self.encoded)).map_err(io::Error::other)?;
                let network =
                    Network::new(traffic.connections.clone(), Reach::Private).sharing_loopback(shares_loopback);
                absent.insert((traffic.into(), Context::new(network)))
            }
        };
        let started = Local::start(traffic.clone(), workload, context.clone(), threads, part).await;
        Ok(started.map(|(local, origins)| {
            let hosts_target = origins.iter().flatten().copied().any(Network::is_own);
            Readiness { threads: self.threads.insert(local).generator.threads(), hosts_target, origins }
        }))
    }

    fn hand_over(&mut self, handover: Handover<Failure>) {
        let (Some((packer, cpu_before)), Some(local)) = (&mut self.stage, &self.threads) else { return };
        let spent = handover.is_last.then(|| GeneratorMessage::Spent {
            cpu: own_cpu_time().saturating_sub(*cpu_before),
            connections: local.connections(),
        });
        let tick = packer
            .pack(handover.map_failure(|failure| RemoteFailure { class: failure.class(), text: failure.to_string() }));
        if let Some(spent) = spent {
            self.stage = None;
            self.say(&spent);
        }
        self.say(&GeneratorMessage::Tick(tick));
    }
}
