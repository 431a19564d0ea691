//! The one stage driver: offers a stage's load, feeds ticks and readings to the judge, and records the result.

use std::time::Duration;

use jiff::Timestamp;
use loadline_core::{
    judge::{Baseline, GeneratorPart, Sampler, StageJudge},
    record::{Report, StageKind, StageRecord},
    replies::{ReplyScreen, UsualReplies},
    resources::{Incident, IncidentKind, Observation},
    search::Search,
    stage::{Judged, Leaving, Stage},
    tally::Tally,
};
use loadline_load::Progress;
use loadline_net::Failure;
use loadline_observe::{Observers, own_cpu_time};
use loadline_report::Event;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// After an interruption, requests in flight get this long to end.
const GRACE: Duration = Duration::from_millis(500);
/// A target's death closes its connections, and so can end a stage, before an observer has been told of it.
const DEATH_NOTICE: Duration = Duration::from_secs(2);
/// A target that has not answered at all by now is said to be silent.
const SILENCE: Duration = Duration::from_secs(3);
/// A target that has accepted no connection by now is down, and the stage is not run to its end.
const DOWN: Duration = Duration::from_secs(5);

/// A long stage has its samples saved this often.
const CHECKPOINT: Duration = Duration::from_secs(60);

pub type Listener<'a> = &'a mut dyn FnMut(Event<'_>);

/// What offers a stage's load. The methods are those of [`loadline_load::Generator`].
#[expect(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait LoadSource {
    /// Returns the instant that due times count from.
    fn begin(&mut self, stage: &Stage) -> std::time::Instant;
    async fn next(&mut self) -> Progress;
    fn leave(&mut self, leaving: Leaving);
    fn expect(&mut self, _: &UsualReplies) {}
    fn abandon(&mut self);
    fn shed(&mut self) {}

    /// What each generator has done in this stage, where they are other processes.
    fn parts(&self) -> &[GeneratorPart] {
        &[]
    }

    /// The generators lost since the previous call.
    fn losses(&mut self) -> Vec<Incident> {
        Vec::new()
    }
}

pub struct Driver<G> {
    pub generator: G,
    pub observers: Observers,
    pub report: Report,
    pub interrupt: CancellationToken,
    pub baseline: Option<Baseline>,
    /// Only a search has a low load to learn the usual replies from.
    pub replies: Option<ReplyScreen>,
    /// When a search's budget ends. Replies are not waited for beyond it.
    pub deadline: Option<Instant>,
    /// The generator's CPU time in measured stages.
    pub cpu: Duration,
    /// One of the latest failures.
    pub failure: Option<Failure>,
    pub has_warned: bool,
    /// Services that the run breaks on purpose, so that what befalls them voids nothing.
    pub faulted: Vec<String>,
}

impl<G: LoadSource> Driver<G> {
    pub fn new(generator: G, observers: Observers, report: Report, interrupt: CancellationToken) -> Self {
        Self {
            generator,
            observers,
            report,
            interrupt,
            baseline: None,
            replies: None,
            deadline: None,
            cpu: Duration::ZERO,
            failure: None,
            has_warned: false,
            faulted: Vec::new(),
        }
    }

    /// Whether the run must end: the user has interrupted it, or something has happened that voids it.
    pub fn must_stop(&self) -> bool {
        self.interrupt.is_cancelled() || !self.report.incidents.is_empty()
    }

    /// Runs a stage of a search that began at `began`, and tells it the verdict.
    pub async fn search_stage(&mut self, search: &mut Search, stage: &Stage, began: Instant, listener: Listener<'_>) {
        let budget = search.budget().map(|budget| budget.as_secs_f64());
        if let Some(total) = search.budget().filter(|_| budget != self.report.settings.budget_seconds) {
            self.report.settings.budget_seconds = budget;
            listener(Event::Budget { total, left: total.saturating_sub(began.elapsed()) });
        }
        self.deadline = search.budget().and_then(|budget| began.checked_add(budget));
        self.generator.expect(self.replies.get_or_insert_default().usual());
        let judged = self.stage(stage.kind.name(), stage, listener).await;
        if !self.interrupt.is_cancelled() {
            Baseline::learn(&mut self.baseline, &judged);
            search.record(&judged, began.elapsed());
            if self.replies.as_mut().is_some_and(|replies| replies.end_stage(&judged.record)) {
                listener(Event::Notice(
                    "the replies that were counted as degraded come at low load too, so the search begins again",
                ));
                search.begin_again();
            }
        }
    }

    pub async fn stage(&mut self, name: &str, stage: &Stage, listener: Listener<'_>) -> Judged {
        listener(Event::StageBegan { name, stage });
        if !stage.pause.is_zero() {
            self.interrupt.run_until_cancelled(sleep(stage.pause)).await;
        }
        let mut judge = StageJudge::new(stage, &self.report.rules, self.baseline.as_ref());
        let mut incidents = self.observers.begin_stage().await;
        self.drop_intended(&mut incidents);
        judge.incidents(&incidents);
        self.note(incidents, listener);

        let cpu_before = own_cpu_time();
        let start = Instant::from_std(self.generator.begin(stage));
        let started_at = Timestamp::now() + start.saturating_duration_since(Instant::now());
        let interval = self.report.settings.interval;
        let mut sampler = Sampler::new(stage, name, self.report.stages.len(), started_at, interval);
        let (mut interval_end, mut has_left, mut abandon_at) = (interval, false, None);
        let (mut saved_at, mut has_lost_generator, mut was_abandoned) = (start, false, false);
        loop {
            let progress = tokio::select! {
                progress = self.generator.next() => Some(progress),
                () = self.interrupt.cancelled(), if abandon_at.is_none() => {
                    abandon_at = Some(Instant::now() + GRACE);
                    None
                }
                () = sleep_until(self.deadline.unwrap_or(start)), if self.deadline.is_some() && abandon_at.is_none() => {
                    abandon_at = Some(Instant::now() + GRACE);
                    None
                }
                () = sleep_until(abandon_at.unwrap_or(start)), if abandon_at.is_some() => {
                    self.generator.abandon();
                    was_abandoned = true;
                    abandon_at = abandon_at.map(|at| at + 100 * GRACE);
                    None
                }
            };
            if let Some(mut progress) = progress {
                self.replies.iter_mut().for_each(|replies| replies.screen(&mut progress.tick));
                let losses = self.generator.losses();
                has_lost_generator |= !losses.is_empty();
                self.note(losses, listener);
                let elapsed = progress.tick.elapsed;
                judge.tick(&progress.tick);
                sampler.tick(&progress.tick);
                listener(Event::Tick { elapsed, requests: judge.total().requests, in_flight: progress.tick.in_flight });
                self.failure = progress.failure.or(self.failure.take());
                self.has_warned |= judge.total().requests.succeeded > 0;
                if !judge.has_answered() {
                    self.warn_early(judge.total(), elapsed, progress.is_last, listener);
                }

                // The last moments of a stage join the interval before them, rather than make a sliver of their own.
                let near_end = elapsed.abs_diff(judge.window()) < interval / 2;
                if progress.is_last || (elapsed >= interval_end && !near_end) {
                    interval_end = interval * (elapsed.div_duration_f64(interval).round() as u32 + 1);
                    let observation = self.observe(listener).await;
                    judge.end_interval(&observation);
                    if let Some(mut sample) = sampler.end_interval(&observation, progress.is_last) {
                        sample.observer_health = self.observers.health();
                        listener(Event::Sampled(&sample));
                        self.report.samples.extend(stage.kind.is_measured().then_some(sample));
                        if saved_at.elapsed() > CHECKPOINT {
                            saved_at = Instant::now();
                            listener(Event::Midway(&self.report));
                        }
                    }
                }
                if progress.is_last {
                    break;
                }
            }
            let is_down = !judge.has_answered() && start.elapsed() >= DOWN && judge.total().never_connected();
            let must_leave =
                (self.interrupt.is_cancelled() || is_down || has_lost_generator).then_some(Leaving::Withdraw);
            if let Some(leaving) = must_leave.or_else(|| judge.leaving()).filter(|_| !has_left) {
                has_left = true;
                self.generator.leave(leaving);
                judge.left_at(start.elapsed());
            }
        }

        if stage.kind.is_measured() {
            self.cpu += own_cpu_time().saturating_sub(cpu_before);
        }
        self.baseline = judge.baseline().cloned();
        let mut judged = judge.finish(name, started_at, self.generator.parts());
        let is_interrupted = abandon_at.is_some() && self.interrupt.is_cancelled();
        if is_interrupted || (was_abandoned && judged.record.stable) {
            let reason = if is_interrupted { "interrupted" } else { "the budget ended before its replies had come" };
            (judged.record.stable, judged.record.reason) = (false, Some(reason.to_owned()));
        }
        if !judged.record.stable {
            self.generator.shed();
        }
        self.report.stages.push(judged.record.clone());
        judged
    }

    /// No load, but the observers stay on: a target may still be killed for the memory that the load left it with.
    pub async fn cool_down(&mut self, duration: Duration, listener: Listener<'_>) {
        let (started_at, start) = (Timestamp::now(), Instant::now());
        self.interrupt.run_until_cancelled(sleep(duration)).await;
        self.observe(listener).await;
        self.report.stages.push(StageRecord {
            name: StageKind::Cooldown.name().to_owned(),
            kind: StageKind::Cooldown,
            started_at,
            ended_at: started_at + start.elapsed(),
            planned_seconds: duration.as_secs_f64(),
            window_seconds: start.elapsed().as_secs_f64(),
            stable: true,
            ..StageRecord::default()
        });
    }

    /// Takes one more reading, so that a restart in the last second still voids the run.
    pub async fn finish(&mut self, listener: Listener<'_>) {
        if !self.must_stop() {
            if self.failure.as_ref().is_some_and(|failure| failure.class().is_lost_connection()) {
                self.interrupt.run_until_cancelled(sleep(DEATH_NOTICE)).await;
            }
            let mut incidents = self.observers.finish().await;
            self.drop_intended(&mut incidents);
            self.note(incidents, listener);
        }
    }

    async fn observe(&mut self, listener: Listener<'_>) -> Observation {
        let mut observation = self.observers.observe().await;
        self.drop_intended(&mut observation.incidents);
        listener(Event::Observed(&observation.components));
        self.note(observation.incidents.clone(), listener);
        observation
    }

    fn drop_intended(&self, incidents: &mut Vec<Incident>) {
        let is_intended =
            |incident: &Incident| self.faulted.iter().any(|service| self.observers.concerns(incident, service));
        incidents.retain(|incident| incident.kind == IncidentKind::OomKill || !is_intended(incident));
    }

    fn note(&mut self, incidents: Vec<Incident>, listener: Listener<'_>) {
        for incident in incidents {
            listener(Event::Notice(&incident.to_string()));
            self.report.incidents.push(incident);
        }
    }

    /// Says once, and early, that the target is not working at all.
    fn warn_early(&mut self, total: &Tally, elapsed: Duration, is_last: bool, listener: Listener<'_>) {
        let failures = total.unexpected_failures();
        let notice = match &self.failure {
            _ if self.has_warned => return,
            _ if total.requests.outcomes() > failures => None,
            Some(failure) if failures > 0 && (is_last || elapsed >= Duration::from_secs(1)) => {
                Some(format!("every request so far has failed: {failure}"))
            }
            None if elapsed >= SILENCE => Some("the target has not answered any request yet".to_owned()),
            _ => return,
        };
        self.has_warned = true;
        notice.inspect(|notice| listener(Event::Notice(notice)));
    }
}
