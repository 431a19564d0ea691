use std::collections::HashSet;

use loadline_load::Action;
use loadline_net::Request;
use serde_json::{Value, json};

use crate::{compile, requests};

const AWKWARD: &str = "a&b=c/d?e#f \"g\" <é> {{ env.TOKEN }}";

fn plan(http: &str) -> loadline_plan::Plan {
    let text = format!(
        "targets:\n  api: http://localhost:1\n  admin: {{url: 'http://localhost:2', headers: {{x-key: k}}, auth: {{bearer: t}}}}\n\
         data: {{rows: {{file: rows.jsonl}}}}\nparams: {{on: true, list: [1, 2]}}\noperations:\n  a:\n    http: {http}"
    );
    let row =
        json!({"text": AWKWARD, "id": 7, "none": null, "code": "007", "digits": "12", "tags": ["x"], "path": "/a/b?c"});
    compile(&text, &[("rows.jsonl", row.to_string().as_bytes()), ("logo.png", b"\x89PNG\r\n{{ x }}")]).unwrap()
}

fn request(http: &str) -> Request {
    requests(&plan(http), 1).remove(0)
}

#[test]
fn a_value_stays_one_value_in_a_url() {
    let url = request(
        r#"{url: "{{ targets.api }}/x/{{ rows.text }}?q={{ rows.text }}", query: {r: ["{{ rows.text }}", 2]}}"#,
    )
    .url;
    let segment = url.path_segments().unwrap().nth(1).unwrap();
    assert_eq!(percent_encoding::percent_decode_str(segment).decode_utf8().unwrap(), AWKWARD);
    let pairs: Vec<_> = url.query_pairs().map(|(name, value)| format!("{name}:{value}")).collect();
    assert_eq!(pairs, [format!("q:{AWKWARD}"), format!("r:{AWKWARD}"), "r:2".into()]);
}

#[test]
fn the_authors_own_text_and_raw_values_go_in_as_written() {
    assert_eq!(request(r#""localhost:1/{{ env.TOKEN }}""#).url.path(), "/t/%22k");
    assert_eq!(request(r#""{{ targets.api }}{{ rows.path | raw }}""#).url.as_str(), "http://localhost:1/a/b?c");
}

#[test]
fn json_keeps_types_and_escapes_text() {
    let request = request(
        r#"
      url: localhost
      json:
        text: "{{ rows.text }}"
        mixed: "{{ rows.id }}:{{ env.TOKEN }}"
        typed: ["{{ rows.id }}", "{{ rows.code }}", "{{ rows.tags }}", "{{ params.on }}", "{{ params.list }}"]
        cast: ["{{ rows.digits | number }}", "{{ rows.id | string }}", "{{ env.UNSET | default(5) }}", "{{ rows.none | default(6) }}"]
        written: [007, +15550100, 1.5, no, null, "{{ '{{' }} x }}"]"#,
    );
    let expected = json!({
        "text": AWKWARD,
        "mixed": "7:t/\"k",
        "typed": [7, "007", ["x"], true, [1, 2]],
        "cast": [12, "7", 5, 6],
        "written": ["007", "+15550100", 1.5, "no", null, "{{ x }}"],
    });
    assert_eq!(serde_json::from_slice::<Value>(&request.body).unwrap(), expected);
    assert_eq!(
        (request.method.as_str(), request.headers["content-type"].to_str().unwrap()),
        ("POST", "application/json")
    );
}

#[test]
fn a_text_body_is_escaped_for_its_content_type() {
    let body =
        |kind, text| request(&format!("{{url: localhost, headers: {{content-type: {kind}}}, body: '{text}'}}")).body;
    let json = body("application/json", r#"{"a": "\" {{ rows.text }}", "b": {{ rows.text }}}"#);
    assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), json!({"a": format!("\" {AWKWARD}"), "b": AWKWARD}));
    assert_eq!(
        body("text/xml", "<a>{{ rows.text }}</a>"),
        "<a>a&#38;b=c/d?e#f &#34;g&#34; &#60;é&#62; {{ env.TOKEN }}</a>"
    );
    assert_eq!(body("text/plain", "{{ rows.text }}"), AWKWARD);
}

#[test]
fn forms_files_and_multipart_bodies() {
    let form = request(r#"{url: localhost, form: {a b: "{{ rows.text }}"}}"#).body;
    assert_eq!(url::form_urlencoded::parse(&form).collect::<Vec<_>>(), [("a b".into(), AWKWARD.into())]);

    let file = request("{method: put, url: localhost, body_file: logo.png}");
    assert_eq!((file.method.as_str(), &file.body[..]), ("PUT", &b"\x89PNG\r\n{{ x }}"[..]));

    let parts = request(r#"{url: localhost, multipart: {'i"d': "{{ rows.id }}", logo: {file: logo.png}}}"#);
    let boundary = parts.headers["content-type"].to_str().unwrap().strip_prefix("multipart/form-data; boundary=");
    assert_eq!(
        String::from_utf8_lossy(&parts.body).replace(boundary.unwrap(), "B"),
        "--B\r\nContent-Disposition: form-data; name=\"i%22d\"\r\n\r\n7\r\n\
         --B\r\nContent-Disposition: form-data; name=\"logo\"; filename=\"logo.png\"\r\nContent-Type: image/png\r\n\r\n\
         \u{fffd}PNG\r\n{{ x }}\r\n--B--\r\n"
    );
}

#[test]
fn a_targets_credentials_go_to_it_alone_and_a_request_can_replace_them() {
    let sent = |http: &str| {
        let headers = request(http).headers;
        ["authorization", "x-key"]
            .map(|name| headers.get_all(name).iter().map(|v| v.to_str().unwrap()).collect::<String>())
    };
    assert_eq!(sent(r#""{{ targets.admin }}/""#), ["Bearer t", "k"]);
    assert_eq!(sent(r#""{{ targets.api }}/?next={{ targets.admin }}""#), ["", ""]);
    assert_eq!(sent(r#"{url: "{{ targets.admin }}", auth: none, headers: {X-Key: null}}"#), ["", ""]);
    assert_eq!(sent(r#"{url: "{{ targets.admin }}", headers: {Authorization: own}}"#), ["own", "k"]);
    let basic = r#"{url: "{{ targets.admin }}", auth: {basic: {user: "{{ rows.code }}", password: 1234}}}"#;
    assert_eq!(sent(basic), ["Basic MDA3OjEyMzQ=", "k"]);
    assert_eq!(sent(r#""http://007:1234@localhost/{{ rows.id }}""#), ["Basic MDA3OjEyMzQ=", ""]);
}

#[test]
fn only_a_request_that_varies_is_rendered_each_time() {
    let is_constant = |http| match &plan(http).scenarios[0].workload.operations[0].steps[0].action {
        Action::Http(request) => request.constant().is_some(),
        other => panic!("not HTTP: {other:?}"),
    };
    assert!(is_constant(r#"{url: "{{ targets.admin }}/{{ params.on }}", json: {a: "{{ env.TOKEN }}"}}"#));
    assert!(!is_constant(r#"{url: localhost, headers: {a: "{{ uuid() }}"}}"#));
}

#[test]
fn random_values_follow_the_seed_and_uuids_never_repeat() {
    let http = r#"{url: localhost, json: ["{{ sequence(10) }}", "{{ random(1, 6) }}", "{{ random_text(8) }}", "{{ id }}", "{{ id }}"]}
    vars: {id: "{{ uuid() }}"}"#;
    let run = || -> Vec<Vec<Value>> {
        requests(&plan(http), 200).iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
    };
    let (first, second) = (run(), run());
    let distinct = |column: usize| first.iter().chain(&second).map(|row| &row[column]).collect::<HashSet<_>>().len();
    assert!(first.iter().zip(&second).zip(10..).all(|((a, b), n)| a[0] == n && a[..3] == b[..3] && a[3] == a[4]));
    assert_eq!([1, 2, 3].map(distinct), [6, 200, 400]);
}
