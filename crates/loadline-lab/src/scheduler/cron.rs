//! When a job fires, and the leader's loop that turns fires into executions.

use std::{
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};
use sha2::{Digest, Sha256};

use super::{
    Scheduler,
    defect::Defect,
    every,
    leader::Office,
    new_id,
    store::{Cursor, NewExecution},
};

/// Of one job. A longer backlog is caught up over several ticks.
const MAX_FIRES_PER_TICK: usize = 100;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn parse(expression: &str, zone: &str) -> Result<Self, String> {
        if expression.split_whitespace().count() != 5 {
            return Err("a cron expression has five fields: minute, hour, day, month and weekday".into());
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(expression).map_err(|error| format!("invalid cron expression: {error}"))?;
        let zone = if zone.is_empty() { Ok(TimeZone::UTC) } else { TimeZone::get(zone) };
        Ok(Self { cron, zone: zone.map_err(|_| "unknown timezone; give an IANA name, such as Europe/Paris")? })
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        Some(self.cron.find_next_occurrence(&whole_second, false).ok()?.timestamp())
    }

    /// The fires from `first` up to `now`, and the one that follows them.
    fn due(&self, first: Timestamp, now: Timestamp) -> (Vec<Timestamp>, Option<Timestamp>) {
        let mut fires = iter::successors(Some(first), |&fire| self.next_after(fire)).peekable();
        let due = iter::from_fn(|| fires.next_if(|&fire| fire <= now)).take(MAX_FIRES_PER_TICK).collect();
        (due, fires.next())
    }
}

/// The same for whoever computes it, so that a fire which is stored twice is still one execution.
fn fire_id(job_id: &str, fire: Timestamp) -> String {
    let digest = Sha256::digest(format!("{job_id} {fire}"));
    uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid().to_string()
}

pub(super) async fn tick(scheduler: Arc<Scheduler>) {
    let mut ticks = every(scheduler.args.tick_interval);
    loop {
        ticks.tick().await;
        if let Some(office) = scheduler.leadership.office() {
            let started = Instant::now();
            if fire_due_jobs(&scheduler, office).await.is_err() {
                scheduler.metrics.tick_errors.inc();
            }
            scheduler.metrics.ticks.inc();
            scheduler.metrics.tick_duration.observe(started.elapsed().as_secs_f64());
        }
    }
}

/// Cursors move only once their fires are stored, so an interrupted tick is simply done again.
async fn fire_due_jobs(scheduler: &Scheduler, office: Office) -> sqlx::Result<()> {
    let Scheduler { store, defects, .. } = scheduler;
    let now = Timestamp::now();
    let (mut executions, mut cursors) = (Vec::new(), Vec::new());
    for job in store.due_jobs(now).await? {
        let Ok(schedule) = Schedule::parse(&job.cron_expression, &job.timezone) else {
            scheduler.metrics.tick_errors.inc();
            continue;
        };
        let (fires, next) = schedule.due(job.next_fire_at, now);
        for (&fire, ordinal) in fires.iter().zip(job.fires + 1..) {
            let at_failover = office.term > 1 && fire <= office.since + Duration::from_secs(60);
            if defects.hits(Defect::SkipFire, ordinal) || (defects.has(Defect::SkipFiresAtFailover) && at_failover) {
                continue;
            }
            let execution = |id| NewExecution { id, job_id: job.id.clone(), fire: Some(fire), created_at: now };
            executions.push(execution(fire_id(&job.id, fire)));
            if defects.hits(Defect::DoubleFire, ordinal) {
                executions.push(execution(new_id()));
            }
        }
        cursors.push(Cursor { job_id: job.id, from: job.next_fire_at, to: next, fires: fires.len() });
    }
    if !cursors.is_empty() {
        scheduler.metrics.jobs_triggered.inc_by(store.emit(&executions).await?.len() as u64);
        scheduler.work.notify_one();
        store.advance(&cursors).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fires(expression: &str, zone: &str, after: &str, until: &str) -> Vec<String> {
        let schedule = Schedule::parse(expression, zone).unwrap();
        let first = schedule.next_after(after.parse().unwrap()).unwrap();
        schedule.due(first, until.parse().unwrap()).0.iter().map(|fire| fire.strftime("%d %T%.f").to_string()).collect()
    }

    #[test]
    fn fires_fall_on_whole_minutes_after_the_start_and_up_to_the_end() {
        let after = |start| fires("* * * * *", "", start, "2027-01-02T10:02:00Z");
        assert_eq!(after("2027-01-02T10:00:00Z"), ["02 10:01:00", "02 10:02:00"]);
        assert_eq!(after("2027-01-02T10:00:59.9Z"), ["02 10:01:00", "02 10:02:00"]);
    }

    #[test]
    fn a_time_that_daylight_saving_skips_fires_when_the_gap_ends() {
        let found = fires("30 2 * * *", "America/New_York", "2027-03-13T00:00Z", "2027-03-16T00:00Z");
        assert_eq!(found, ["13 07:30:00", "14 07:00:00", "15 06:30:00"]);
    }

    #[test]
    fn a_repeated_hour_fires_a_fixed_time_once_and_an_interval_throughout() {
        let night = |expression| fires(expression, "America/New_York", "2027-11-07T04:59Z", "2027-11-07T07:00Z");
        assert_eq!(night("30 1 * * *"), ["07 05:30:00"]);
        assert_eq!(night("30 1,13 * * *"), ["07 05:30:00"]);
        assert_eq!(night("30 * * * *"), ["07 05:30:00", "07 06:30:00"]);
    }

    #[test]
    fn a_day_and_a_weekday_are_alternatives() {
        let found = fires("0 0 5 * MON", "UTC", "2027-01-01T00:00Z", "2027-01-12T00:00Z");
        assert_eq!(found, ["04 00:00:00", "05 00:00:00", "11 00:00:00"]);
    }

    #[test]
    fn a_long_backlog_resumes_where_the_tick_stopped() {
        let minute = |n: i64| Timestamp::from_second(60 * n).unwrap();
        let (due, next) = Schedule::parse("* * * * *", "UTC").unwrap().due(minute(0), minute(500));
        assert_eq!((due.last(), next), (Some(&minute(99)), Some(minute(100))));
    }
}
