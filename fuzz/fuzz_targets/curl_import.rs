//! Any command gives a plan that compiles, or a refusal of the command itself. And a request, given as a path, a content
//! type and a body on three lines, is sent by its plan as curl would send it.
#![no_main]

use loadline::starter::Starter;
use loadline_fuzz::first_request;
use serde_json::Value;
use url::{Url, form_urlencoded};

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn any_command(command: &str) {
    // These name files, which are not the fuzzer's to read. An escape could spell them too.
    let plain = command.replace(['\'', '"', '\\', '\n', '\r', '$'], "");
    let has_numeric_escape =
        command.contains("$'") && command.split('\\').skip(1).any(|rest| rest.starts_with(|c| "01xuU".contains(c)));
    if ["@", "<", "cert", "--key"].iter().any(|file| plain.contains(file)) || has_numeric_escape {
        return;
    }
    if let Err(error) = Starter::from_command(command) {
        assert!(!error.to_string().contains("the new plan"), "{error}");
    }
}

fn one_request(path: &str, kind: &str, body: &str) {
    let (url, kind) = (format!("http://localhost/{path}"), format!("content-type: {kind}"));
    let words = ["curl", "--globoff", &url, "-H", &kind, "--data-raw", body].map(String::from);
    let Ok(starter) = Starter::from_words(&words) else { return };
    assert_eq!(Starter::from_command(&words.map(|word| quote(&word)).join(" ")).unwrap().text, starter.text);
    if !starter.secrets.is_empty() {
        return;
    }
    let (sent, mut url) = (first_request(&starter.text, "").unwrap().unwrap(), Url::parse(&url).unwrap());
    url.set_fragment(None);
    assert_eq!(sent.url, url);
    if starter.text.contains("\n      json: ") {
        let parse = |json| serde_json::from_slice::<Value>(json).ok();
        assert!(parse(body.as_bytes()).is_none_or(|given| parse(&sent.body) == Some(given)), "{:?}", sent.body);
    } else if starter.text.contains("\n      form:") {
        // A repeated name's values are sent together.
        let fields = |form| {
            let mut fields: Vec<_> = form_urlencoded::parse(form).into_owned().collect();
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields
        };
        assert_eq!(fields(&sent.body), fields(body.as_bytes()));
    } else {
        assert_eq!(sent.body, body);
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    match input.splitn(3, '\n').collect::<Vec<_>>()[..] {
        [path, kind, body] if !input.starts_with("curl") => one_request(path, kind, body),
        _ => any_command(input),
    }
});
