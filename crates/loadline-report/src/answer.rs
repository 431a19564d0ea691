//! The few lines that a run ends on, and that its summary and its page open with.

use std::collections::BTreeMap;

use loadline_core::{
    failure::Class,
    judge::Neighbours,
    record::{GeneratorRecord, Mode, Profile, Report, StageRecord, Verdict},
    resources::Role,
    rules::{GeneratorLimit, SAFETY_FACTOR, Signal},
    schedule::Arrivals,
    tally::{self, Counter, Miss, Tally, Timing},
    units::{Rate, ceil_exact, show_count, show_millis, show_number, show_percent},
};
use loadline_load::protocol::advice;

use crate::{capacity, document::one_line, over_time, run, streams, wording};

/// More classes than this are left to the report's own table.
const CLASSES_SHOWN: usize = 3;

/// Plain text with no control characters.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answer {
    pub headline: String,
    pub rows: Vec<(String, String)>,
    pub advice: Vec<String>,
}

impl Answer {
    pub fn new(headline: &str) -> Self {
        Self { headline: one_line(headline), ..Self::default() }
    }

    pub fn row(&mut self, name: &str, value: &str) {
        self.rows.push((one_line(name), one_line(value)));
    }

    pub fn advise(&mut self, advice: &str) {
        self.advice.push(one_line(advice));
    }
}

pub fn answer(report: &Report) -> Answer {
    let total = tally::total(&report.headline_operations());
    let mut answer = Answer::new(&match &report.stand_ins[..] {
        [] => headline(report),
        names => format!("{} (measured on built-in stand-ins: {})", headline(report), names.join(", ")),
    });
    for reason in &report.invalid_reasons {
        answer.row("Invalid", reason);
    }
    if report.profile == Profile::Discover {
        search_rows(&mut answer, report, &total);
    } else {
        gate_rows(&mut answer, report, &total);
    }
    for (counter, what) in [
        (Counter::Resent, "sent again, after the server had closed a kept-alive connection"),
        (Counter::CapWaits, "made to wait by --connections, which counts as latency"),
    ] {
        if let count @ 1.. = total.count(counter) {
            answer.row("Connections", &format!("{} {what}", wording::counted(count, "request")));
        }
    }
    generators_row(&mut answer, report);
    over_time::rows(&mut answer, report);
    streams::rows(&mut answer, report, &total);
    caveats(&mut answer, report);
    answer
}

/// The worst of several. The report has them all.
fn generators_row(answer: &mut Answer, report: &Report) {
    let all = &report.generators;
    let worst = |figure: &dyn Fn(&GeneratorRecord) -> Option<f64>| {
        all.iter().filter_map(|it| Some((figure(it)?, &it.name))).max_by(|a, b| a.0.total_cmp(&b.0))
    };
    let seconds: f64 = report.measured_stages().map(|it| it.ended_at.duration_since(it.started_at).as_secs_f64()).sum();
    let latest = worst(&|it| it.lateness_p99_ms)
        .map(|(late, name)| format!("p99 lateness up to {} ({name})", show_millis(late)));
    let busiest = worst(&|it| Some(it.cpu_seconds? / seconds / f64::from(it.threads)))
        .map(|(share, name)| format!("CPU up to {} of a thread ({name})", show_percent(share)));
    if all.iter().any(|generator| generator.clock_uncertainty_ms.is_some()) {
        let parts: Vec<_> = [Some(all.len().to_string()), latest, busiest].into_iter().flatten().collect();
        answer.row("Generators", &parts.join("; "));
    }
}

pub(crate) fn is_void(report: &Report) -> bool {
    matches!(report.verdict, Verdict::Invalid | Verdict::Interrupted)
}

fn headline(report: &Report) -> String {
    let rate = wording::rates_of(report);
    let load = || {
        let held = wording::seconds(report.measured_stages().map(|stage| stage.window_seconds).sum());
        match report.settings.rate.filter(|_| report.mode != Mode::Closed) {
            Some(offered) => format!("{} for {held}", rate(offered.get())),
            None => format!("{} achieved over {held}", rate(report.throughput)),
        }
    };
    match (report.verdict, report.profile) {
        (Verdict::Interrupted, _) => "Interrupted: do not size on this run".to_owned(),
        (Verdict::Invalid, _) if report.invalid_reasons.is_empty() => "Unfinished: do not size on this run".to_owned(),
        (Verdict::Invalid, _) => "Invalid: do not size on this run".to_owned(),
        (Verdict::Failed, Profile::Discover) if report.mode == Mode::Idle => "No count of sessions was held".to_owned(),
        (Verdict::Failed, Profile::Discover) => "No rate was stable".to_owned(),
        (Verdict::Passed, Profile::Discover) if report.sizing => capacity::headline(report),
        (Verdict::Passed, Profile::Discover) => "Finished: a diagnostic scenario, not for sizing".to_owned(),
        (Verdict::Passed, Profile::Spike) => "Passed: the target came through the spike".to_owned(),
        (Verdict::Failed, Profile::Spike) if report.recovery.is_some_and(|recovery| recovery.seconds.is_none()) => {
            "Failed: the target never recovered from the spike".to_owned()
        }
        (Verdict::Passed, Profile::Smoke) => format!("Smoke test passed: {}", load()),
        (Verdict::Failed, Profile::Smoke) => format!("Smoke test failed: {}", load()),
        (Verdict::Passed, _) => format!("Passed: {}", load()),
        (Verdict::Failed, _) => format!("Failed: {}", load()),
    }
}

fn search_rows(answer: &mut Answer, report: &Report, total: &Tally) {
    let rate = wording::rates_of(report);
    let stable = report.last_stable_rate > 0.0;
    if stable {
        let mut text = rate(report.last_stable_rate);
        if is_void(report) || report.lower_bound {
            text = format!("at least {text}");
        }
        if let Some(stage) = report.stable() {
            // Idle sessions take up to half of their stage to open.
            let lasting = if report.mode == Mode::Idle { "in a stage of" } else { "held for" };
            text += &format!(", {lasting} {}", wording::seconds(stage.window_seconds));
        }
        if report.safe_capacity > 0.0 {
            let share = if report.proof_stage.is_some() {
                report.safe_capacity / report.last_stable_rate
            } else {
                SAFETY_FACTOR
            };
            text += &format!(" (safe capacity is {} of this)", show_percent(share));
        }
        answer.row("Last stable", &text);
    }
    if let Some(unstable) = report.first_unstable_rate {
        answer.row(if stable { "First unstable" } else { "Lowest tried" }, &rate(unstable.get()));
    }
    if let Some(cause) = cause(report) {
        answer.row("Gave out first", &cause);
    }
    capacity::rows(answer, report);
    match report.stable().filter(|stage| stage.latency.count > 0) {
        Some(stage) => answer.row(
            if report.mode == Mode::Idle { "Time to open" } else { "Latency when stable" },
            &wording::latency(&stage.latency),
        ),
        None if report.latency.count > 0 => answer.row("Latency", &wording::latency(&report.latency)),
        None => {}
    }
    if let Some(stage) = report.stable() {
        let is_limit = report.safe_capacity > 0.0 && !report.lower_bound;
        let ran_out = matches!(report.limiting_signal, Some(Signal::Cpu | Signal::Throttling | Signal::Memory));
        resource_rows(answer, if is_limit && ran_out { "Scale out before" } else { "Usage when stable" }, stage);
        let observed = stage.components.values().any(|usage| usage.role == Role::Target);
        if is_limit && observed && report.limiting_signal.is_some() && !ran_out {
            let safe = rate(report.safe_capacity);
            answer.row("Scale out at", &format!("{safe}, by rate: neither its CPU nor its memory gave out"));
        }
    }

    // A search overloads its target on purpose, so failures further past the edge say nothing new.
    error_row(answer, if stable { "Errors when stable" } else { "Errors" }, report, total);
    let edge = report.unstable().filter(|_| stable).map(StageRecord::total).unwrap_or_default();
    if edge.unexpected_failures() > 0 {
        error_row(answer, "Errors when unstable", report, &edge);
    }
    let mut explained = total.clone();
    explained.merge(&edge);
    if explained.unexpected_failures() > 0 {
        explain_errors(answer, &explained.errors);
    }
    if report.lower_bound && !is_void(report) && !report.judged_again {
        let reached_ceiling =
            report.stable().and_then(|stage| stage.target_rate) >= report.settings.max_rate.or(Some(Rate::MAX));
        answer.advise(if report.limiting_signal == Some(Signal::Generator) {
            "The generator reached its limit first, so this is a lower bound. Lift that limit to find the target's."
        } else if reached_ceiling || report.settings.budget_seconds.is_none() {
            "The target's limit was not reached, so this is a lower bound. Raise --max-rate to find it."
        } else {
            "The target's limit was not reached, so this is a lower bound. Give a longer --budget to find it."
        });
    }
}

/// The signal and its reason, without saying either twice.
fn cause(report: &Report) -> Option<String> {
    let reason = report.saturation_reason.as_ref().filter(|reason| !report.invalid_reasons.contains(reason));
    match (report.limiting_signal.map(wording::signal), reason) {
        (Some(signal), Some(reason)) if !reason.contains(signal) => Some(format!("{signal}: {reason}")),
        (_, Some(reason)) => Some(reason.clone()),
        (signal, None) => signal.map(str::to_owned),
    }
}

fn gate_rows(answer: &mut Answer, report: &Report, total: &Tally) {
    let (rate, is_idle) = (wording::rates_of(report), report.mode == Mode::Idle);
    let broken = report.measured_stages().filter(|stage| !stage.stable);
    for (stage, breach) in broken.flat_map(|stage| stage.breaches.iter().map(move |breach| (stage, breach))) {
        let several = report.measured_stages().nth(1).is_some();
        answer.row(
            "Broken rule",
            &if several { format!("{}: {}", stage.name, breach.detail) } else { breach.detail.clone() },
        );
    }
    if report.verdict == Verdict::Failed
        && answer.rows.is_empty()
        && let Some(reason) = &report.saturation_reason
    {
        answer.row("Broken rule", reason);
    }
    if report.verdict == Verdict::Passed {
        answer.row("Rules kept", &run::judged_rules(report));
    }
    if is_void(report) && report.last_stable_rate > 0.0 {
        answer.row("Last stable", &format!("at least {}", rate(report.last_stable_rate)));
    }
    if report.requests.scheduled > 0 {
        answer.row(&wording::unit_heading(report.unit()), &wording::requests(report.requests));
    }
    if !is_idle {
        answer.row("Throughput", &format!("{} succeeded", rate(report.throughput)));
    }
    answer.row(if is_idle { "Time to open" } else { "Latency" }, &wording::latency(&report.latency));
    wording::timing(total, Timing::Wire).filter(|_| !is_idle).inspect(|wire| answer.row("On the wire", wire));
    if let Some(stage) = report.measured_stages().last() {
        resource_rows(answer, "Usage", stage);
    }
    error_row(answer, "Errors", report, total);
    if total.unexpected_failures() > 0 {
        explain_errors(answer, &total.errors);
    }
}

fn resource_rows(answer: &mut Answer, name: &str, stage: &StageRecord) {
    for (component, usage) in stage.components.iter().filter(|(_, usage)| usage.role == Role::Target) {
        let readings = [("CPU", wording::cpu(usage)), ("memory", wording::memory(usage))];
        let known: Vec<_> = readings.into_iter().filter_map(|(name, text)| Some(format!("{name} {}", text?))).collect();
        if !known.is_empty() {
            answer.row(name, &format!("{component}: {}", known.join(", ")));
        }
    }
}

fn error_row(answer: &mut Answer, name: &str, report: &Report, tally: &Tally) {
    let Some(share) = tally.error_rate() else { return };
    let outcomes = tally.requests.outcomes();
    let mut text = match tally.unexpected_failures() {
        0 => format!("none in {}", wording::counted(outcomes, report.unit().noun())),
        failures => format!("{share} ({} of {})", show_count(failures), show_count(outcomes)),
    };
    if let expected @ 1.. = tally.count(Counter::ExpectedFailures) {
        text += &format!(", besides {}", wording::counted(expected, "expected failure"));
    }
    let classes = wording::error_classes(&tally.errors);
    for (index, (class, count)) in classes.iter().take(CLASSES_SHOWN).enumerate() {
        text += &format!("{} {class} × {}", if index == 0 { ":" } else { "," }, show_count(*count));
    }
    if classes.len() > CLASSES_SHOWN {
        text += &format!(" and {} more", classes.len() - CLASSES_SHOWN);
    }
    let limit = report.rules.errors;
    if share <= limit && limit.get() > 0.0 && outcomes < ceil_exact(1.0 / limit.get()) {
        text += &format!(" (too few samples to show a rate under {limit})");
    }
    answer.row(name, &text);
}

fn explain_errors(answer: &mut Answer, errors: &BTreeMap<Class, u64>) {
    for (class, _) in wording::error_classes(errors).into_iter().take(CLASSES_SHOWN) {
        if let Some(explanation) = advice(class) {
            answer.advise(&format!("{class}: {explanation}."));
        }
    }
}

fn caveats(answer: &mut Answer, report: &Report) {
    if let Some(cores) = report
        .unstable()
        .filter(|stage| !stage.breaches.is_empty())
        .and_then(|stage| Neighbours::of(&report.stages).cores_lost(stage))
    {
        answer.advise(&format!(
            "The target waited for {} cores that other programs were using when the rules broke. On a quiet machine the limit may be higher.",
            show_number(cores)
        ));
    }
    for note in &report.notes {
        answer.advise(note);
    }
    if report.unstable().is_some_and(|stage| stage.generator_limit == Some(GeneratorLimit::Missed(Miss::Descriptors))) {
        for (name, limit) in report.generators.iter().filter_map(|it| Some((&it.name, it.descriptor_limit?))) {
            answer.advise(&format!("The descriptor limit of the generator `{name}` is {}.", show_count(limit)));
        }
    }
    if report.verdict != Verdict::Passed {
        return;
    }
    if report.profile == Profile::Smoke {
        return answer.advise("A smoke test is functional evidence only. Use loadline discover to find capacity.");
    }
    if report.mode == Mode::Closed {
        answer.advise("A closed loop waits for the target, which hides queueing. Use loadline discover for sizing.");
    } else if report.mode == Mode::Open && report.settings.arrivals == Arrivals::Even && report.proof_stage.is_none() {
        answer.advise("Even arrivals are the kindest case. Try --arrivals poisson for independent users.");
    }
    if report.settings.co_located {
        let sharing = report.generators.iter().filter(|generator| generator.co_located == Some(true)).count();
        let who = match report.generators.len() {
            0 | 1 => "The generator".to_owned(),
            all => format!("{sharing} of the {all} generators"),
        };
        answer.advise(&format!("{who} shared the target's machine. Repeat from another before sizing production."));
    }
}
