use loadline::starter::Starter;
use loadline_config::yaml::YamlFile;
use loadline_net::Request;
use loadline_plan::Plan;

use crate::request_flags::first_request;

/// What the starter plan sends when its variables are set, in order, to `secrets`.
fn sent(command: &str, secrets: &[(&str, &str)]) -> Request {
    let starter = Starter::from_command(command).unwrap_or_else(|error| panic!("{error}"));
    let names: Vec<_> = starter.secrets.iter().map(|secret| secret.variable.as_str()).collect();
    assert_eq!(names, secrets.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    assert!(secrets.iter().all(|(_, value)| !starter.text.contains(value)), "{}", starter.text);
    let environment = |name: &str| secrets.iter().find(|secret| secret.0 == name).map(|secret| secret.1.to_owned());
    first_request(&Plan::from_source(&YamlFile::new("plan.yaml", &starter.text), &environment).unwrap())
}

#[test]
fn a_browsers_command_is_sent_the_same_with_its_credentials_moved_out() {
    let command = r#"curl 'http://localhost:3000/v1/a%20b?q=x&api_key=k3y' \
  -H 'authorization: Bearer t0ken' \
  -H 'content-type: application/json' \
  -H 'if-none-match: "abc"' -H 'Content-Length: 1' \
  -H 'sec-ch-ua: "Chromium";v="156"' \
  -b 'sid=c00kie' \
  --data-raw $'{"note":"it\'s {{ x }} \u00e9\u0021\\n","id":123456789012345678901234,"user":{"password":"hunter2"},"a":[]}' \
  --compressed"#;
    let secrets =
        [("API_KEY", "k3y"), ("API_TOKEN", "t0ken"), ("API_COOKIE", "sid=c00kie"), ("API_PASSWORD", "hunter2")];
    let request = sent(command, &secrets);
    assert_eq!(
        (request.method.as_str(), request.url.as_str()),
        ("POST", "http://localhost:3000/v1/a%20b?q=x&api_key=k3y")
    );
    assert_eq!(
        request.body,
        r#"{"note":"it's {{ x }} é!\n","id":123456789012345678901234,"user":{"password":"hunter2"},"a":[]}"#
    );
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap());
    let expected = [Some("Bearer t0ken"), Some("sid=c00kie"), Some(r#""Chromium";v="156""#), None];
    assert_eq!(["authorization", "cookie", "sec-ch-ua", "if-none-match"].map(header), expected);
}

#[test]
fn forms_and_basic_credentials_move_too() {
    let secrets = [("API_USER", "alice"), ("API_PASSWORD", "pw1"), ("API_PWD", "pw&2")];
    let request =
        sent("curl -sSL --url http://alice:pw1@localhost -d tag=a -d tag=007 --data-urlencode 'pwd=pw&2'", &secrets);
    assert_eq!(request.body, "tag=a&tag=007&pwd=pw%262");
    assert_eq!(request.headers["authorization"], "Basic YWxpY2U6cHcx");
}

#[test]
fn a_url_alone_and_a_text_body_are_kept_as_they_are() {
    assert_eq!(sent("localhost:8080/x", &[]).url.as_str(), "http://localhost:8080/x");
    let request = sent("curl -X PUT localhost -H 'content-type: text/plain' --data-binary $'{{{ a }}\\r\\n\\x7f'", &[]);
    assert_eq!((request.method.as_str(), &request.body[..]), ("PUT", &b"{{{ a }}\r\n\x7f"[..]));
}

#[test]
fn a_command_that_cannot_be_carried_over_says_why() {
    for (command, cause) in [
        ("curl 'localhost", "never closed"),
        ("curl ^\"http://localhost/^\"", "(bash)"),
        ("curl localhost | jq", "one curl command"),
        ("curl localhost --proxy localhost:1", "--proxy"),
        ("curl localhost -F a=b -d c", "one body"),
        ("curl localhost -F a=b -F a=c", "give `a` once"),
        ("curl localhost -F 'a=b;c'", "--form-string"),
        ("curl localhost -F a=@-", "standard input"),
        ("curl localhost -F a=@absent.png", "absent.png"),
        ("curl", "one URL"),
    ] {
        let error = Starter::from_command(command).unwrap_err().to_string();
        assert!(error.contains(cause), "{command}: {error}");
    }
}

#[test]
fn escapes_mean_what_they_do_to_curl_and_the_shell() {
    let request = sent(r"curl 'http://localhost/x?ids\[\]=1' --data-raw $'caf\xc3\xa9 \ud83d\ude00 \u00e9\u00e8'", &[]);
    assert_eq!((request.url.query(), &request.body[..]), (Some("ids[]=1"), "café 😀 éè".as_bytes()));
    assert_eq!(sent("curl localhost -d a=%E9", &[]).body, "a=%E9");
    assert!(
        Starter::from_command(r#"curl localhost -H "x-tenant: $TENANT""#).unwrap_err().to_string().contains("variable")
    );
}

#[test]
fn secrets_are_found_in_nested_json_and_in_multipart_bodies() {
    let json = r#"{"credentials":{"value":"s3cret"},"sortKey":"name"}"#;
    assert_eq!(sent(&format!("curl localhost --json '{json}'"), &[("API_CREDENTIALS_VALUE", "s3cret")]).body, json);
    let parts = r#"--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n--b--\r\n"#;
    let command = format!("curl localhost -H 'content-type: multipart/form-data; boundary=b' --data-raw=$'{parts}'");
    assert_eq!(sent(&command, &[("API_PASSWORD", "hunter2")]).body, parts.replace(r"\r\n", "\r\n"));
}

#[test]
fn form_flags_become_a_multipart_body_in_their_order() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a;b.txt");
    std::fs::write(&file, "inside").unwrap();
    let command = format!(
        r#"curl localhost -H 'Content-Type: multipart/form-data' -F password=hunter2 --form-string 'raw=@x;y' \
           --form 'note="say \"hi\"; go"' -F 'doc=@"{0}";type=text/csv;charset=utf-8;filename=c.csv' -F 'copy=<"{0}"'"#,
        file.display()
    );
    let request = sent(&command, &[("API_PASSWORD", "hunter2")]);
    let boundary = request.headers["content-type"].to_str().unwrap().strip_prefix("multipart/form-data; boundary=");
    let body = str::from_utf8(&request.body).unwrap().replace(boundary.unwrap(), "");
    let parts = [
        "\"password\"\r\n\r\nhunter2",
        "\"raw\"\r\n\r\n@x;y",
        "\"note\"\r\n\r\nsay \"hi\"; go",
        "\"doc\"; filename=\"c.csv\"\r\nContent-Type: text/csv;charset=utf-8\r\n\r\ninside",
        "\"copy\"\r\n\r\ninside",
    ];
    let expected = parts.map(|part| format!("--\r\nContent-Disposition: form-data; name={part}\r\n")).concat();
    assert_eq!((request.method.as_str(), body), ("POST", expected + "----\r\n"));
}

#[test]
fn braces_in_a_host_and_a_quoted_line_break_are_kept() {
    let request = sent("curl 'http://a{{/' \\\r\n -H 'content-type: text/plain' --data-raw 'a\\\r\nb'", &[]);
    assert_eq!((request.url.as_str(), &request.body[..]), ("http://a{{/", &b"a\\\r\nb"[..]));
}

#[test]
fn two_authorization_headers_both_become_variables() {
    let command = "curl http://localhost/ -H 'authorization: Bearer s3cret' -H 'authorization: Basic s3cret2'";
    let starter = loadline::starter::Starter::from_command(command).unwrap();
    assert!(!starter.text.contains("s3cret") && starter.secrets.len() == 2, "{}", starter.text);
}
