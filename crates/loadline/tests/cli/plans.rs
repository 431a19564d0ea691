//! Plan files through the binary, the examples among them.
#![allow(clippy::unwrap_used)]

mod shop;

use std::{fs, process::Command, time::Duration};

use loadline_core::record::Report;
use shop::Shop;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Bench {
    shop: Shop,
    directory: tempfile::TempDir,
    secret: &'static str,
}

impl Bench {
    fn new() -> Self {
        Self { shop: Shop::start(), directory: tempfile::tempdir().unwrap(), secret: shop::SECRET }
    }

    /// The exit code, standard output and standard error. `@name` stands for an example.
    fn run(&self, line: &str) -> (i32, String, String) {
        let output = Command::new(env!("CARGO_BIN_EXE_loadline"))
            .args(line.split(' ').map(|word| word.replace('@', &format!("{ROOT}/examples/"))))
            .envs([("API", self.shop.url.as_str()), ("CLIENT_SECRET", self.secret), ("API_TOKEN", "x")])
            .current_dir(&self.directory)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    fn reports(&self, line: &str, exit: i32) -> Vec<Report> {
        let (code, out, errors) = self.run(&format!("run {line} --json"));
        let reports: Vec<Report> = serde_json::Deserializer::from_str(&out).into_iter().map(Result::unwrap).collect();
        // A busy machine can make the generator miss slots, which rightly voids a run.
        let was_late = code == 5 && reports.iter().any(|report| report.requests.missed > 0);
        assert!(code == exit || was_late, "exit {code}: {errors}");
        reports
    }

    fn write(&self, plan: &str) {
        let text = format!("targets: {{api: '{}'}}\n{plan}", self.shop.url);
        fs::write(self.directory.path().join("plan.yaml"), text).unwrap();
    }
}

#[test]
fn a_mix_with_a_flow_is_split_by_operation_and_step() {
    let bench = Bench::new();
    let report = bench.reports("@shop.yaml --rate 30 --duration 1s", 0).remove(0);
    let [search, checkout] = &report.headline_operations()[..] else { panic!() };
    assert_eq!((report.requests.scheduled, report.requests.failed), (30, 0));
    if report.requests.missed == 0 {
        assert_eq!([search, checkout].map(|operation| operation.tally.requests.succeeded), [27, 3]);
    }
    let flows = checkout.tally.requests.succeeded;
    let steps: Vec<_> = checkout.steps.iter().map(|step| (step.name.as_str(), step.tally.requests.succeeded)).collect();
    assert_eq!(steps, [("login", flows), ("order", flows)]);
    let seen = bench.shop.seen.lock().unwrap();
    assert!(seen.searches.iter().any(|query| query["q"] == "hat & scarf"));
    assert_eq!(seen.logins.len() as u64, flows);
    assert!(!serde_json::to_string(&report).unwrap().contains("scarf"));
}

#[test]
fn think_time_is_waited_but_is_neither_latency_nor_under_the_timeout() {
    let bench = Bench::new();
    let step = "http: '{{ targets.api }}/search?q=x'";
    bench.write(&format!("timeout: 2s\noperations: {{a: {{steps: [{{{step}, think: 2500ms}}, {{{step}}}]}}}}"));
    let report = bench.reports("plan.yaml --rate 5 --duration 1s", 5).remove(0);
    let stage = &report.stages[0];
    assert!(stage.ended_at.duration_since(stage.started_at).as_millis() >= 2500);
    assert!(report.requests.failed == 0 && report.latency.max_ms.unwrap() < 2500.0);
    assert!(
        report.invalid_reasons.iter().any(|reason| reason.contains("never held")),
        "one second never holds the load of such a flow"
    );
}

#[test]
fn a_flow_that_never_reaches_its_last_step_passes_no_objective() {
    let bench = Bench::new();
    bench.write(
        "operations:\n  a:\n    slo: {p95: 1s, errors: 100%}\n    steps:\n\
         \x20   - {http: '{{ targets.api }}/search?q=x', capture: {id: $.absent}}\n\
         \x20   - {http: '{{ targets.api }}/search?q={{ id }}'}\nslo: {errors: 100%}",
    );
    let report = bench.reports("plan.yaml --rate 5 --duration 1s", 4).remove(0);
    assert!(report.stages[0].breaches.iter().any(|breach| breach.detail.contains("no data")));
    assert_eq!(report.errors["capture"], bench.shop.seen.lock().unwrap().searches.len() as u64);
}

#[test]
fn a_sweep_runs_a_stage_for_each_value_and_expected_failures_break_no_rule() {
    let bench = Bench::new();
    let (code, _, errors) = bench.run("run @sweep.yaml");
    assert!(code == 2 && errors.contains("page-sizes, not-found"), "{errors}");
    let [sweep, missing] = &bench.reports("@sweep.yaml --scenario all --duration 1s", 0)[..] else { panic!() };
    let stages: Vec<_> = sweep.stages.iter().map(|stage| stage.name.as_str()).collect();
    assert_eq!(stages, ["limit=10", "limit=100", "limit=1000"]);
    let mut limits: Vec<_> = bench.shop.seen.lock().unwrap().searches.iter().map(|q| q["limit"].clone()).collect();
    limits.dedup();
    assert_eq!(limits, ["10", "100", "1000"]);
    assert!(missing.requests.failed > 0 && missing.stages[0].breaches.is_empty());
    assert_eq!((sweep.safe_capacity, missing.safe_capacity), (0.0, 0.0));
}

#[test]
fn all_threads_share_one_token_that_is_renewed_before_it_expires() {
    let bench = Bench::new();
    bench.shop.seen.lock().unwrap().token_life = Duration::from_secs(4);
    let report = bench.reports("@oauth.yaml --rate 20 --duration 5s --threads 2 --connections 8", 0).remove(0);
    assert!(report.requests.succeeded > 0 && report.requests.failed == 0, "{:?}", report.errors);
    let tokens = &bench.shop.seen.lock().unwrap().tokens;
    assert!(tokens.len() >= 2 && tokens.windows(2).all(|pair| pair[1] - pair[0] > Duration::from_secs(1)));
}

#[test]
fn a_failed_refresh_is_an_auth_fault_and_not_the_targets_limit() {
    let mut bench = Bench::new();
    let mut seen = bench.shop.seen.lock().unwrap();
    (seen.token_life, seen.most_tokens) = (Duration::from_secs(1), 1);
    drop(seen);
    let report = bench.reports("@oauth.yaml --rate 10 --duration 4s", 5).remove(0);
    assert!(report.invalid_reasons.concat().contains("OAuth token"), "{:?}", report.invalid_reasons);

    bench.secret = "wrong";
    let (code, _, errors) = bench.run("run @oauth.yaml");
    assert!(code == 1 && errors.contains("invalid_client") && !errors.contains("wrong"), "{errors}");
}

#[test]
fn probe_shows_each_step_and_hides_what_it_captures_if_secret() {
    let (code, out, _) = Bench::new().run("probe @shop.yaml");
    assert_eq!(code, 0, "{out}");
    for line in ["/search?q=red%20shoes", "--- checkout › order", "= csrf: [hidden]", "checkout: ok"] {
        assert!(out.contains(line), "{line}: {out}");
    }
}

#[test]
fn init_writes_a_plan_that_runs_and_overwrites_nothing() {
    let bench = Bench::new();
    let init = format!("init curl {}/search?q=x --oauth2-bearer hunter2 --output new.yaml", bench.shop.url);
    let (code, _, errors) = bench.run(&init);
    assert!(code == 0 && errors.contains("API_TOKEN"), "{errors}");
    assert!(!fs::read_to_string(bench.directory.path().join("new.yaml")).unwrap().contains("hunter2"));
    assert_eq!([bench.run("probe new.yaml").0, bench.run(&init).0], [0, 2]);
}

#[test]
fn a_fault_in_a_later_scenario_stops_the_first_from_sending() {
    let bench = Bench::new();
    bench.write("operations: {a: {http: '{{ targets.api }}/search?q=x'}}\nscenarios: {x: {load: {rate: 5}}, y: {}}");
    assert_eq!(bench.run("run plan.yaml --scenario all --profile fixed").0, 2);
    assert!(bench.run("run absent.yaml").2.contains("cannot read `absent.yaml`"));
    assert!(bench.shop.seen.lock().unwrap().searches.is_empty());
}
