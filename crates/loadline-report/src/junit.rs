//! Results as JUnit XML, for CI systems.

use std::path::{Path, PathBuf};

use loadline_core::record::{Report, Verdict};
use loadline_history::{Audit, ScenarioStatus};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{Answer, Event, ReportError, Sink, answer, audit, file::write_atomically, run};

/// A test case for each run, and for each scenario of an audit. A missed gate or a finding is a failure, and what
/// measured nothing usable is an error.
pub struct Junit {
    file: PathBuf,
    suite: TestSuite,
}

impl Junit {
    /// Writes an empty suite at once, which tries the path and clears an earlier verdict.
    pub fn create(file: &Path) -> Result<Self, ReportError> {
        let junit = Self { file: file.to_owned(), suite: TestSuite::new("loadline") };
        junit.write().map(|()| junit)
    }

    fn write(&self) -> Result<(), ReportError> {
        let mut junit = quick_junit::Report::new("loadline");
        junit.add_test_suite(self.suite.clone());
        write_atomically(&self.file, &junit.to_string().expect("memory takes every write"))
    }
}

impl Sink for Junit {
    fn take(&mut self, event: Event<'_>) -> Result<(), ReportError> {
        match event {
            Event::Finished(report) => self.suite.add_test_case(run_case(report)),
            Event::AuditFinished(audit) => self.suite.add_test_cases(audit_cases(audit)),
            _ => return Ok(()),
        };
        self.write()
    }
}

fn case(name: &str, class: &str, mut status: TestCaseStatus, message: &str, text: &str) -> TestCase {
    status.set_message(message).set_description(text);
    let mut case = TestCase::new(name, status);
    case.set_classname(class).set_system_out(text);
    case
}

fn text(Answer { headline, rows, advice }: &Answer) -> String {
    let rows = rows.iter().map(|(name, value)| format!("{name}: {value}"));
    std::iter::once(headline.clone()).chain(rows).chain(advice.iter().cloned()).collect::<Vec<_>>().join("\n")
}

fn run_case(report: &Report) -> TestCase {
    let status = match report.verdict {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Invalid | Verdict::Interrupted => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let answer = answer(report);
    let mut case = case(report.profile.name(), &run::title(report), status, &answer.headline, &text(&answer));
    case.set_time(report.finished_at.duration_since(report.started_at).try_into().unwrap_or_default());
    case
}

/// The last is for the audit as a whole, so that one whose preflight failed, or skipped every scenario, does not pass.
fn audit_cases(audit: &Audit) -> Vec<TestCase> {
    let status = |status| match status {
        ScenarioStatus::Passed => TestCaseStatus::success(),
        ScenarioStatus::Skipped => TestCaseStatus::skipped(),
        ScenarioStatus::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        ScenarioStatus::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    let scenarios = audit.scenarios.iter().map(|scenario| {
        let reason = scenario.reason.as_deref().unwrap_or(&scenario.expected);
        let mut case = case(&scenario.name, &audit.sender, status(scenario.status), reason, reason);
        case.set_time(
            scenario.finished_at.zip(scenario.started_at).map(|(end, start)| end.since(start)).unwrap_or_default(),
        );
        case
    });
    let whole = match audit.status() {
        _ if audit.missed_gate.is_some() => ScenarioStatus::Failed,
        ScenarioStatus::Passed if audit.interrupted || !audit.errors.is_empty() => ScenarioStatus::Inconclusive,
        ScenarioStatus::Skipped => ScenarioStatus::Inconclusive,
        status => status,
    };
    let answer = audit::answer(audit);
    scenarios.chain([case("audit", &audit.sender, status(whole), &answer.headline, &text(&answer))]).collect()
}
