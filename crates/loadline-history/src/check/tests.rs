//! A history for each finding, and near misses that must raise none. Times are milliseconds.

use std::time::Duration;

use loadline_core::{
    fault::{FaultKind, FaultRecord},
    moment::Moment,
    units::Ratio,
};

use super::judge;
use crate::{Code::*, *};

const OK: ReceiverReply = ReceiverReply::Answered(204);
const BUSY: ReceiverReply = ReceiverReply::Answered(503);

fn at(millis: u64) -> Moment {
    Moment::default() + Duration::from_millis(millis)
}

fn promises() -> Promises {
    let backoff = Backoff::Waits(vec![Duration::from_secs(2), Duration::from_secs(4)]);
    Promises {
        guarantee: Guarantee::AtLeastOnce,
        timeout: Duration::from_secs(10),
        reply_timeout: Duration::from_secs(5),
        lease: Duration::from_secs(60),
        reconcile_interval: Duration::from_secs(1),
        retry: Some(RetryPolicy {
            on: vec![429..=429, 500..=599],
            never: vec![400..=499],
            backoff,
            jitter: Ratio::percent(0.0),
        }),
    }
}

struct Story(History);

/// One accepted execution, `a`, watched for 30 s.
fn story() -> Story {
    let case = Case { script: vec![Scripted::ACCEPT], ended_at: Some(at(27_000)), ..Case::default() };
    Story(History { cases: vec![case], watched_until: at(30_000), ..History::default() })
        .trigger(Some("a"), TriggerOutcome::Accepted)
}

impl Story {
    fn trigger(mut self, id: Option<&str>, outcome: TriggerOutcome) -> Self {
        let trigger = Trigger { started_at: at(0), ended_at: at(10), outcome, status_code: None, error: None };
        self.0.executions.push(Execution { id: id.map(Id::from), trigger: Some(trigger), ..Execution::default() });
        self
    }

    fn callback(mut self, id: &str, arrived: u64, ended: u64, reply: ReceiverReply) -> Self {
        let request = self.0.callbacks.len() as u32;
        self.0.callbacks.push(Callback {
            execution_id: id.into(),
            other_id: None,
            attempt_id: Some(request.to_string().into()),
            request,
            case: 0,
            by_token: true,
            signature: Signature::Valid,
            digest: 1,
            arrived_at: at(arrived),
            ended_at: Some(at(ended)),
            reply,
        });
        self
    }

    fn attempt(self, arrived: u64, reply: ReceiverReply) -> Self {
        self.callback("a", arrived, arrived + 1, reply)
    }

    fn last(mut self, change: impl FnOnce(&mut Callback)) -> Self {
        change(self.0.callbacks.last_mut().unwrap());
        self
    }

    fn status(self, state: State, seen: u64) -> Self {
        let text = format!("{state:?}").into();
        let status = Status { state, text, seen_at: at(seen), pending_at: None, polled: true };
        self.with(|history| history.executions[0].status = Some(status))
    }

    fn fault(self, began: u64, ended: u64, landed: bool) -> Self {
        let [scenario, service] = ["", "one"].map(str::to_owned);
        let fault = FaultRecord {
            scenario,
            kind: FaultKind::Kill,
            service,
            landed,
            began_at: at(began),
            lifted_at: Some(at(ended)),
            ended_at: Some(at(ended)),
            target: String::new(),
        };
        self.with(|history| history.faults.push(fault))
    }

    fn with(mut self, change: impl FnOnce(&mut History)) -> Self {
        change(&mut self.0);
        self
    }

    fn judged(mut self) -> Judgement {
        self.0.settle_unknown_triggers(&self.0.callbacks.clone());
        judge(&self.0, &promises())
    }

    #[track_caller]
    fn raises(self, expected: &[Code]) {
        let judgement = self.judged();
        assert_eq!(judgement.findings.iter().map(|finding| finding.code).collect::<Vec<_>>(), expected);
        assert_eq!(judgement.summaries[0].counts.undecided, 0);
    }

    #[track_caller]
    fn stays_undecided(self) {
        let judgement = self.judged();
        assert_eq!((judgement.findings.len(), judgement.summaries[0].counts.undecided), (0, 1));
    }
}

#[test]
fn sound_deliveries_raise_nothing() {
    story().attempt(20, OK).status(State::Delivered, 30).raises(&[]);
    story().attempt(5, OK).raises(&[]);
    story().attempt(20, BUSY).attempt(2030, ReceiverReply::Dropped).attempt(6040, OK).raises(&[]);
    story().attempt(20, BUSY).attempt(2030, BUSY).attempt(6040, BUSY).status(State::Failed, 6100).raises(&[]);
    story().attempt(20, ReceiverReply::Answered(400)).status(State::Failed, 30).raises(&[]);
    story().callback("a", 20, 5020, ReceiverReply::HungUp).attempt(7010, OK).raises(&[]);
}

#[test]
fn silence_is_named_by_what_the_sender_claims() {
    story().raises(&[Lost]);
    story().status(State::Failed, 50).raises(&[Lost]);
    story().status(State::Missing, 29_000).raises(&[Lost]);
    story().status(State::Delivered, 50).raises(&[MissingCallback]);
    story().status(State::Pending, 29_000).raises(&[Lost]);
    story().attempt(20, OK).status(State::Pending, 29_000).raises(&[Stuck]);
}

#[test]
fn nothing_is_lost_before_it_is_overdue() {
    story().with(|history| history.watched_until = at(9000)).stays_undecided();
    story().attempt(20, OK).status(State::Pending, 9000).stays_undecided();
    story().attempt(19_000, BUSY).stays_undecided();
    story().fault(5, 100, true).stays_undecided();
    story().fault(5, 100, false).raises(&[Lost]);
}

#[test]
fn an_unreadable_request_hides_only_what_it_can_have_held() {
    let unreadable = |story: Story, arrived, is_batch| {
        let story = story.with(|it| it.strays.add_unreadable(StrayKind::Oversized, at(arrived), 0, is_batch));
        let judgement = story.judged();
        (judgement.findings.len(), judgement.summaries[0].counts.undecided)
    };
    let three = || story().trigger(Some("b"), TriggerOutcome::Accepted).trigger(Some("c"), TriggerOutcome::Accepted);
    assert_eq!(unreadable(story(), 20, false), (0, 1));
    assert_eq!(unreadable(three(), 20, false), (2, 1));
    assert_eq!(unreadable(three(), 20, true), (0, 3));
    let later = story().with(|history| history.executions[0].trigger.as_mut().unwrap().started_at = at(5));
    assert_eq!(unreadable(later, 2, true), (1, 0));
}

#[test]
fn a_draining_backlog_is_not_a_loss() {
    let behind = |arrived| story().trigger(Some("b"), TriggerOutcome::Accepted).callback("b", arrived, arrived, OK);
    behind(29_000).stays_undecided();
    behind(15_000).raises(&[Lost]);
    let in_another_case = |history: &mut History| {
        history.cases.push(history.cases[0].clone());
        history.executions[1].case = 1;
    };
    behind(29_000).with(in_another_case).stays_undecided();
}

#[test]
fn a_trigger_that_is_given_an_earlier_id_is_lost() {
    story().attempt(20, OK).trigger(Some("a"), TriggerOutcome::Accepted).raises(&[Lost]);
}

#[test]
fn a_sender_that_hangs_up_owes_a_retry_unless_it_promises_at_most_once() {
    let codes = |guarantee| {
        let promises = Promises { guarantee, retry: None, ..promises() };
        let findings = judge(&story().attempt(20, ReceiverReply::HungUp).0, &promises).findings;
        findings.iter().map(|finding| finding.code).collect::<Vec<_>>()
    };
    assert_eq!((codes(Guarantee::AtLeastOnce), codes(Guarantee::AtMostOnce)), (vec![RetryCount], vec![]));
}

#[test]
fn a_fault_excuses_only_a_loss_that_it_could_have_caused() {
    let promises = Promises { guarantee: Guarantee::AtMostOnce, lease: Duration::from_secs(1), ..promises() };
    let severity = |story: Story| judge(&story.0, &promises).findings[0].severity;
    assert_eq!(severity(story().fault(500, 600, true)), Severity::Warning);
    assert_eq!(severity(story().fault(3000, 3100, true)), Severity::Critical);
    let behind = story().trigger(Some("b"), TriggerOutcome::Accepted).callback("b", 2500, 2501, OK);
    assert_eq!(severity(behind.fault(3000, 3100, true)), Severity::Warning);
}

#[test]
fn a_fault_adds_only_its_length_and_a_lease_to_the_timeout() {
    let promises = Promises { lease: Duration::from_secs(1), ..promises() };
    let overdue = |at| judge(&story().fault(5, 2000, true).attempt(at, OK).0, &promises).summaries[0].counts.overdue;
    assert_eq!([12_900, 13_100].map(overdue), [0, 1]);
}

#[test]
fn a_trigger_that_was_answered_after_the_fault_is_part_of_its_backlog() {
    let judgement = story().fault(0, 5, true).attempt(705, OK).judged();
    assert_eq!(judgement.recoveries[0].drain_ms, Some(700.0));
}

#[test]
fn attempts_on_a_closed_port_are_counted_in_the_database() {
    let tried = |times| {
        let stored = Stored { attempts: vec![StoredAttempt::default(); times], ..Stored::default() };
        story().status(State::Failed, 6100).with(|history| {
            history.cases[0].script.clear();
            history.executions[0].stored = Some(stored.into());
        })
    };
    tried(3).raises(&[]);
    tried(4).raises(&[RetryCount]);
}

#[test]
fn only_an_accepted_trigger_is_owed() {
    let other = |id, outcome| story().attempt(20, OK).trigger(id, outcome);
    other(None, TriggerOutcome::Refused).raises(&[]);
    other(None, TriggerOutcome::Unknown).raises(&[]);
    other(None, TriggerOutcome::Unknown).callback("b", 30, 31, OK).raises(&[]);
    other(None, TriggerOutcome::Unknown)
        .callback("b", 30, 31, OK)
        .callback("c", 40, 41, OK)
        .raises(&[UnknownExecution]);
    other(None, TriggerOutcome::Unknown).callback("b", 30, 31, OK).callback("b", 40, 41, OK).raises(&[Duplicate]);
    other(Some("b"), TriggerOutcome::Refused).callback("b", 30, 31, OK).raises(&[UnknownExecution]);
}

#[test]
fn a_trigger_that_a_callback_settles_is_held_to_the_same_promises() {
    let settled = || story().with(|history| history.executions.clear()).trigger(None, TriggerOutcome::Unknown);
    settled().attempt(20, OK).status(State::Delivered, 30).raises(&[]);
    settled().attempt(20, OK).status(State::Pending, 29_000).raises(&[Stuck]);
    settled().attempt(20, OK).status(State::Failed, 30).raises(&[StatusContradiction]);
    settled().attempt(20, BUSY).raises(&[RetryCount]);
    // Its wait is a guess, so it cannot show that a backlog is draining.
    story().trigger(None, TriggerOutcome::Unknown).callback("b", 29_000, 29_001, OK).raises(&[Lost]);
}

#[test]
fn a_callback_settles_a_trigger_of_any_case_that_shares_its_url() {
    let in_second_case = |inbox| {
        story().attempt(20, OK).trigger(None, TriggerOutcome::Unknown).callback("b", 30, 31, OK).with(|history| {
            history.cases.push(Case { inbox, ..history.cases[0].clone() });
            history.executions[1].case = 1;
        })
    };
    in_second_case(0).raises(&[]);
    in_second_case(1).raises(&[UnknownExecution]);
}

#[test]
fn a_fire_is_unknown_only_if_a_later_listing_left_it_out() {
    let listed = |millis| {
        let recurrence = Recurrence { every: Duration::from_secs(5), from: at(1), until: at(1), listed_at: at(millis) };
        let story = story().attempt(20, OK).callback("fire", 5050, 5051, OK);
        story.with(|history| history.cases[0].recurrence = Some(recurrence))
    };
    listed(6000).raises(&[UnknownExecution]);
    let judgement = listed(4000).judged();
    assert_eq!((judgement.findings.len(), judgement.strays.counts[&StrayKind::Unlisted]), (0, 1));
}

#[test]
fn an_unsigned_stray_is_only_counted() {
    let stray = story().attempt(20, OK).callback("b", 30, 31, OK).last(|it| it.signature = Signature::Missing);
    let judgement = stray.judged();
    assert_eq!((judgement.findings.len(), judgement.strays.counts[&StrayKind::Unsigned]), (0, 1));
}

#[test]
fn repeats_after_a_success_are_duplicates() {
    story().attempt(20, OK).attempt(40, OK).attempt(60, OK).raises(&[Duplicate]);
    story().callback("a", 20, 500, OK).attempt(40, OK).raises(&[Duplicate, Overlap]);
    story().attempt(20, OK).status(State::Delivered, 30).attempt(40, OK).raises(&[Duplicate, AfterTerminal]);
    story().attempt(20, OK).attempt(28_000, OK).raises(&[Duplicate, LateDuplicate]);
}

#[test]
fn a_fault_explains_a_duplicate_only_where_it_struck_and_the_guarantee_allows() {
    let repeated = || story().attempt(20, OK).attempt(9000, OK);
    let verdict = |judgement: Judgement| (judgement.findings[0].severity, judgement.findings[0].explained_by);
    assert_eq!(verdict(repeated().fault(25, 100, true).judged()), (Severity::Warning, Some(0)));
    for unexplained in [repeated().fault(25, 100, false), repeated().fault(5000, 6000, true)] {
        assert_eq!(verdict(unexplained.judged()), (Severity::Critical, None));
    }
    assert_eq!(verdict(repeated().attempt(20_000, OK).fault(25, 100, true).judged()), (Severity::Critical, None));
    let exactly = Promises { guarantee: Guarantee::ExactlyOnce, ..promises() };
    assert_eq!(verdict(judge(&repeated().fault(25, 100, true).0, &exactly)), (Severity::Critical, None));
}

#[test]
fn each_callback_is_held_to_its_signature_ids_and_payload() {
    for signature in [Signature::Missing, Signature::Malformed, Signature::Wrong, Signature::Stale] {
        story().attempt(20, OK).last(|it| it.signature = signature).raises(&[InvalidSignature]);
    }
    story().attempt(20, OK).last(|it| it.other_id = Some("b".into())).raises(&[IdMismatch]);
    story().callback("b", 20, 21, OK).last(|it| it.other_id = Some("a".into())).raises(&[IdMismatch]);
    let retried = || story().attempt(20, BUSY).attempt(2030, OK);
    retried().last(|it| it.digest = 2).raises(&[PayloadChange]);
    retried().last(|it| it.attempt_id = Some("0".into())).raises(&[RepeatedAttemptId]);
    let batch = story().attempt(20, OK).trigger(Some("b"), TriggerOutcome::Accepted).callback("b", 20, 21, OK);
    batch.last(|it| (it.request, it.attempt_id) = (0, Some("0".into()))).raises(&[]);
}

#[test]
fn the_status_must_agree_with_the_receiver_and_the_database() {
    story().attempt(20, OK).status(State::Failed, 30).raises(&[StatusContradiction]);
    story().attempt(20, ReceiverReply::Answered(400)).status(State::Delivered, 30).raises(&[StatusContradiction]);
    let stored = |read| {
        let stored = Stored { read_at: at(read), status: Some("Pending".into()), ..Stored::default() };
        let story = story().attempt(20, OK).status(State::Delivered, 30);
        story.with(|history| history.executions[0].stored = Some(stored.into()))
    };
    stored(40).raises(&[DatabaseMismatch]);
    stored(25).raises(&[]);
}

#[test]
fn retries_follow_the_policy() {
    story().attempt(20, BUSY).raises(&[RetryCount]);
    story().attempt(20, ReceiverReply::Answered(429)).status(State::Failed, 30).raises(&[RetryCount]);
    story().attempt(20, ReceiverReply::Answered(400)).attempt(2030, OK).raises(&[RetryCount]);
    story().attempt(20, BUSY).attempt(2030, BUSY).attempt(6040, BUSY).attempt(9000, BUSY).raises(&[RetryCount]);
    story().attempt(20, BUSY).attempt(500, OK).raises(&[RetryTiming]);
    story().attempt(20, BUSY).attempt(4000, OK).raises(&[RetryTiming]);
    story().attempt(20, BUSY).attempt(9000, OK).fault(1000, 1100, true).raises(&[]);
    let closed = || story().with(|history| history.cases[0].script.clear());
    closed().status(State::Failed, 6100).raises(&[]);
    closed().status(State::Failed, 100).raises(&[RetryCount]);
    closed().status(State::Pending, 29_000).raises(&[Stuck]);
}

#[test]
fn a_recurring_job_fires_once_at_each_due_time() {
    let fired = |times: &[u64]| {
        let recurrence =
            Recurrence { every: Duration::from_secs(5), from: at(1), until: at(10_000), listed_at: at(29_000) };
        let mut story = story().attempt(20, OK).with(|history| history.cases[0].recurrence = Some(recurrence));
        for (number, &time) in times.iter().enumerate() {
            let (id, times) = (number.to_string(), SenderTimes { scheduled_at: Some(at(time)), ..Default::default() });
            story.0.executions.push(Execution { id: Some(id.as_str().into()), times, ..Execution::default() });
            story = story.callback(&id, time + 50, time + 51, OK);
        }
        story
    };
    fired(&[5000, 10_000]).raises(&[]);
    fired(&[5000, 10_000, 15_000]).raises(&[]);
    fired(&[10_000]).raises(&[MissedFire]);
    fired(&[5000, 5000, 10_000]).raises(&[ExtraFire]);
    fired(&[5000, 7000, 10_000]).raises(&[ExtraFire]);
}

#[test]
fn a_finding_names_its_execution_and_shows_its_timeline() {
    let finding = story().attempt(20, OK).attempt(40, OK).judged().findings.remove(0);
    assert_eq!(finding.execution_id.as_deref(), Some("a"));
    let expected = [
        "trigger sent",
        "trigger accepted",
        "callback 1 arrived, attempt id 0",
        "callback 1 answered with 204",
        "callback 2 arrived, attempt id 1",
        "callback 2 answered with 204",
        "watch ended",
    ];
    assert_eq!(finding.timeline.iter().map(|happening| &happening.what).collect::<Vec<_>>(), expected);
}

#[test]
fn formulas_give_the_stated_differences_and_leave_out_warm_ups() {
    let attempt = |id: &str, started, finished| StoredAttempt {
        attempt_id: Some(id.into()),
        status_code: None,
        started_at: Some(at(started)),
        finished_at: Some(at(finished)),
    };
    let attempts = vec![attempt("0", 18, 23), attempt("1", 2028, 2035)];
    let story = story().attempt(20, BUSY).attempt(2030, OK).status(State::Delivered, 2100);
    let story = story.trigger(Some("b"), TriggerOutcome::Accepted).callback("b", 900, 901, OK).with(|history| {
        history.executions[0].times.created_at = Some(at(4));
        history.executions[0].stored = Some(Stored { claimed_at: Some(at(15)), attempts, ..Stored::default() }.into());
        history.executions[1].warmup = true;
    });
    let mut reclaimed = Story(story.0.clone());
    reclaimed.0.executions[0].stored.as_mut().unwrap().claimed_at = Some(at(2025));
    assert!(!reclaimed.judged().summaries[0].timings.contains_key(&Measure::QueueWait));
    let summary = story.judged().summaries.remove(0);
    let means: Vec<_> = summary.timings.iter().map(|(measure, timing)| (measure.name(), timing.mean)).collect();
    let expected = [
        ("api_trigger_latency_ms", 10.0),
        ("queue_wait_ms", 11.0),
        ("claim_to_dispatch_ms", 3.0),
        ("terminal_persistence_lag_ms", 69.0),
        ("end_to_end_delivery_ms", 20.0),
        ("webhook_rtt_ms", 6.0),
        ("receiver_processing_ms", 1.0),
        ("retry_backoff_actual_ms", 2005.0),
        ("retry_backoff_error_ms", 5.0),
    ];
    assert_eq!(means, expected);
    assert_eq!((summary.retry_rate, summary.success_rate), (Ratio::of(1, 2), Ratio::of(2, 2)));
}

#[test]
fn a_redelivery_after_a_fault_has_a_wait_but_no_backoff_error() {
    let story = story().attempt(20, ReceiverReply::HungUp).attempt(9000, OK).fault(15, 100, true);
    let timings = story.judged().summaries.remove(0).timings;
    assert!(timings.contains_key(&Measure::RetryBackoffActual) && !timings.contains_key(&Measure::RetryBackoffError));
}

#[test]
fn a_hundred_thousand_clean_executions_raise_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut story = story().attempt(20, OK);
    for number in 1..100_000 {
        let (id, arrived) = (format!("execution-{number}"), random.u64(1..4000));
        story = story.trigger(Some(&id), TriggerOutcome::Accepted);
        story = match number % 10 {
            0 => story.callback(&id, arrived, arrived + 1, BUSY).callback(&id, arrived + 2005, arrived + 2006, OK),
            _ => story.callback(&id, arrived, arrived + random.u64(..50), OK),
        };
    }
    story.0.callbacks.sort_by_key(|callback| callback.arrived_at);
    let judgement = story.judged();
    assert_eq!((judgement.findings.len(), judgement.summaries[0].counts.delivered), (0, 100_000));
}

/// A poll every 200 ms. Each spell gives the time at which it ends, and its leaders.
fn led_by(spells: &[(u64, &[&str])]) -> Story {
    let poll = |millis| {
        let leaders = spells.iter().find(|(until, _)| millis < *until)?.1.iter().map(|name| (*name).to_owned());
        Some(LeaderPoll { case: 0, at: at(millis), leaders: Some(leaders.collect()), silent: Vec::new() })
    };
    story().with(|history| history.polls = (0..).step_by(200).map_while(poll).collect())
}

#[test]
fn two_leaders_are_a_finding_once_they_outlast_a_handover() {
    led_by(&[(1000, &["one"]), (1600, &["one", "two"]), (5000, &["two"])]).attempt(20, OK).raises(&[]);
    led_by(&[(1000, &["one"]), (2200, &["one", "two"])]).attempt(20, OK).fault(900, 3000, true).raises(&[TwoLeaders]);
}

#[test]
fn no_leader_is_a_finding_a_timeout_after_the_last_fault() {
    let leaderless = || led_by(&[(1000, &["one"]), (15_000, &[])]).attempt(20, OK);
    leaderless().raises(&[NoLeader]);
    leaderless().fault(900, 8000, true).raises(&[]);
}

#[test]
fn a_fault_is_timed_to_failover_recovery_and_drain() {
    let story = || led_by(&[(1200, &["one"]), (2600, &[]), (9000, &["two"])]);
    let times = |story: Story| story.judged().recoveries[0];
    let expected =
        FaultRecovery { hit_leader: true, failover_ms: Some(1600.0), recovery_ms: Some(600.0), drain_ms: Some(3000.0) };
    assert_eq!(times(story().attempt(5000, OK).fault(1000, 2000, true)), expected);
    assert_eq!(times(story().fault(1000, 2000, true)), FaultRecovery { drain_ms: None, ..expected });
    assert_eq!(times(story().attempt(5000, OK).fault(1000, 2000, false)), FaultRecovery::default());
}

#[test]
fn a_failover_is_timed_from_when_the_leader_was_last_seen() {
    let of = |spells| led_by(spells).fault(1000, 8000, true).judged().recoveries[0];
    assert_eq!(of(&[(1900, &["one"]), (2600, &[]), (9000, &["two"])]).failover_ms, Some(800.0));
    let never = of(&[(1100, &["one"]), (8000, &[]), (9000, &["one"])]);
    assert_eq!((never.hit_leader, never.failover_ms), (true, None));
    let follower = of(&[(9000, &["two"])]);
    assert_eq!((follower.hit_leader, follower.failover_ms), (false, None));
}

#[test]
fn a_healthy_delivery_may_wait_only_so_long_beside_a_neighbour() {
    let beside = || story().with(|history| history.cases[0].patience = Some(Duration::from_secs(2)));
    beside().attempt(1900, OK).raises(&[]);
    beside().attempt(2100, OK).raises(&[NeighbourDelay]);
}
