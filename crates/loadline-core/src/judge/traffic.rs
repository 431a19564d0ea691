//! Applies the rules on errors and timings: to all operations together, and to each operation and step.
//!
//! Every such rule allows a share of bad samples. "p95 ≤ 200 ms" allows 5% above 200 ms. That common form is what lets
//! one sequential test decide them all.

use std::time::Duration;

use super::{Baseline, baseline::LowLoad};
use crate::{
    chance,
    objective::{Objective, Slo},
    rules::{Breach, RelativeLatency, Rules, Signal},
    tally::{self, Counter, OperationTally, Quantile, Subject, Tally},
    units::{Percentile, Ratio, show_duration},
};

/// What the user did not state for an operation or step breaks only beyond chance. This is shared among them all.
const SIGNIFICANCE: f64 = 0.01;

/// One rule, applied to one tally.
#[derive(Debug)]
pub(super) struct Test {
    /// The same for the same rule throughout a stage.
    pub key: (Option<Subject>, usize),
    pub bad: u64,
    pub count: u64,
    pub allowed_share: f64,
    /// The rule is one on all operations, and was carried over to this one.
    pub is_implied: bool,
    pub breach: Option<Breach>,
}

impl Test {
    /// Takes back a breach of an error limit that may be chance.
    pub fn excuse_stray_errors(&mut self) {
        let may_be_chance = || chance::of_at_least((self.bad, self.count), self.allowed_share) > SIGNIFICANCE;
        self.breach.take_if(|breach| breach.signal == Signal::Errors && may_be_chance());
    }

    /// The bad samples beyond those allowed. Negative while there is room.
    pub fn excess(&self) -> f64 {
        self.bad as f64 - self.allowed_share * self.count as f64
    }
}

#[derive(Debug, Clone)]
enum Rule<'a> {
    Errors(Ratio),
    /// Requests that were sent again, because the server hung up on a connection in steady use.
    Dropped(Ratio),
    Objective(Objective),
    /// A limit that was worked out from low load.
    Relative(Objective, &'a LowLoad),
}

pub(super) fn traffic_breaches(
    rules: &Rules,
    baseline: Option<&Baseline>,
    operations: &[OperationTally],
) -> Vec<Breach> {
    breaches_of(tests(rules, baseline, operations))
}

/// An implied rule adds nothing when the stated one is broken too, and a flow's adds nothing to its step's.
pub(super) fn breaches_of(tests: Vec<Test>) -> Vec<Breach> {
    let (implied, stated): (Vec<_>, Vec<_>) = tests.into_iter().partition(|test| test.is_implied);
    let mut breaches: Vec<_> = stated.into_iter().filter_map(|test| test.breach).collect();
    for breach in implied.into_iter().rev().filter_map(|test| test.breach) {
        if !breaches.iter().any(|known| known.signal == breach.signal) {
            breaches.push(breach);
        }
    }
    breaches
}

pub(super) fn tests(rules: &Rules, baseline: Option<&Baseline>, operations: &[OperationTally]) -> Vec<Test> {
    let mut tests = Vec::new();
    let subjects: Vec<_> = tally::subjects(operations).collect();
    let mut apply = |subject: Option<&Subject>, tally: &Tally, stated: Vec<Rule>, implied: Vec<Rule>| {
        let all = stated.into_iter().map(|rule| (rule, false)).chain(implied.into_iter().map(|rule| (rule, true)));
        for (number, (rule, is_implied)) in all.enumerate() {
            let significance = is_implied.then_some(SIGNIFICANCE / subjects.len() as f64);
            tests.extend(rule.test((subject.cloned(), number), tally, significance));
        }
    };
    let low_load = |subject| baseline.and_then(|baseline| baseline.of(subject));
    let mut overall = stated(&Slo { objectives: rules.objectives.clone(), errors: Some(rules.errors) });
    overall.extend(low_load(None).and_then(|low_load| relative(rules, low_load)));
    apply(None, &tally::total(operations), overall, Vec::new());
    for (subject, OperationTally { tally, .. }) in subjects.iter().filter(|(_, it)| it.tally.requests.outcomes() > 0) {
        let is_the_total = operations.len() == 1 && subject.step.is_none();
        let implied = match rules.each_operation && !is_the_total {
            true => implied(rules, subject, low_load(Some(subject))),
            false => Vec::new(),
        };
        apply(Some(subject), tally, rules.slo_of(subject).map(stated).unwrap_or_default(), implied);
    }
    tests
}

fn stated<'a>(slo: &Slo) -> Vec<Rule<'a>> {
    let errors = slo.errors.into_iter().flat_map(|limit| [Rule::Errors(limit), Rule::Dropped(limit)]);
    errors.chain(slo.objectives.iter().cloned().map(Rule::Objective)).collect()
}

fn relative<'a>(rules: &Rules, low_load: &'a LowLoad) -> Option<Rule<'a>> {
    let limit = rules.relative_latency?.limit(low_load.at(Percentile::P95));
    Some(Rule::Relative(Objective::latency(Percentile::P95, limit), low_load))
}

/// The rules on all operations, as far as neither the subject nor its flow has its own. An objective on all of them
/// may be out of a slow one's reach at any load, so that one may also go as far as the relative rule would let it.
fn implied<'a>(rules: &Rules, subject: &Subject, low_load: Option<&'a LowLoad>) -> Vec<Rule<'a>> {
    let own = || rules.slo_of(subject).into_iter().chain(rules.operations.get(&subject.operation));
    let mut implied = Vec::new();
    implied.extend(own().all(|slo| slo.errors.is_none()).then_some(Rule::Errors(rules.errors)));
    if let Some(low_load) = low_load.filter(|_| !own().any(Slo::limits_latency)) {
        implied.extend(relative(rules, low_load));
        implied.extend(rules.latency_objectives().map(|objective| {
            let limit = objective.limit.max(RelativeLatency::DEFAULT.limit(low_load.at(objective.statistic)));
            Rule::Relative(Objective { limit, ..objective.clone() }, low_load)
        }));
    }
    implied
}

impl Rule<'_> {
    /// `None` with no samples. A `significance` marks an implied rule, and is what it takes to break it.
    fn test(&self, key: (Option<Subject>, usize), tally: &Tally, significance: Option<f64>) -> Option<Test> {
        let (bad, count, allowed_share) = match self {
            Self::Errors(limit) => (tally.unexpected_failures(), tally.requests.outcomes(), limit.get()),
            Self::Dropped(limit) => (tally.count(Counter::Dropped), tally.requests.outcomes(), limit.get()),
            Self::Objective(objective) | Self::Relative(objective, _) => {
                let samples = objective.metric.histogram(tally)?;
                let timeouts = if objective.metric.is_latency() { tally.count(Counter::Timeouts) } else { 0 };
                (samples.count_above(objective.limit).max(timeouts), samples.count(), objective.statistic.tail())
            }
        };
        let is_beyond_chance =
            |_: &Breach| significance.is_none_or(|most| chance::of_at_least((bad, count), allowed_share) < most);
        let breach = self.breach(tally, Ratio::of(bad, count)?).filter(is_beyond_chance).map(|breach| match &key.0 {
            Some(subject) => {
                Breach { detail: format!("{subject}: {}", breach.detail), subject: Some(subject.clone()), ..breach }
            }
            None => breach,
        });
        Some(Test { key, bad, count, allowed_share, is_implied: significance.is_some(), breach })
    }

    fn breach(&self, tally: &Tally, share: Ratio) -> Option<Breach> {
        let timed = |signal, objective: &Objective, detail| Breach {
            objective: Some(objective.clone()),
            ..Breach::new(signal, detail)
        };
        match self {
            Self::Errors(limit) | Self::Dropped(limit) if share <= *limit => None,
            Self::Errors(limit) => {
                let mostly = tally.commonest_error().map(|class| format!(" ({class})")).unwrap_or_default();
                Some(Breach::new(
                    Signal::Errors,
                    format!("{share} of requests failed{mostly}, over the limit of {limit}"),
                ))
            }
            Self::Dropped(limit) => Some(Breach::new(
                Signal::Errors,
                format!("the server hung up on {share} of requests, which had to be sent again; the limit is {limit}"),
            )),
            Self::Objective(objective @ Objective { metric, statistic, limit }) => {
                let found =
                    metric.quantile(tally, *statistic).filter(|found| found.value > *limit || found.at_least)?;
                let (key, limit) = (objective.key(), show_duration(*limit));
                Some(timed(
                    Signal::Slo,
                    objective,
                    format!("{key} was {}, against an objective of {limit}", show(found)),
                ))
            }
            Self::Relative(objective @ Objective { statistic, limit, .. }, low_load) => {
                let found = tally.latency_at(*statistic).filter(|found| found.value > *limit)?;
                let usual = show_duration(low_load.at(*statistic));
                low_load.has_lighter_tail_than(&tally.latency, *limit).then(|| {
                    timed(
                        Signal::Latency,
                        objective,
                        format!("{statistic} rose to {} from a baseline of {usual}", show(found)),
                    )
                })
            }
        }
    }
}

fn show(quantile: Quantile) -> String {
    format!("{}{}", if quantile.at_least { "at least " } else { "" }, show_duration(quantile.value))
}

/// Objectives with nothing to measure. A threshold never passes on no data.
pub(super) fn untested_objectives(rules: &Rules, operations: &[OperationTally]) -> Vec<Breach> {
    let untested = |subject: Option<&Subject>, objectives: &[Objective], tally: &Tally| {
        let objective = objectives.iter().find(|objective| objective.metric.histogram(tally).is_none())?;
        let detail = match subject {
            Some(subject) => format!("{subject}: no data for its {} objective", objective.metric),
            None => format!("no data for the {} objective", objective.metric),
        };
        Some(Breach {
            subject: subject.cloned(),
            objective: Some(objective.clone()),
            ..Breach::new(Signal::Slo, detail)
        })
    };
    // A stage of a sweep runs only some of its scenario's operations, and has a tally only for those.
    let each = tally::subjects(operations)
        .filter_map(|(subject, it)| untested(Some(&subject), &rules.slo_of(&subject)?.objectives, &it.tally));
    untested(None, &rules.objectives, &tally::total(operations)).into_iter().chain(each).collect()
}

/// The request that is most to blame for `breaches`: the one that failed most often, or else slowed most at the target.
pub(super) fn limiting_operation(
    baseline: Option<&Baseline>,
    operations: &[OperationTally],
    breaches: &[Breach],
) -> Option<Subject> {
    let first = breaches.iter().find(|breach| breach.signal >= Signal::Errors).or(breaches.first())?;
    // Latency that only the whole flow has exceeded may still be one step's doing.
    let is_suspect = |subject: &Subject| {
        first
            .subject
            .as_ref()
            .is_none_or(|named| named == subject || (named.step.is_none() && named.operation == subject.operation))
    };
    let blame = |subject: &Subject, tally: &Tally| {
        let usual = baseline.and_then(|baseline| baseline.of(Some(subject))).map(LowLoad::mean).unwrap_or_default();
        let slowing =
            tally.time_at_target().mean().unwrap_or_default().div_duration_f64(usual + Duration::from_millis(25));
        let failing = tally.error_rate().filter(|_| first.signal == Signal::Errors).map_or(0.0, Ratio::get);
        (failing, slowing)
    };
    let suspects = tally::requests(operations).filter(|(subject, _)| is_suspect(subject));
    let blamed = suspects.map(|(subject, tally)| (blame(&subject, tally), subject));
    blamed.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, subject)| subject)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Class;

    /// 97 of `common` for every 3 of `rare`, which takes `millis` and fails `failures` times.
    fn mix(hundreds: u64, millis: u64, failures: u64) -> Vec<OperationTally> {
        let (mut common, mut rare) = (OperationTally::named("common"), OperationTally::named("rare"));
        (0..97 * hundreds).for_each(|_| common.tally.succeed(Duration::from_millis(40)));
        (failures..3 * hundreds).for_each(|_| rare.tally.succeed(Duration::from_millis(millis)));
        (0..failures).for_each(|_| rare.tally.fail(Class::of_status(500)));
        vec![common, rare]
    }

    fn broken(slo: &str, operations: &[OperationTally]) -> Vec<(Signal, String)> {
        let (rules, baseline) = (Rules::default().with_slo(&slo.parse().unwrap()), Baseline::new(&mix(2, 500, 0)));
        let breaches = traffic_breaches(&rules, baseline.as_ref(), operations);
        let blamed = limiting_operation(baseline.as_ref(), operations, &breaches);
        assert!(breaches.iter().all(|breach| breach.subject == blamed));
        breaches.into_iter().map(|breach| (breach.signal, breach.subject.unwrap().to_string())).collect()
    }

    #[test]
    fn a_rare_operation_cannot_hide_in_the_totals() {
        assert_eq!(broken("errors=1%", &mix(10, 4500, 0)), [(Signal::Latency, "rare".to_owned())]);
        assert_eq!(broken("p95=200ms", &mix(10, 4500, 0)), [(Signal::Latency, "rare".to_owned())]);
        assert_eq!(broken("errors=1%", &mix(10, 500, 9)), [(Signal::Errors, "rare".to_owned())]);
    }

    #[test]
    fn one_stray_error_or_being_slow_at_any_load_breaks_nothing() {
        assert_eq!(broken("p95=200ms", &mix(10, 900, 1)), []);
    }
}
