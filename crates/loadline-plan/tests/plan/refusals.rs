use loadline_config::yaml::YamlFile;
use loadline_plan::Plan;

use crate::compile;

#[test]
fn a_fault_shows_the_file_the_line_the_text_and_the_nearest_key() {
    let text = "name: é\noperations:\n  a:\n    http:\n      url: localhost\n      header: {a: b}\n";
    let error = Plan::from_source(&YamlFile::new("shop.yaml", text), &|_| None).unwrap_err();
    let expected = "\
unknown key `header`; did you mean `headers`?
 --> shop.yaml:6:7
  |
6 |       header: {a: b}
  |       ^^^^^^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn each_fault_in_an_operation_names_its_cause_on_its_line() {
    for (keys, cause) in [
        ("http: {{ targets.api }}/x", "put the whole value in quotes"),
        ("http: {url: {{ targets.api }}}", "put the whole value in quotes"),
        ("http: '{{ targets.apii }}'", "did you mean `api`"),
        ("http: '{{ target.api }}'", "did you mean `targets`"),
        ("http: 'localhost/{{ env.UNSET }}'", "UNSET is not set"),
        ("http: 'localhost/{{ token }}'", "capture it in an earlier step"),
        ("http: 'localhost/{{ params.x }}'", "unknown parameter `x`"),
        ("http: 'localhost/{{ uuid }}'", "is a function"),
        ("http: 'localhost/{{ random(9, 1) }}'", "random(LOW, HIGH)"),
        ("http: 'localhost/{{ uuid() | defualt(1) }}'", "did you mean `default`"),
        ("http: 'localhost/{{ uuid()'", "expected `}}`"),
        ("http: 'http://{{ uuid() }}/'", "host must be known"),
        ("http: ftp://localhost", "not supported"),
        ("http: {method: GET}", "`url` is missing"),
        ("http: {url: localhost, json: 1, body: x}", "one body"),
        ("http: {url: localhost, body_file: absent.bin}", "absent.bin"),
        ("http: {url: localhost, headers: {a: \"x\\ny\"}}", "line break"),
        ("http: {url: localhost, auth: {bearer: ''}}", "token is empty"),
        ("steps: [{http: localhost, check: {status: 99}}]", "not a status"),
        ("steps: [{http: localhost, check: {json: {ok: 1}}}]", "not a JSONPath"),
        ("steps: [{http: localhost, check: {body: {}}}]", "checks nothing"),
        ("steps: [{http: localhost, capture: {a: {regex: '('}}}]", "not a regular expression"),
        ("steps: [{http: 'localhost/{{ a }}', capture: {a: $.a}}]", "unknown variable `a`"),
        ("steps: [{http: localhost, think: 1}, {http: localhost}]", "with a unit"),
        ("steps: [{http: localhost, think: 1s}]", "nothing follows"),
        ("steps: [{name: x}]", "exactly one action"),
    ] {
        let error = compile(&format!("targets: {{api: localhost}}\noperations:\n  a:\n    {keys}\n"), &[]).unwrap_err();
        assert!(error.contains(cause) && error.contains("plan.yaml:4:"), "{keys}:\n{error}");
    }
}

#[test]
fn each_fault_in_a_setting_names_its_cause_on_its_line() {
    for (keys, cause) in [
        ("scenarios: {s: {mix: {serch: 1}}}", "did you mean `search`"),
        ("scenarios: {s: {mix: {search: 0.5}}}", "whole number"),
        ("scenarios: {s: {mix: {search: 0}}}", "add up to"),
        ("scenarios: {s: {mix: {}}}", "add up to"),
        ("scenarios: {s: {params: {pgae: 2}}}", "did you mean `page`"),
        ("scenarios: {s: {sweep: {page: []}}}", "combinations"),
        ("scenarios: {all: {}}", "every scenario"),
        ("scenarios: {../x: {}}", "a name is"),
        ("scenarios: {s: {}, s: {}}", "duplicate"),
        ("load: fast", "`key: value`"),
        ("slo: {p95: 200}", "with a unit"),
        ("slo: {errors: 1}", "percentage"),
        ("load: {start_rate: 9, max_rate: 1}", "above `max_rate`"),
        ("load: {arrivals: poison}", "did you mean `poisson`"),
        ("profiles: {discovery: {}}", "did you mean `discover`"),
        ("connections: {max_requests: 0}", "nonzero"),
        ("data: {users: {file: absent.csv}}", "absent.csv"),
    ] {
        let text =
            format!("params: {{page: 1}}\noperations: {{search: {{http: 'localhost/{{{{ params.page }}}}'}}}}\n{keys}");
        let error = compile(&text, &[]).unwrap_err();
        assert!(error.contains(cause) && error.contains("plan.yaml:3:"), "{keys}:\n{error}");
    }
}

#[test]
fn an_operation_that_no_scenario_runs_is_still_checked() {
    let text = "operations: {a: {http: localhost}, b: {http: 'ftp://x'}}\nscenarios: {s: {mix: {a: 1}}}";
    assert!(compile(text, &[]).unwrap_err().contains("not supported"));
}

#[test]
fn deep_multiplying_and_oversized_files_meet_a_stated_limit() {
    let levels: String = (1..12).map(|n| format!("  a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let deep = |levels| format!("params: {{a: {}{}}}", "[".repeat(levels), "]".repeat(levels));
    for text in [deep(40), deep(100_000), format!("params:\n  a0: &a0 x\n{levels}")] {
        let error = compile(&text, &[]).unwrap_err();
        assert!(error.contains("32 levels") && error.len() < 2000, "{error:.2000}");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(5 << 20).unwrap();
    assert!(
        Plan::open(file.path().to_str().unwrap(), &Default::default(), || panic!("it is a file"))
            .unwrap_err()
            .to_string()
            .contains("4 MiB")
    );
}
