use clap::Parser;
use loadline::flags::RequestFlags;
use loadline_load::Action;
use loadline_net::Request;
use loadline_plan::Plan;

#[derive(Parser)]
struct Line {
    url: String,
    #[command(flatten)]
    flags: RequestFlags,
}

fn plan(line: &str) -> Result<Plan, String> {
    let line = Line::try_parse_from(shlex::split(&format!("loadline {line}")).unwrap()).map_err(|e| e.to_string())?;
    line.flags.plan(&line.url, &Default::default()).map_err(|error| error.to_string())
}

fn request(line: &str) -> Request {
    first_request(&plan(line).unwrap())
}

pub fn first_request(plan: &Plan) -> Request {
    let operation = &plan.scenarios[0].workload.operations[0];
    let Action::Http(request) = &operation.steps[0].action else { panic!("not HTTP: {operation:?}") };
    request.render(&mut operation.begin(1).unwrap()).unwrap()
}

#[test]
fn a_bare_host_is_a_get_whose_names_hold_no_path() {
    let plan = plan("localhost:8080/secret?next=http://x").unwrap();
    let scenario = &plan.scenarios[0];
    assert_eq!(
        [&plan.name, &scenario.name, &scenario.workload.operations[0].name],
        ["localhost:8080", "default", "get"]
    );
    assert_eq!(scenario.urls()[0].origin().ascii_serialization(), "http://localhost:8080");
}

#[test]
fn data_flags_join_in_order_and_read_files_as_curl_does() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "x\r\ny\n").unwrap();
    let path = file.path().display();
    let request = request(&format!("localhost --data-raw @a -d @{path} --data-binary @{path} -d '{{{{ b }}}}'"));
    assert_eq!((request.method.as_str(), &request.body[..]), ("POST", &b"@a&xy&x\r\ny\n&{{ b }}"[..]));
    assert_eq!(request.headers["content-type"], "application/x-www-form-urlencoded");
}

#[test]
fn headers_replace_remove_and_repeat() {
    let headers = request("localhost -H 'Accept: a' -H 'accept: b' -H User-Agent: -H 'X-Empty;'").headers;
    let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    assert_eq!(headers, [("accept", "a"), ("accept", "b"), ("x-empty", "")]);
}

#[test]
fn credentials_leave_the_url() {
    let from_url = request("http://me:p%40ss@localhost/");
    assert_eq!(from_url.url.as_str(), "http://localhost/");
    assert_eq!(from_url.headers["authorization"], "Basic bWU6cEBzcw==");
    assert_eq!(request("http://a:b@localhost/ -u me:p@ss").headers, from_url.headers);
}

#[test]
fn statuses_are_codes_lists_or_classes() {
    let accepted = |flags: &str| {
        let plan = plan(&format!("localhost {flags}")).unwrap();
        [200, 302, 304, 404]
            .map(|status| plan.scenarios[0].workload.operations[0].steps[0].check.accepts_status(status))
    };
    assert_eq!(accepted(""), [true, false, true, false]);
    assert_eq!(accepted("--expect-status 3xx,404"), [false, true, true, true]);
}

#[test]
fn a_bad_value_names_its_flag_and_the_fix() {
    for (line, flag, fix) in [
        ("ftp://localhost", "URL", "use http://"),
        ("localhost:99999", "URL", "write a URL"),
        ("localhost -H oops", "-H", "Name: value"),
        ("localhost -H 'a: b\nc: d'", "-H", "line break"),
        ("localhost -d x -H 'content-length: 9'", "-H", "remove that header"),
        ("localhost -u me", "-u", "USER:PASSWORD"),
        ("localhost -d @missing.json", "--data", "missing.json"),
        ("localhost --cacert Cargo.toml", "--cacert", "not PEM"),
        ("localhost --resolve a:b", "--resolve", "HOST:PORT:ADDRESS"),
        ("localhost --expect-status 6xx", "--expect-status", "2xx"),
        ("localhost --expect-body ''", "--expect-body", "give some text"),
    ] {
        let error = plan(line).unwrap_err();
        assert!(error.contains(flag) && error.contains(fix), "{line}: {error}");
    }
}

#[test]
fn a_flag_that_a_plan_would_ignore_is_refused() {
    let flags = RequestFlags { headers: vec!["a: b".into()], ..RequestFlags::default() };
    assert!(flags.plan("searchbase", &Default::default()).unwrap_err().to_string().contains("the key `headers`"));
}
