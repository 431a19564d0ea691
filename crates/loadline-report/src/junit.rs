//! Results as JUnit XML, for CI systems.

use loadline_core::record::{Report, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{answer, answer::Answer, run};

/// A test case for each run. A missed gate is a failure; a run that measured nothing usable is an error.
pub fn to_junit<'a>(reports: impl IntoIterator<Item = &'a Report>) -> String {
    let mut suite = TestSuite::new("loadline");
    for report in reports {
        let Answer { headline, rows, advice } = answer(report);
        let rows = rows.iter().map(|(name, value)| format!("{name}: {value}"));
        let text = std::iter::once(headline.clone()).chain(rows).chain(advice).collect::<Vec<_>>().join("\n");
        let mut status = match report.verdict {
            Verdict::Passed => TestCaseStatus::success(),
            Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Verdict::Invalid | Verdict::Interrupted => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        status.set_message(headline).set_description(text.clone());
        let mut case = TestCase::new(report.profile.name(), status);
        case.set_classname(run::title(report)).set_system_out(text);
        case.set_time(report.finished_at.duration_since(report.started_at).try_into().unwrap_or_default());
        suite.add_test_case(case);
    }
    let mut junit = quick_junit::Report::new("loadline");
    junit.add_test_suite(suite);
    junit.to_string().expect("memory takes every write")
}
