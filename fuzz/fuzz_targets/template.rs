//! The input is a template, a line break and a value. No template breaks the JSON that it is in or changes the URL's
//! host, and the value arrives as it is.
#![no_main]

use loadline_fuzz::first_request;
use serde_json::{Value, json};

/// JSON is YAML, once what only JSON allows is escaped.
fn plan(http: Value) -> String {
    let vars = json!({"value": "{{ env.VALUE }}", "count": "{{ sequence() }}"});
    let plan = json!({"params": {"list": [1, "a"]}, "operations": {"a": {"vars": vars, "http": http}}});
    let escape = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) };
    plan.to_string().chars().map(escape).collect()
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (template, value) = input.split_once('\n').unwrap_or((input, "a"));
    let url = "http://localhost/";
    if let Ok(Ok(request)) = first_request(&plan(json!({"url": url, "json": [template, {template: 1}]})), value) {
        serde_json::from_slice::<Box<serde_json::value::RawValue>>(&request.body).unwrap();
    }
    let http = json!({"url": format!("{url}{template}"), "headers": {"x": template}});
    if let Ok(Ok(request)) = first_request(&plan(http), value) {
        assert!(request.url.as_str().starts_with(url));
    }
    // An empty variable counts as unset.
    if !value.is_empty() {
        let http = json!({"url": url, "query": {"q": "{{ value }}"}, "json": ["{{ value }}", "<{{ value }}>"]});
        let request = first_request(&plan(http), value).unwrap().unwrap();
        assert!(request.url.query_pairs().eq([("q".into(), value.into())]));
        assert_eq!(serde_json::from_slice::<Value>(&request.body).unwrap(), json!([value, format!("<{value}>")]));
    }
});
