//! The Searchbase suite under its variables, and scenario files in Searchbase's format.

use std::{fs, time::Duration};

use loadline_core::record::Profile;
use loadline_plan::{Plan, PlanFile, Scenario, searchbase};
use loadline_stack::{Backend, Deployment, ServicePlan};
use serde_json::json;

use crate::requests;

const UP: Deployment = Deployment { backend: Some(Backend::Compose), standalone: true };

fn compile(variables: &[(&str, &str)], deployment: Deployment, files: &[(&str, &str)]) -> Result<Plan, String> {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let environment = |name: &str| {
        let found = variables.iter().find(|(known, _)| name.strip_prefix("LOADTEST_") == Some(known));
        found.map(|(_, value)| (*value).to_owned())
    };
    searchbase::suite((!files.is_empty()).then_some(directory.path()))
        .and_then(|source| source.parse::<PlanFile>()?.compile(&source, &environment, deployment))
        .map_err(|error| error.to_string())
}

fn suite(variables: &[(&str, &str)]) -> Plan {
    compile(variables, Deployment::default(), &[]).unwrap()
}

fn file(keys: &str) -> Result<Plan, String> {
    compile(&[], Deployment::default(), &[("mine.yaml", &format!("name: mine\n{}\n", keys.replace("; ", "\n")))])
}

fn service<'a>(plan: &'a Plan, name: &str) -> Option<&'a ServicePlan> {
    plan.stack.as_ref().unwrap().services.iter().find(|service| service.name == name)
}

fn names<'a>(plan: &'a Plan, asked: Option<&str>) -> Vec<&'a str> {
    plan.select(asked).unwrap().iter().map(|scenario| scenario.name.as_str()).collect()
}

fn range(scenario: &Scenario) -> (f64, f64) {
    (scenario.pacing.start_rate.unwrap().get(), scenario.pacing.max_rate.unwrap().get())
}

#[test]
fn the_groups_hold_the_scenarios_in_order_with_their_rates() {
    let plan = suite(&[]);
    let all = plan.select(Some("all")).unwrap();
    let expected = [
        ("gateway-rest-search", (10.0, 640.0)),
        ("gateway-rest-fetch-isolated", (10.0, 640.0)),
        ("worker-static", (0.5, 32.0)),
        ("worker-javascript", (0.25, 32.0)),
        ("core-mcp-http-search", (5.0, 320.0)),
        ("core-mcp-sse-active", (5.0, 320.0)),
        ("core-mcp-sse-idle", (100.0, 1600.0)),
        ("core-mcp-http-fetch", (0.5, 32.0)),
        ("core-rest-fetch-static", (0.5, 32.0)),
        ("core-rest-fetch-javascript", (0.25, 16.0)),
        ("core-mixed", (1.0, 64.0)),
    ];
    assert_eq!(all.iter().map(|it| (it.name.as_str(), range(it))).collect::<Vec<_>>(), expected);
    assert!(all.iter().all(|scenario| scenario.sizing));
    assert_eq!(names(&plan, Some("diagnostics,core-mixed")), ["payload-sweep", "controlled-failure", "core-mixed"]);
    assert_eq!(names(&plan, None), ["gateway-rest-search"]);

    let discover = all[0].pacing_for(Profile::Discover);
    let times = [discover.warmup, discover.fixed_stage(), discover.cooldown, discover.interval, Some(plan.timeout)];
    assert_eq!(times, [30, 60, 5, 5, 35].map(|seconds| Some(Duration::from_secs(seconds))));
}

#[test]
fn a_checkout_replaces_the_stand_ins_under_compose() {
    assert!(service(&suite(&[]), "crawl-worker").unwrap().stand_in);
    for (variable, context, label) in [
        (("UNUSED", ""), "../sb/./crawl-worker", "crawl4ai"),
        (("WORKER_CONTEXT", "./lightpanda-worker"), "../sb/./lightpanda-worker", "lightpanda"),
        (("WORKER_BACKEND", "lightpanda"), "../sb/./lightpanda-worker", "lightpanda"),
    ] {
        let plan = suite(&[("CHECKOUT", "../sb"), variable]);
        let worker = service(&plan, "crawl-worker").unwrap();
        assert_eq!(plan.stack.as_ref().unwrap().backend, Backend::Compose);
        assert_eq!(worker.compose["build"], json!({"context": context, "dockerfile": "Containerfile"}));
        assert_eq!((worker.stand_in, plan.matrix.backend.as_deref()), (false, Some(label)));
        let isolated = &service(&plan, "search-gateway-isolated").unwrap().env;
        assert_eq!(isolated["SEARCHBASE_SEARCH_PROVIDER"], "ddgs");
        assert_eq!(isolated["SEARCHBASE_CRAWL_WORKER_ADDRESS"], "http://fixture:8081");
    }
    let refusal = |variable| compile(&[variable], UP, &[]).unwrap_err();
    assert!(refusal(("WORKER_CONTEXT", "./lightpanda-worker")).contains("LOADTEST_CHECKOUT is not set"));
    assert!(refusal(("WORKER_BACKEND", "lightpanad")).contains("did you mean `lightpanda`"));
}

#[test]
fn observers_are_started_only_by_stack_up_and_only_with_an_image() {
    let run = compile(&[], Deployment { standalone: false, ..UP }, &[]).unwrap();
    assert_eq!(run.stack.unwrap().services.len(), 4);
    let up = compile(&[("CADVISOR_IMAGE", "")], UP, &[]).unwrap();
    assert!(service(&up, "cadvisor").is_none());
    assert_eq!(service(&up, "node-exporter").unwrap().address.unwrap().to_string(), "127.0.0.1:19100");
    let services = &up.stack.as_ref().unwrap().services;
    let holders = services.iter().filter(|service| json!(service.compose).to_string().contains("docker.sock"));
    assert_eq!(holders.map(|service| &service.name).collect::<Vec<_>>(), ["collector"]);
}

#[test]
fn a_target_url_starts_nothing_and_the_worker_keeps_its_own_name_for_the_fixture() {
    let mut plan = suite(&[("GATEWAY", "http://127.0.0.1:18080")]);
    assert_eq!(plan.stack.as_ref().unwrap().backend, Backend::None);
    plan.scenarios.retain(|scenario| scenario.name == "core-rest-fetch-javascript");
    let request = &requests(&plan, 1)[0];
    assert_eq!(request.url.as_str(), "http://127.0.0.1:18080/api/v1/fetch");
    assert_eq!(&request.body[..], br#"{"url":"http://fixture:8081/site/medium-js","js_render":true}"#);
}

#[test]
fn a_file_sets_the_pace_the_objective_and_the_mix() {
    let plan = file(
        "kind: mixed; target: gateway; mode: closed; start_rate: 0.5; max_rate: 0; strict_p95_ms: 250; \
         warmup_seconds: 3; cooldown_seconds: 0; operations:; \
         - {kind: rest-fetch, target: isolated-gateway, payload: large, js_render: true, weight: 3}; \
         - {kind: rest-search, target: gateway, weight: 2}; - {kind: rest-search, target: gateway, weight: 1}",
    )
    .unwrap();
    let scenario = &plan.scenarios[0];
    let operations: Vec<_> = scenario.workload.operations.iter().map(|operation| &operation.name).collect();
    assert_eq!(operations, ["rest-fetch-js", "rest-search", "rest-search-2"]);
    assert_eq!((scenario.workload.mix.weights(), range(scenario)), (&[3, 2, 1][..], (0.5, 32.0)));
    assert_eq!(scenario.workload.operations[0].params["payload"], "large");
    assert!(scenario.workload.operations[0].skip.is_none(), "the mock extractor needs no browser");
    assert!(scenario.rules.objectives.len() == 1 && scenario.rules.relative_latency.is_some());
    let pacing = scenario.pacing_for(Profile::Discover);
    assert_eq!([pacing.warmup, pacing.cooldown], [3, 5].map(|seconds| Some(Duration::from_secs(seconds))));

    let idle = file("kind: mcp-sse-search; target: gateway; mode: idle; idle_sessions: 7; max_sessions: 28").unwrap();
    assert_eq!((idle.scenarios[0].workload.idle, range(&idle.scenarios[0])), (true, (7.0, 28.0)));
}

#[test]
fn files_run_in_the_suites_order_and_then_by_name() {
    let names_and_sizing = [("a", true), ("b", false), ("core-mixed", true), ("worker-static", true)];
    let texts = names_and_sizing.map(|(name, sizing)| {
        let keys =
            json!({"name": name, "kind": "rest-search", "target": "gateway", "start_rate": 1, "non_sizing": !sizing});
        (format!("{name}.yaml"), keys.to_string())
    });
    let files: Vec<_> = texts.iter().map(|(name, text)| (&name[..], &text[..])).chain([("notes.txt", "")]).collect();
    let plan = compile(&[], Deployment::default(), &files).unwrap();
    assert_eq!(names(&plan, Some("all")), ["worker-static", "core-mixed", "a"]);
    assert_eq!(names(&plan, Some("diagnostics")), ["b"]);
}

#[test]
fn a_bad_file_is_refused_at_its_line() {
    let search = "kind: rest-search; target: gateway";
    let operation = |keys| format!("{search}; start_rate: 1; operations: [{{target: gateway, {keys}}}]");
    for (keys, line, message) in [
        (format!("{search}; start_rat: 1"), 4, "did you mean `start_rate`"),
        (format!("{search}; start_rate: 0"), 4, "needs a `start_rate` above 0"),
        (format!("{search}; start_rate: -1"), 4, "give 0 to"),
        (format!("{search}; start_rate: 2; max_rate: 1"), 5, "below `start_rate`"),
        (format!("{search}; start_rate: 1; payload: huge"), 5, "unknown value `huge`"),
        (format!("{search}; mode: idle; idle_sessions: 1"), 4, "need `kind: mcp-sse-search`"),
        (format!("{search}; start_rate: 1; mode: sweep"), 5, "needs `operations`"),
        (operation("kind: rest-search, weight: 1001"), 5, "1000 at most"),
        (operation("kind: mixed, weight: 1"), 5, "not of operation"),
        ("kind: mixed; target: gateway; start_rate: 1".into(), 2, "needs `operations`"),
        ("kind: fixture-status; target: fixture; start_rate: 1".into(), 3, "needs `non_sizing: true`"),
        ("kind: mcp-sse-search; target: gateway; mode: idle".into(), 4, "needs `idle_sessions`"),
    ] {
        let refusal = file(&keys).unwrap_err();
        assert!(refusal.contains(message) && refusal.contains(&format!("mine.yaml:{line}:")), "{keys}\n{refusal}");
    }
    let renamed = [("copy.yaml", "{name: mine, kind: rest-search, target: gateway, start_rate: 1}")];
    assert!(compile(&[], UP, &renamed).unwrap_err().contains("write `copy`"));
}

#[test]
fn the_keys_that_the_suite_uses_are_checked_in_any_plan() {
    let get = "http: 'http://127.0.0.1:1/'";
    for (operation, rest, message) in [
        ("", "groups: {g: [nope]}", "unknown scenario `nope`"),
        ("", "scenarios: {a: {}}\ngroups: {a: [a]}", "a name that no scenario has"),
        ("", "scenarios: {a: {stage_name: x}}", "stages of a `sweep`"),
        ("", "switches: {a: {by: switches.b}}", "unknown earlier switch"),
        ("", "report: {schema: other/v1}", "unknown schema"),
        (", must_fail: true", "", "say how it must fail"),
        (", check: {body: {contains: x, class: total}}", "", "choose another"),
        (", check: {body: {contains: x, class: mine}}, expect_failure: mien", "", "unknown class of failure"),
    ] {
        let refusal = crate::compile(&format!("operations: {{get: {{{get}{operation}}}}}\n{rest}"), &[]).unwrap_err();
        assert!(refusal.contains(message), "{refusal}");
    }
}
