use std::time::Duration;

use loadline_core::{
    failure::{self, Class},
    record::Profile,
    units::Ratio,
};
use loadline_load::Operation;
use loadline_plan::Plan;

use crate::compile;

const SUITE: &str = r#"
targets:
  gateway: "{{ env.GATEWAY | default('http://127.0.0.1:8080/') }}"
  isolated: http://127.0.0.1:8081
params: {page: small, base: "{{ targets.gateway }}"}
observe: {metrics: {queue: {url: "http://127.0.0.1:8080/metrics", series: queue_depth}}}
slo: {errors: 2%}
load: {start_rate: 10, stage_duration: 60s}
profiles:
  discover: {warmup: 30s}
operations:
  search:
    http: "{{ params.base }}/search/{{ params.page }}"
    slo: {p99: 1s}
  fetch:
    http: "{{ params.base }}/fetch/{{ params.page }}"
    expect_failure: [503, timeout]
scenarios:
  mixed:
    mix: {search: 70, fetch: 25, fetch-large: {operation: fetch, weight: 5, params: {page: large}}}
    slo: {p95: 200ms}
    rules: {cpu: off, memory: 50%, metrics: {queue: {max: 100}}}
    load: {stage_duration: auto}
  isolated:
    mix: {fetch: 1}
    params: {base: "{{ targets.isolated }}"}
    sizing: false
  payloads:
    sweep: {page: [small, 1.10], operation: [search, fetch]}
    load: {warmup: 15s}
"#;

fn suite() -> Plan {
    compile(SUITE, &[]).unwrap()
}

fn urls(operations: &[Operation]) -> Vec<&str> {
    operations.iter().map(|operation| operation.steps[0].action.known_url().unwrap().as_str()).collect()
}

#[test]
fn one_operation_serves_several_scenarios_and_entries() {
    let plan = suite();
    let [mixed, isolated, _] = &plan.scenarios[..] else { panic!() };
    assert_eq!(mixed.workload.mix.weights(), [70, 25, 5]);
    let paths = ["search/small", "fetch/small", "fetch/large"];
    assert_eq!(urls(&mixed.workload.operations), paths.map(|path| format!("http://127.0.0.1:8080/{path}")));
    assert_eq!(urls(&isolated.workload.operations), ["http://127.0.0.1:8081/fetch/small"]);
    assert_eq!((plan.name.as_str(), mixed.urls().len(), mixed.sizing, isolated.sizing), ("plan", 1, true, false));
    assert_eq!(mixed.workload.operations[2].expected_failures, [Class::of_status(503), failure::TIMEOUT]);
}

#[test]
fn a_sweep_is_every_combination_in_order_and_sizes_nothing() {
    let sweep = &suite().scenarios[2];
    let names: Vec<_> = sweep.variants.iter().map(|variant| variant.name.as_str()).collect();
    let expected = ["small,operation=search", "small,operation=fetch", "1.10,operation=search", "1.10,operation=fetch"];
    assert_eq!(names, expected.map(|name| format!("page={name}")));
    assert_eq!(urls(&sweep.variants[3].workload.operations), ["http://127.0.0.1:8080/fetch/1.10"]);
    assert!(!sweep.sizing);
}

#[test]
fn a_scenario_overrides_its_plan_and_a_profile_overrides_load() {
    let plan = suite();
    let seconds = |index: usize, profile| {
        let pacing = plan.scenarios[index].pacing_for(profile);
        [pacing.warmup, pacing.fixed_stage()].map(|duration| duration.as_ref().map(Duration::as_secs))
    };
    assert_eq!(seconds(0, Profile::Discover), [Some(30), None]);
    assert_eq!(seconds(1, Profile::Smoke), [None, Some(60)]);
    assert_eq!(seconds(2, Profile::Discover), [Some(15), Some(60)]);
}

#[test]
fn rules_and_objectives_are_layered() {
    let plan = suite();
    let rules = &plan.scenarios[0].rules;
    assert_eq!((rules.errors, rules.cpu, rules.memory), (Ratio::percent(2.0), None, Some(Ratio::percent(50.0))));
    assert_eq!((rules.objectives.len(), rules.relative_latency, rules.metrics[0].max), (1, None, Some(100.0)));
    assert_eq!(rules.operations["search"].to_string(), "p99 ≤ 1 s");
    assert!(plan.scenarios[1].rules.relative_latency.is_some());
}

#[test]
fn scenarios_are_selected_by_name_list_or_all() {
    let plan = suite();
    let select = |names| plan.select(names).map(|found| found.iter().map(|s| s.name.as_str()).collect::<Vec<_>>());
    assert_eq!(select(Some("payloads,mixed")).unwrap(), ["payloads", "mixed"]);
    assert_eq!(select(Some("all")).unwrap().len(), 3);
    assert!(select(None).unwrap_err().to_string().contains("mixed, isolated, payloads"));
    assert!(select(Some("mixd")).unwrap_err().to_string().contains("did you mean `mixed`"));
    let with_default = compile(&format!("{SUITE}default_scenario: isolated"), &[]).unwrap();
    assert_eq!(with_default.select(None).unwrap()[0].name, "isolated");
    assert_eq!(compile("operations: {a: {http: localhost}}", &[]).unwrap().select(None).unwrap().len(), 1);
}
