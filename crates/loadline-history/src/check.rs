//! The checker: a pure function from a history and a sender's promises to findings.

mod callbacks;
mod fate;
mod leadership;
mod schedule;
mod silence;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::{HashMap, HashSet};

use loadline_core::moment::Moment;

use self::silence::Silence;
use crate::{
    Callback, Code, Delivery, FaultRecovery, Finding, Guarantee, History, Index, Promises, Severity, StrayKind, Strays,
    Summary, TriggerOutcome, recovery, summary::Summing,
};

#[derive(Debug, Clone, Default)]
pub struct Judgement {
    /// Critical ones first.
    pub findings: Vec<Finding>,
    /// One for each case of the history.
    pub summaries: Vec<Summary>,
    /// Whether a backlog was still being delivered when the watch ended. All cases may share the sender's one queue.
    pub draining: bool,
    pub strays: Strays,
    /// One for each fault of the history.
    pub recoveries: Vec<FaultRecovery>,
}

/// A finding, before it is given its execution and timeline.
struct Breach {
    code: Code,
    evidence: String,
    explained_by: Option<usize>,
}

struct Checker<'a> {
    history: &'a History,
    promises: &'a Promises,
    silence: Silence,
    /// The requests whose attempt id an earlier request had used.
    reused: HashSet<u32>,
    /// Those of the execution in hand.
    breaches: Vec<Breach>,
    findings: Vec<Finding>,
}

pub fn judge(history: &History, promises: &Promises) -> Judgement {
    let index = Index::new(history);
    let mut checker = Checker {
        history,
        promises,
        silence: Silence::of(history, &index, promises),
        reused: reused_attempt_ids(history),
        breaches: Vec::new(),
        findings: Vec::new(),
    };
    let mut sums: Vec<_> = history.cases.iter().map(|_| Summing::default()).collect();
    let mut fires = schedule::Fires::default();
    for (position, delivery) in index.deliveries().enumerate() {
        checker.each_callback(delivery.callbacks);
        checker.repeats(delivery);
        checker.scheduled(delivery, &mut fires);
        let decided = match delivery.outcome() {
            TriggerOutcome::Accepted if index.repeats_an_id(position) => {
                checker.breach(Code::Lost, "the sender accepted it under the id of an earlier trigger");
                true
            }
            TriggerOutcome::Unknown if delivery.callbacks.is_empty() => true,
            // A callback shows that the sender took a trigger whose reply was lost.
            TriggerOutcome::Accepted | TriggerOutcome::Unknown => checker.fate(delivery, position),
            TriggerOutcome::Refused => {
                if !delivery.callbacks.is_empty() {
                    checker.breach(Code::UnknownExecution, "the sender refused its trigger, and delivered it anyway");
                }
                true
            }
        };
        sums[delivery.execution.case as usize].add(delivery, !decided, history, promises);
        checker.file(delivery);
    }
    checker.missed_fires(&fires);
    checker.leadership();

    let mut strays = history.strays.clone();
    for callbacks in index.unknown() {
        let mut count = |kind| callbacks.iter().for_each(|callback| strays.add(kind, callback.arrived_at));
        match callbacks.iter().find(|callback| callback.is_authentic()) {
            Some(authentic) if history.may_be_unlisted_fire(authentic) => count(StrayKind::Unlisted),
            Some(authentic) => checker.unknown(authentic, callbacks),
            None => count(StrayKind::Unsigned),
        }
    }
    let Checker { mut findings, silence: Silence { draining, .. }, .. } = checker;
    findings.sort_by_key(|finding| (finding.severity, finding.code));
    let recoveries = recovery::of_each(history, &index);
    Judgement { recoveries, findings, summaries: sums.into_iter().map(Summing::finish).collect(), draining, strays }
}

fn reused_attempt_ids(history: &History) -> HashSet<u32> {
    let mut first_use = HashMap::with_capacity(history.callbacks.len());
    let reused = history.callbacks.iter().filter(|callback| {
        let id = callback.attempt_id.as_deref();
        id.is_some_and(|id| *first_use.entry(id).or_insert(callback.request) != callback.request)
    });
    reused.map(|callback| callback.request).collect()
}

impl Checker<'_> {
    fn breach(&mut self, code: Code, evidence: impl Into<String>) {
        self.breach_unless(None, code, evidence);
    }

    /// Keeps one breach of each code: the first, or the first that nothing explains.
    fn breach_unless(&mut self, explained_by: Option<usize>, code: Code, evidence: impl Into<String>) {
        let breach = Breach { code, evidence: evidence.into(), explained_by };
        match self.breaches.iter_mut().find(|earlier| earlier.code == code) {
            Some(earlier) if earlier.explained_by.is_some() && explained_by.is_none() => *earlier = breach,
            Some(_) => {}
            None => self.breaches.push(breach),
        }
    }

    /// A fault explains only what the sender's guarantee allows it to cause.
    fn excuse(&self, guarantee: Guarantee, from: Moment, until: Moment) -> Option<usize> {
        self.history.fault_during(from, until).filter(|_| self.promises.guarantee == guarantee)
    }

    fn unknown(&mut self, authentic: &Callback, callbacks: &[&Callback]) {
        let execution =
            super::Execution { case: authentic.case, id: Some(authentic.execution_id.clone()), ..Default::default() };
        self.breach(Code::UnknownExecution, "it came from the sender, but no trigger or schedule accounts for its id");
        self.each_callback(callbacks);
        self.file(Delivery { execution: &execution, case: &self.history.cases[authentic.case as usize], callbacks });
    }

    /// Turns the breaches in hand into findings on `delivery`.
    fn file(&mut self, delivery: Delivery) {
        if self.breaches.is_empty() {
            return;
        }
        let timeline = timeline::of(delivery, self.history);
        self.findings.extend(self.breaches.drain(..).map(|Breach { code, evidence, explained_by }| Finding {
            code,
            severity: match explained_by.is_some() || matches!(code, Code::RetryTiming | Code::NeighbourDelay) {
                true => Severity::Warning,
                false => Severity::Critical,
            },
            scenario: delivery.case.scenario.clone(),
            case: delivery.execution.case,
            execution_id: delivery.execution.id.clone(),
            evidence,
            explained_by,
            timeline: timeline.clone(),
        }));
    }
}
