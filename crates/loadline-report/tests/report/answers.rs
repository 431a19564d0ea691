use std::time::Duration;

use loadline_core::{
    failure::Class,
    record::{Latency, Profile, Report, Verdict},
    resources::{Role, StageUsage},
    rules::Signal,
};
use loadline_report::{Event, Junit, Sink, answer};

use crate::records::{MARKUP, assert_inert, discovery, invalid, steady};

fn lines(report: &Report) -> Vec<String> {
    let answer = answer(report);
    let rows = answer.rows.iter().map(|(name, value)| format!("{name}: {value}"));
    [answer.headline.clone()].into_iter().chain(rows).chain(answer.advice.clone()).collect()
}

#[test]
fn a_discovery_ends_on_what_a_sizing_needs() {
    assert_eq!(
        lines(&discovery()),
        [
            "Safe capacity: 693 requests/s",
            "Last stable: 990/s, held for 15 s (safe capacity is 70% of this)",
            "First unstable: 1,010/s",
            "Gave out first: api CPU was over 85% of its quota",
            "Latency when stable: p50 15.9 ms, p95 19.3 ms, p99 21.6 ms, max 27.5 ms",
            "Scale out before: api: CPU 0.792 of 1 core (79.2%), memory 199 MiB of 512 MiB (38.9%)",
            "Errors when stable: none in 5,000 requests",
            "Even arrivals are the kindest case. Try --arrivals poisson for independent users.",
            "The generator shared the target's machine. Repeat from another before sizing production.",
        ]
    );
}

#[test]
fn a_host_that_other_programs_filled_is_named() {
    for (target_cores, is_named) in [(0.5, true), (1.8, false)] {
        let mut report = discovery();
        let usage = |role, cores: f64| StageUsage {
            role,
            cpu_used_cores: Some(cores),
            cpu_available_cores: Some(2.0),
            cpu_utilization: Some(cores / 2.0),
            ..StageUsage::default()
        };
        report.stages[report.unstable_stage.unwrap()].components =
            [("api".to_owned(), usage(Role::Target, target_cores)), ("host".to_owned(), usage(Role::Host, 2.0))].into();
        assert_eq!(lines(&report).iter().any(|line| line.starts_with("The target waited for 1.5 cores")), is_named);
    }
}

#[test]
fn a_lower_bound_is_no_capacity_and_no_scale_out_trigger() {
    let lines = lines(&Report { lower_bound: true, ..discovery() });
    assert_eq!(lines[0], "Safe capacity: ≥ 693 requests/s");
    assert!(lines[1].starts_with("Last stable: at least 990/s"));
    assert!(!lines.iter().any(|line| line.starts_with("Scale out")));
}

#[test]
fn idle_resources_are_no_scale_out_trigger() {
    let saturation_reason = Some("9% of requests failed".to_owned());
    let lines = lines(&Report { limiting_signal: Some(Signal::Errors), saturation_reason, ..discovery() });
    assert_eq!(lines[3], "Gave out first: errors: 9% of requests failed");
    assert!(lines[5].starts_with("Usage when stable: api") && lines[6].starts_with("Scale out at: 693/s, by rate"));
}

#[test]
fn an_invalid_run_leads_with_its_reasons() {
    assert_eq!(
        lines(&invalid())[..3],
        [
            "Invalid: do not size on this run",
            "Invalid: api was OOM-killed",
            "Last stable: at least 990/s, held for 15 s"
        ]
    );
}

#[test]
fn a_failed_run_names_the_rule_the_errors_and_a_remedy() {
    let mut report = steady(Profile::Fixed, 1500.0, 2);
    (0..400).for_each(|_| report.stages[0].operations[0].tally.fail(Class::named("redirect")));
    report.stages[0].operations[0].tally.fail(Class::named("brand_new"));
    let text = lines(&report).join("\n");
    assert!(text.starts_with("Failed: 1,500/s for 2 s\nBroken rule: api CPU was over 85% of its quota\n"), "{text}");
    for part in
        ["redirect × 400, http_503 × 300, brand_new × 1", "-L, or accept it with --expect-status", "On the wire: p50"]
    {
        assert!(text.contains(part), "{part} in {text}");
    }
}

#[test]
fn thin_evidence_says_so() {
    let mut report = steady(Profile::Smoke, 1.0, 15);
    let text = lines(&report).join("\n");
    for part in [
        "only 15 samples, too few for p95 and p99",
        "too few samples to show a rate under 1%",
        "functional evidence only",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    report.stages[0].operations[0].tally.time_out(Duration::from_secs(2));
    report.latency = Latency::of(&report.stages[0].total());
    assert!(lines(&report).join("\n").contains("p95 ≥ 2.01 s"));
}

#[test]
fn junit_tells_a_missed_gate_from_a_void_run() {
    let named = Report { scenario: MARKUP.to_owned(), ..discovery() };
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut junit = Junit::create(file.path()).unwrap();
    for report in [named, Report { verdict: Verdict::Failed, ..discovery() }, invalid()] {
        junit.take(Event::Finished(&report)).unwrap();
    }
    let xml = std::fs::read_to_string(file.path()).unwrap();
    for part in
        ["tests=\"3\"", "failures=\"1\"", "errors=\"1\"", "<failure message=\"No rate was stable\"", "OOM-killed"]
    {
        assert!(xml.contains(part), "{part} in {xml}");
    }
    assert_inert(&xml);
    assert!(!xml.contains('\u{1b}'));
}
