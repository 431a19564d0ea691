//! What each scenario does. A scenario only makes history: the checker judges it afterwards.

use std::time::Duration;

use loadline_core::{
    fault::{FaultKind, FaultTarget},
    units::show_duration,
};
use loadline_history::{Act, ApiCall, Next, ReceiverReply, ScenarioStatus, Scripted};
use loadline_net::Address;
use tokio::net::TcpSocket;
use url::Url;

use crate::{
    AuditScenario, Job, Receiver,
    case::Opening,
    sample::MOST_POLLED,
    session::{Session, own_url},
};

const SLOW_REPLIES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
const HEAD_START: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub async fn perform(&self, position: usize, scenario: AuditScenario) {
        (self.progress)(&format!("Running {}", scenario.name()));
        self.current.set(Some(position));
        self.scenarios.borrow_mut()[position].started_at = Some(self.clock.now());
        tokio::select! {
            outcome = self.play(scenario) => outcome.unwrap_or_else(|why| self.mark(ScenarioStatus::Failed, why)),
            () = self.watch_gauges() => {}
        }
        self.scenarios.borrow_mut()[position].finished_at = Some(self.clock.now());
        tokio::join!(self.scrape(Some(scenario.name())), self.read_gauges());
    }

    async fn play(&self, scenario: AuditScenario) -> Result<(), String> {
        let count = self.options.sample_count;
        match scenario {
            AuditScenario::Baseline => self.baseline().await?,
            AuditScenario::ControlPlane => self.control_plane().await?,
            AuditScenario::SlowReceiver => self.slow_receiver().await?,
            AuditScenario::Recurring => self.recurring().await?,
            AuditScenario::Retry => self.retry().await?,
            AuditScenario::DuplicateRace => self.duplicate_race().await?,
            AuditScenario::CrashRecovery => self.one_fault(FaultKind::Kill, FaultTarget::Holder).await?,
            AuditScenario::LeaderFailover => self.leader_failover().await?,
            AuditScenario::DatabaseOutage => self.one_fault(FaultKind::Stop, FaultTarget::Database).await?,
            AuditScenario::Chaos => self.chaos().await?,
            AuditScenario::NoisyNeighbour => self.noisy_neighbour().await?,
            AuditScenario::Capacity => self.capacity().await?,
            AuditScenario::Smoke | AuditScenario::WarmSequential => {
                let open = self.open(Opening::accepting(scenario.name())).await?;
                open.polled.set(count <= MOST_POLLED);
                if scenario == AuditScenario::WarmSequential {
                    self.sample(&open, 0, 1, None).await;
                }
                self.samples(&open, count, 1).await;
            }
            AuditScenario::ColdWarm => {
                let cold = self.open(Opening::accepting("cold")).await?;
                self.samples(&cold, 1, 1).await;
                self.samples(&self.reopen(&cold, "warm"), 1, 1).await;
            }
            AuditScenario::Concurrent | AuditScenario::Load => {
                for &level in &self.options.concurrency {
                    (self.progress)(&format!("{}: concurrency {level}", scenario.name()));
                    let open = self.open(self.delayed(format!("concurrency {level}"))).await?;
                    open.polled.set(count as usize * self.options.concurrency.len() <= MOST_POLLED as usize);
                    self.samples(&open, count, level).await;
                }
            }
        }
        Ok(())
    }

    async fn baseline(&self) -> Result<(), String> {
        let ping = Address::parse(&(own_url(&self.receiver) + Receiver::PING_PATH))?;
        for _ in 0..self.options.sample_count {
            if let Some(health) = &self.remote.api().health {
                self.require("health", &self.call(health, &Job::default()).await)?;
            }
            let reply = self.remote.get(&ping).await;
            self.record("receiver", &reply);
            self.require("receiver", &reply)?;
        }
        let Some(database) = &self.database else { return Ok(()) };
        let started_at = self.clock.now();
        let error = database.number("SELECT 1").await.err().map(|it| self.remote.secrets.redact(&it.to_string()));
        self.observations.borrow_mut().api.push(ApiCall {
            scenario: self.scenario_name(),
            operation: "database".to_owned(),
            started_at,
            latency_ms: self.clock.now().millis_since(started_at),
            status_code: None,
            error: error.clone(),
        });
        error.map_or(Ok(()), Err)
    }

    async fn control_plane(&self) -> Result<(), String> {
        let api = self.remote.api();
        if api.control.is_empty() {
            self.mark(ScenarioStatus::Skipped, "the sender file has no `control` operations");
            return Ok(());
        }
        let open = self.open(Opening::accepting("control-plane")).await?;
        for operation in &api.control {
            self.require(&operation.operation.name, &self.call(operation, &open.job).await)?;
        }
        self.close(&open);
        Ok(())
    }

    /// One at a time, so that none waits behind another for a worker.
    async fn slow_receiver(&self) -> Result<(), String> {
        let promises = &self.remote.sender.promises;
        let limit = promises.reply_timeout.min(promises.timeout);
        let longest = limit - (limit / 10).max(Duration::from_millis(300)).min(limit / 2);
        for delay in SLOW_REPLIES.into_iter().filter(|delay| *delay < longest).chain([longest]) {
            let script = [Scripted { delay, ..Scripted::ACCEPT }];
            self.samples(&*self.open(Opening::new(show_duration(delay), &script)).await?, 1, 1).await;
        }
        Ok(())
    }

    async fn retry(&self) -> Result<(), String> {
        let sender = &self.remote.sender;
        if sender.promises.retry.is_none() {
            self.mark(ScenarioStatus::Skipped, "the sender file promises no retries");
            return Ok(());
        } else if self.options.timings.fast_test && !sender.is_shortened {
            let reason = "this sender's backoff cannot be shortened; use --retry-profile real-policy";
            self.mark(ScenarioStatus::Skipped, reason);
            return Ok(());
        }
        let promised = |status| sender.promises.after(ReceiverReply::Answered(status), 1);
        let once = |label: String, act| Opening::new(label, &[Scripted::at_once(act), Scripted::ACCEPT]);
        // A status that must not be retried is followed by 204 too, so that a wrong retry ends there.
        let statuses = [500, 503, 429, 400].into_iter().filter(|status| promised(*status) != Next::Unpromised);
        let mut cases: Vec<_> = statuses.map(|status| once(format!("{status} once"), Act::Answer(status))).collect();
        cases.push(once("dropped once".to_owned(), Act::Drop));
        // The rest end only if the sender gives up, after waits that it has stated.
        let (mut endless, mut closed) = (None, None);
        if sender.promises.waits().is_some() {
            cases.push(once("timeout once".to_owned(), Act::Hang));
            let always = Opening::new("always 500", &[Scripted::at_once(Act::Answer(500))]);
            endless = (promised(500) != Next::Unpromised).then_some(always);
            closed = self.closed_port();
            let window = show_duration(sender.promises.retry_window().1);
            (self.progress)(&format!("retry: the promised waits take {window}"));
        }
        let origin = closed.as_ref().map(|(_, origin)| origin.clone());
        let unreachable = origin.map(|origin| Opening { origin: Some(origin), ..Opening::new("closed port", &[]) });

        // One at a time: a sender's workers may sleep through their backoff, and would queue the cases behind each other.
        for opening in cases {
            self.samples(&*self.open(opening).await?, 1, 1).await;
        }
        // These two each take all the waits, and so share them. The one whose attempts can be seen goes first.
        let run = async |opening: Option<Opening>, head_start| {
            if let Some(opening) = opening {
                tokio::time::sleep(head_start).await;
                self.samples(&*self.open(opening).await?, 1, 1).await;
            }
            Ok::<_, String>(())
        };
        let (first, second) = tokio::join!(run(endless, Duration::ZERO), run(unreachable, HEAD_START));
        first.and(second)
    }

    /// A port that is ours and refuses connections, if the sender can be sent there and asked how it ended.
    fn closed_port(&self) -> Option<(TcpSocket, String)> {
        let (sender, address) = (&self.remote.sender, self.receiver.address());
        let mut url = Url::parse(&self.public_url).ok()?;
        // Behind a proxy or a relay, the host's other ports are not ours.
        let is_direct = url.port() == Some(address.port()) && address.is_ipv4();
        let socket = TcpSocket::new_v4().ok().filter(|_| is_direct && sender.takes_url && sender.status.is_some())?;
        socket.bind((address.ip(), 0).into()).ok()?;
        url.set_port(Some(socket.local_addr().ok()?.port())).ok()?;
        Some((socket, url.as_str().trim_end_matches('/').to_owned()))
    }
}
