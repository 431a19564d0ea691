//! `capacity`: the search of `discover`, over operations that end when their callbacks arrive.

use std::{
    mem,
    time::{Duration, Instant},
};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use loadline_core::{
    conclude::{Ending, conclude},
    failure,
    moment::Moment,
    record::{Profile, Report, SCHEMA_VERSION, Settings, StageKind, Unit, Verdict},
    rules::{RelativeLatency, Rules},
    schedule::{Arrivals, Load, Schedule, Shard},
    search::{self, Search, SearchStep},
    stage::{Judged, Judging, Leaving, Stage},
    tally::{MOST_IN_FLIGHT, Miss, OperationTally, Tally, Tick, Timing},
    units::{Rate, show_number},
};
use loadline_engine::{Driver, LoadSource};
use loadline_history::ScenarioStatus;
use loadline_load::{Due, Progress};
use loadline_observe::{Observers, machine};
use tokio::time::{sleep, sleep_until, timeout_at};

use crate::{case::ActiveCase, session::Session};

const TICK: Duration = Duration::from_millis(100);
/// Senders poll for work, so a delivery's time can grow many times over with no queue behind it.
const LATENCY: RelativeLatency = RelativeLatency { margin: Duration::from_secs(1), ..RelativeLatency::DEFAULT };
/// The triggers that choose where the search starts.
const PILOT_TRIGGERS: f64 = 10.0;
const PILOT_RATE: Rate = Rate::clamped(20.0);

enum End {
    Arrived(Duration),
    Overdue(Duration),
    NotAccepted,
}

/// Triggers on a schedule, and counts each as in flight until its first callback.
struct Deliveries<'s, 'a> {
    session: &'s Session<'a>,
    open: &'s ActiveCase,
    /// The pacer sends each slot here when it is due, until the stage's time is over or it is left.
    pacing: Option<LocalBoxFuture<'s, ()>>,
    due: (UnboundedSender<Due>, UnboundedReceiver<Due>),
    start: Moment,
    tick_end: Moment,
    in_flight: FuturesUnordered<LocalBoxFuture<'s, End>>,
    standing: u64,
    tally: Tally,
    sent: u32,
}

impl Deliveries<'_, '_> {
    fn launch(&mut self, slot: Due) {
        let (session, open, lateness) = (self.session, self.open, slot.at.elapsed());
        let due = self.start + slot.at.duration_since(session.clock.instant(self.start).into_std());
        if let Some(more) = slot.missed_with {
            return self.tally.miss(Miss::Late, 1 + more);
        } else if self.in_flight.len() as u64 >= MOST_IN_FLIGHT {
            return self.tally.miss(Miss::InFlight, 1);
        }
        self.tally.time(Timing::Lateness, lateness);
        self.sent += 1;
        let (number, patience) = (self.sent, session.remote.sender.promises.timeout);
        let delivery = async move {
            let position = session.trigger(open, number, u32::MAX).await;
            let Some(id) = position.and_then(|position| session.id_at(position)) else { return End::NotAccepted };
            let arrival = session.receiver.changed(&id, Default::default());
            match timeout_at(session.clock.instant(due + patience), arrival).await {
                Ok(progress) => End::Arrived(progress.at.since(due)),
                Err(_) => End::Overdue(patience),
            }
        };
        self.in_flight.push(delivery.boxed_local());
    }
}

impl LoadSource for Deliveries<'_, '_> {
    fn begin(&mut self, stage: &Stage) -> Instant {
        let arrivals = stage.arrivals.unwrap_or(Arrivals::Even);
        let schedule =
            stage.load.rate().map(|rate| Schedule::new(rate, stage.duration, arrivals, self.sent.into(), Shard::WHOLE));
        self.start = self.session.clock.now();
        self.tick_end = self.start + TICK;
        let (session, start, due) = (self.session, self.session.clock.instant(self.start), self.due.0.clone());
        let end = sleep_until(start + stage.duration);
        let pace =
            move |schedule| session.pacer.run(schedule, start.into_std(), move |slot| _ = due.unbounded_send(slot));
        self.pacing = schedule.map(|schedule| pace(schedule).then(|()| end).boxed_local());
        start.into_std()
    }

    async fn next(&mut self) -> Progress {
        let clock = self.session.clock;
        while clock.now() < self.tick_end {
            tokio::select! {
                biased;
                Some(end) = self.in_flight.next() => {
                    self.standing = self.standing.min(self.in_flight.len() as u64);
                    match end {
                        End::Arrived(latency) => self.tally.succeed(latency),
                        End::Overdue(waited) => self.tally.time_out(waited),
                        End::NotAccepted => self.tally.fail(failure::TRIGGER_NOT_ACCEPTED),
                    }
                }
                Some(slot) = self.due.1.next() => self.launch(slot),
                Some(()) = OptionFuture::from(self.pacing.as_mut()) => self.pacing = None,
                () = clock.sleep_until(self.tick_end) => {}
            }
        }
        // After a stall, slots may still be waiting when the pacer has ended.
        while let Ok(slot) = self.due.1.try_recv() {
            self.launch(slot);
        }
        let (elapsed, in_flight) = (clock.now().since(self.start), self.in_flight.len() as u64);
        self.tick_end = self.start + TICK * (elapsed.div_duration_f64(TICK) as u32 + 1);
        let answered = self.tally.requests.succeeded;
        let operations =
            vec![OperationTally { tally: mem::take(&mut self.tally), ..OperationTally::named("delivery") }];
        let tick =
            Tick { elapsed, operations, in_flight, standing: mem::replace(&mut self.standing, in_flight), answered };
        Progress { tick, failure: None, is_last: self.pacing.is_none() && in_flight == 0 }
    }

    /// No trigger is held back, since a sender's work is to queue them.
    fn leave(&mut self, _: Leaving) {
        self.pacing = None;
    }

    fn abandon(&mut self) {
        self.pacing = None;
        mem::take(&mut self.in_flight).iter().for_each(|_| self.tally.fail(failure::UNFINISHED));
    }
}

impl Session<'_> {
    pub async fn capacity(&self) -> Result<(), String> {
        let open = self.open(self.delayed("capacity")).await?;
        self.crowd(&open);
        let deliveries = Deliveries {
            session: self,
            open: &open,
            pacing: None,
            due: unbounded(),
            start: Moment::default(),
            tick_end: Moment::default(),
            in_flight: FuturesUnordered::new(),
            standing: 0,
            tally: Tally::default(),
            sent: 0,
        };
        let observers = Observers::start(Vec::new()).await.map_err(|error| error.to_string())?;
        // An interruption drops the scenario as a whole.
        let mut driver = Driver::new(deliveries, observers, self.blank_report(), Default::default());
        let start = self.start_rate(&mut driver).await;
        let mut search =
            Search::new(search::SearchSettings { start, ceiling: self.options.max_rate, ..Default::default() });
        let keep = |report: &mut Report, finding: &search::SearchResult, ending| {
            report.finished_at = Timestamp::now();
            conclude(report, finding, ending);
            self.observations.borrow_mut().capacity = Some(report.clone());
        };
        let began = tokio::time::Instant::now();
        let finding = loop {
            match search.next_step() {
                SearchStep::Run(stage) => driver.search_stage(&mut search, &stage, began, &mut |_| {}).await,
                SearchStep::Restart => return Err("the search asked for a restart that it was not offered".to_owned()),
                SearchStep::Done(finding) => break finding,
            }
            // No trigger is sent any more, for a reason that is already on record, so the stages measure nothing.
            if open.halted.get() {
                self.observations.borrow_mut().capacity = None;
                self.drain(&open).await;
                return Ok(());
            }
            if let Some(record) = driver.report.stages.last().filter(|record| record.kind.is_measured()) {
                let rate = show_number(record.target_rate.map_or(0.0, |rate| rate.get()));
                (self.progress)(&format!("capacity: {rate}/s: {}", record.reason.as_deref().unwrap_or("stable")));
            }
            keep(&mut driver.report, &search.finding_so_far(), Ending::Unfinished);
        };
        keep(&mut driver.report, &finding, Ending::Finished);
        match driver.report.verdict {
            // Triggers that an overload refused are part of the result.
            Verdict::Passed => drop(open.failures.take()),
            Verdict::Failed => self.mark(ScenarioStatus::Failed, "no rate was sustained"),
            _ => {
                open.failures.take();
                self.mark(ScenarioStatus::Inconclusive, driver.report.invalid_reasons.join("; "));
            }
        }
        self.drain(&open).await;
        Ok(())
    }

    /// Half of the rate at which the sender finishes a few triggers.
    ///
    /// The search would go by one delivery's latency, which does not show how long a worker stays busy. Its first
    /// stage could then be an overload that is too short to fail, and would become the baseline.
    async fn start_rate(&self, driver: &mut Driver<Deliveries<'_, '_>>) -> Option<Rate> {
        let rate = PILOT_RATE.min(self.options.max_rate.unwrap_or(Rate::MAX));
        let window = Duration::from_secs_f64(PILOT_TRIGGERS / rate.get());
        let stage = Stage::new(StageKind::Warmup, Load::Open(rate), window, Judging::Totals);
        let Judged { record, elapsed, .. } = driver.stage(stage.kind.name(), &stage, &mut |_| {}).await;
        // The search knows stages by their position among its own.
        driver.report.stages.clear();
        sleep(self.options.receiver_delay).await;
        let finished = record.requests.succeeded as f64 / (elapsed + self.options.receiver_delay).as_secs_f64();
        (finished > 0.0).then(|| Rate::clamped((finished / 2.0 * 100.0).ceil() / 100.0))
    }

    fn blank_report(&self) -> Report {
        let (sender, machine) = (&self.remote.sender, machine());
        Report {
            schema_version: SCHEMA_VERSION.to_owned(),
            loadline_version: env!("CARGO_PKG_VERSION").to_owned(),
            run_id: self.run_id.clone(),
            suite: sender.name.clone(),
            scenario: self.scenario_name(),
            profile: Profile::Discover,
            started_at: Timestamp::now(),
            detected_cpus: machine.cpus,
            detected_memory_bytes: machine.memory_bytes,
            sizing: true,
            unit: Some(Unit::Messages),
            settings: Settings {
                threads: 1,
                timeout: sender.promises.timeout,
                interval: Duration::from_secs(1),
                max_rate: self.options.max_rate,
                ..Settings::default()
            },
            rules: Rules { relative_latency: Some(LATENCY), ..Rules::default() },
            ..Report::default()
        }
    }
}
