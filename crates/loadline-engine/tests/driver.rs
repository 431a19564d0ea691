//! The stage driver, on a load source that sends nothing and a clock that is paused.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use loadline_core::{
    failure,
    record::{Report, Settings, StageKind},
    schedule::Load,
    search::{Search, SearchSettings, SearchStep},
    stage::{Judging, Leaving, Stage},
    tally::{OperationTally, Tally, Tick},
    units::Rate,
};
use loadline_engine::{Driver, LoadSource};
use loadline_load::Progress;
use loadline_observe::Observers;
use loadline_report::Event;
use tokio::time::{Instant, sleep, sleep_until};

const TICK: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Target {
    /// It answers this many a second, and refuses the rest.
    Limited(f64),
    Down,
    Hung,
}

struct Fake {
    target: Target,
    start: Instant,
    ticks: u32,
    rate: f64,
    duration: Duration,
    sent: u64,
    in_flight: u64,
    is_abandoned: bool,
}

impl LoadSource for Fake {
    fn begin(&mut self, stage: &Stage) -> std::time::Instant {
        (self.start, self.ticks, self.sent) = (Instant::now(), 0, 0);
        (self.rate, self.duration) = (stage.load.rate().unwrap().get(), stage.duration);
        self.start.into_std()
    }

    async fn next(&mut self) -> Progress {
        sleep_until(self.start + TICK * (self.ticks + 1)).await;
        self.ticks += 1;
        let (elapsed, mut tally) = (TICK * self.ticks, Tally::default());
        let due = (self.rate * elapsed.min(self.duration).as_secs_f64()).ceil() as u64;
        for number in 0..due.saturating_sub(std::mem::replace(&mut self.sent, due)) {
            match self.target {
                Target::Limited(rate) if (number as f64) < rate * TICK.as_secs_f64() => tally.succeed(TICK / 10),
                Target::Limited(_) => tally.fail(failure::Class::of_status(429)),
                Target::Down => tally.fail(failure::CONNECTION_REFUSED),
                Target::Hung => self.in_flight += 1,
            }
        }
        if self.is_abandoned {
            (0..std::mem::take(&mut self.in_flight)).for_each(|_| tally.fail(failure::UNFINISHED));
        }
        let (answered, in_flight) = (tally.requests.succeeded, self.in_flight);
        let operations = vec![OperationTally { tally, ..OperationTally::named("get") }];
        let tick = Tick { elapsed, operations, in_flight, standing: in_flight, answered };
        Progress { tick, failure: None, is_last: elapsed >= self.duration && in_flight == 0 }
    }

    fn leave(&mut self, _: Leaving) {
        self.duration = self.duration.min(TICK * self.ticks);
    }

    fn abandon(&mut self) {
        self.leave(Leaving::Withdraw);
        self.is_abandoned = true;
    }
}

async fn driver(target: Target) -> Driver<Fake> {
    let observers = Observers::start(Vec::new()).await.unwrap();
    let (start, duration) = (Instant::now(), Duration::ZERO);
    let fake = Fake { target, start, ticks: 0, rate: 0.0, duration, sent: 0, in_flight: 0, is_abandoned: false };
    let report = Report { settings: Settings { interval: SECOND, ..Settings::default() }, ..Report::default() };
    Driver::new(fake, observers, report, Default::default())
}

fn an_hour() -> Stage {
    Stage::new(StageKind::Stage, Load::Open(Rate::clamped(10.0)), 3600 * SECOND, Judging::Totals)
}

#[tokio::test(start_paused = true)]
async fn a_long_stage_is_counted_sampled_and_saved_as_it_goes() {
    let (mut driver, mut checkpoints) = (driver(Target::Limited(100.0)).await, 0);
    let mut count = |event: Event<'_>| checkpoints += u32::from(matches!(event, Event::Midway(_)));
    let record = driver.stage("stage", &an_hour(), &mut count).await.record;
    assert_eq!((record.stable, record.requests.succeeded), (true, 36_000));
    assert!((50..=60).contains(&checkpoints) && !driver.report.samples.is_empty(), "{checkpoints} checkpoints");
}

#[tokio::test(start_paused = true)]
async fn a_target_that_accepts_no_connection_is_left_after_five_seconds() {
    let record = driver(Target::Down).await.stage("stage", &an_hour(), &mut |_| {}).await.record;
    assert_eq!((record.stable, record.requests.failed), (false, 50));
}

#[tokio::test(start_paused = true)]
async fn an_interruption_gives_up_on_replies_after_half_a_second() {
    let (mut driver, began, stage, mut notices) = (driver(Target::Hung).await, Instant::now(), an_hour(), Vec::new());
    let interrupt = driver.interrupt.clone();
    let mut note =
        |event: Event<'_>| notices.extend(if let Event::Notice(text) = event { Some(text.to_owned()) } else { None });
    let press_ctrl_c = async {
        sleep(4 * SECOND + TICK / 2).await;
        interrupt.cancel();
    };
    let (judged, ()) = tokio::join!(driver.stage("stage", &stage, &mut note), press_ctrl_c);
    assert_eq!((judged.record.reason.as_deref(), judged.record.requests.failed), (Some("interrupted"), 40));
    assert!((45 * TICK..48 * TICK).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert_eq!(notices, ["the target has not answered any request yet"]);
}

#[tokio::test(start_paused = true)]
async fn a_search_finds_a_limiter_within_its_budget() {
    let (mut driver, began) = (driver(Target::Limited(300.0)).await, Instant::now());
    let mut search = Search::new(SearchSettings { budget: Some(120 * SECOND), ..SearchSettings::default() });
    let result = loop {
        match search.next_step() {
            SearchStep::Run(stage) => driver.search_stage(&mut search, &stage, began, &mut |_| {}).await,
            SearchStep::Restart => panic!("nothing can be restarted"),
            SearchStep::Done(result) => break result,
        }
    };
    let found = driver.report.stages[result.stable.unwrap()].achieved_rate;
    assert!((285.0..=303.0).contains(&found) && result.proof.is_some() && began.elapsed() < 120 * SECOND, "{found}");
}
