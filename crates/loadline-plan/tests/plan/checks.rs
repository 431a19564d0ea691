use http::HeaderMap;
use loadline_config::check::Reply;

use crate::compile;

const BODY: &str = r#"{"ok": true, "n": 2.0, "id": 9007199254740993, "name": "é\"", "none": null,
    "items": [{"price": 1}, {"price": 5}], "html": "<input value='abc'>"}"#;

/// The captured values, or the class of the failure.
fn examine(keys: &str, body: &str) -> Result<Vec<String>, &'static str> {
    let plan = compile(&format!("operations: {{a: {{http: localhost, {keys}}}}}"), &[]).unwrap();
    let operation = &plan.scenarios[0].workload.operations[0];
    let fields = [("location", "/orders/42"), ("vary", "a"), ("vary", "b")];
    let headers: HeaderMap =
        fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).into_iter().collect();
    let (step, mut values) = (&operation.steps[0], operation.begin(0).unwrap());
    step.examine(Reply { headers: &headers, body: body.as_bytes() }, &mut values)
        .map_err(|mismatch| &*mismatch.class.to_string().leak())?;
    Ok(step.captures.iter().map(|capture| values.get(capture.variable).unwrap().as_str().into()).collect())
}

#[test]
fn each_test_can_pass_and_fail() {
    for (subject, passes, fails) in [
        ("json: {$.ok: _}", "true", "'true'"),
        ("json: {$.n: _}", "2", "3"),
        ("json: {$.id: _}", "9007199254740993", "9007199254740992"),
        ("json: {$.name: _}", "'é\"'", "é"),
        ("json: {$.none: _}", "{equals: null}", "{exists: false}"),
        ("json: {$.absent: _}", "{exists: false}", "{not_equals: 1}"),
        ("json: {'$.items[0]': _}", "{equals: {price: 1.0}}", "{equals: {}}"),
        ("json: {'$.items[*].price': _}", "{min: 1, max: 5}", "{min: 2}"),
        ("json: {'$.items[0].price': _}", "'{{ sequence() }}'", "'{{ sequence(2) }}'"),
        ("headers: {Vary: _}", "b", "c"),
        ("headers: {vary: _}", "{not_equals: c}", "{not_equals: a}"),
        ("headers: {location: _}", "{matches: '^/orders/\\d+$'}", "{contains: users}"),
        ("body: _", "[price, ok]", "[price, error]"),
        ("body: _", "{not_contains: error}", "{not_contains: price}"),
    ] {
        let result = |test| examine(&format!("check: {{{}}}", subject.replace('_', test)), BODY);
        assert_eq!(result(passes), Ok(vec![]), "{subject} {passes}");
        assert!(result(fails).is_err_and(|class| class.starts_with("check_")), "{subject} {fails}");
    }
}

#[test]
fn a_body_that_is_not_json_has_its_own_class() {
    for body in ["<html>", "", r#"{"ok": true"#] {
        assert_eq!(examine("check: {json: {$.ok: true}}", body), Err("invalid_json"));
    }
}

#[test]
fn captures_read_json_headers_and_patterns() {
    let keys = r#"capture: {a: $.id, b: {header: location, regex: '\d+'}, c: {regex: "value='(\\w+)'"}, d: $..price}"#;
    assert_eq!(examine(keys, BODY).unwrap(), ["9007199254740993", "42", "abc", "1"]);
    for spec in ["$.absent", "$.none", "{header: etag}", "{regex: xyz}"] {
        assert_eq!(examine(&format!("capture: {{a: {spec}}}"), BODY), Err("capture"));
    }
}
