use std::{fs, path::Path};

use loadline_core::{
    compare::DEFAULT_TOLERANCE,
    record::{Mode, Profile, Report},
    schedule::Arrivals,
};
use loadline_report::{
    compare::{ComparedRun, Gate, SideBySide},
    html, markdown, terminal,
};

use crate::records::{MARKUP, assert_inert, assert_inert_markdown, discovery, invalid, scratch, steady};

fn runs(reports: &[Report]) -> Vec<ComparedRun<'_>> {
    reports.iter().map(|report| ComparedRun { file: Path::new("results/report.json"), report }).collect()
}

fn sized(label: &str, safe_capacity: f64) -> Report {
    Report { instance_label: label.to_owned(), safe_capacity, ..discovery() }
}

#[test]
fn runs_are_ranked_by_capacity_but_not_an_invalid_run_or_a_smoke() {
    let smoke = Report { safe_capacity: 5000.0, ..steady(Profile::Smoke, 1.0, 15) };
    let mut reports =
        [Report { safe_capacity: 9000.0, ..invalid() }, smoke, sized("small", 300.0), sized("large", 693.0)];
    reports[2].settings.arrivals = Arrivals::Poisson;
    let comparison = SideBySide::of(&runs(&reports));
    let ranks: Vec<_> =
        comparison.runs.iter().map(|row| (&*row.name, row.safe_capacity.map(|safe| safe.value))).collect();
    assert_eq!(ranks, [("D", Some(693.0)), ("C", Some(300.0)), ("B", None), ("A", None)]);
    let text = terminal::render(&comparison.document());
    for part in ["4 runs side by side", "A (4cpu-8g): api was OOM-killed", "profile, arrivals", "Poisson"] {
        assert!(text.contains(part), "{part} in {text}");
    }
    fs::write(scratch("side-by-side").join("comparison.html"), html::render(&comparison.document())).unwrap();
}

#[test]
fn no_run_is_called_the_highest_over_a_lower_bound() {
    let headline = |other: Report| SideBySide::of(&runs(&[sized("large", 693.0), other])).document().answer.headline;
    assert_eq!(headline(sized("small", 300.0)), "A (large) has the highest safe capacity: 693/s");
    assert_eq!(headline(Report { lower_bound: true, ..sized("small", 300.0) }), "2 runs side by side");
}

#[test]
fn a_regression_is_worded_for_a_pull_request() {
    let baseline = [700.0, 690.0, 710.0].map(|safe| sized("main", safe));
    let candidate = [560.0, 552.0, 568.0].map(|safe| sized("branch", safe));
    let document = Gate::of(&runs(&baseline), &runs(&candidate), DEFAULT_TOLERANCE).document();
    fs::write(scratch("gate").join("comparison.html"), html::render(&document)).unwrap();
    let text = markdown::render(&document);
    for part in [
        "**Regression: safe capacity -20.0%**",
        "| Safe capacity | 700/s | 560/s | -20.0% | -22.0% to -18.0% | yes | worse |",
        "| CPU per operation | 0.8 ms | 0.8 ms | +0.0% |",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    let single = Gate::of(&runs(&baseline[..1]), &runs(&candidate[..1]), DEFAULT_TOLERANCE).document();
    assert_eq!(single.answer.headline, "Inconclusive: a single run shows a difference, but no significance");
}

#[test]
fn labels_stay_text() {
    let document = SideBySide::of(&runs(&[sized(MARKUP, 2.0), sized("plain", 1.0)])).document();
    assert_inert(&html::render(&document));
    assert_inert_markdown(&markdown::render(&document));
    assert!(!terminal::render(&document).contains('\u{1b}'));
}

#[test]
fn idle_sessions_are_never_worded_as_rates() {
    let idle = [700.0, 690.0, 560.0, 552.0].map(|safe| Report { mode: Mode::Idle, ..sized("held", safe) });
    let gate = Gate::of(&runs(&idle[..2]), &runs(&idle[2..]), DEFAULT_TOLERANCE);
    for (document, part) in
        [(gate.document(), "556 sessions"), (SideBySide::of(&runs(&idle)).document(), "700 sessions")]
    {
        let text = markdown::render(&document).replace("results/report.json", "");
        assert!(text.contains(part) && text.contains("Memory per session") && !text.contains("/s"), "{text}");
    }
    let mixed = SideBySide::of(&runs(&[idle[0].clone(), sized("busy", 300.0)])).document();
    let page = html::render(&mixed);
    assert!(page.contains("700 sessions") && page.contains("300/s") && !page.contains("<b>Safe capacity</b>"));
}
