use loadline_load::{Action, Traffic};
use loadline_plan::{Overrides, RunSpec};

use crate::{compile, requests};

const CLEAN: &str = "code,full_name\n007,\"Doe, Zoë\"\n1.50,\"say \"\"hi\"\"\"\n";
const VALUES: [&str; 3] = ["007|Doe, Zoë", "1.50|say \"hi\"", "007|Doe, Zoë"];

fn values(file: &str, options: &str, bytes: &[u8]) -> Result<Vec<String>, String> {
    let text = format!(
        "data: {{d: {{file: {file}, {options}}}}}\n\
         operations: {{a: {{http: {{url: localhost, body: '{{{{ d.code }}}}|{{{{ d.full_name }}}}'}}}}}}"
    );
    let bodies = requests(&compile(&text, &[(file, bytes)])?, 3);
    Ok(bodies.iter().map(|request| String::from_utf8(request.body.to_vec()).unwrap()).collect())
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_spreadsheets_export_gives_the_values_of_a_clean_file() {
    let with =
        |delimiter| format!("code{delimiter}full_name\n007{delimiter}Doe, Zoë\n1.50{delimiter}\"say \"\"hi\"\"\"");
    for bytes in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        with(';').into(),
        format!("sep=;\n{}", with(';')).into(),
        utf16(&with('\t')),
        CLEAN.replace("code,full_name", "Code ,Full Name").into(),
        CLEAN.replace('\n', "\n\n,\n").into(),
        CLEAN.replace('\n', ",,\n").into(),
        format!("Code,\nExported 1 May, 2026\n\n{CLEAN}").into(),
        CLEAN.replace("1.50", "code,full_name\n1.50").into(),
        CLEAN.replace("1.50", "\u{feff}Code,Full Name\n1.50").into(),
    ] {
        assert_eq!(values("d.csv", "", &bytes).unwrap(), VALUES, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn json_lines_give_the_same_values() {
    let text = "{\"code\": \"007\", \"full_name\": \"Doe, Zo\\u00eb\"}\r\n\n{\"full_name\": \"say \\\"hi\\\"\", \"x\": 1, \"code\": 1.50}";
    for bytes in [text.into(), utf16(text)] {
        assert_eq!(values("d.jsonl", "", &bytes).unwrap(), VALUES);
    }
}

#[test]
fn another_encoding_is_read_once_it_is_named() {
    let bytes = encoding_rs::WINDOWS_1252.encode(CLEAN).0;
    assert!(values("d.csv", "", &bytes).unwrap_err().contains("line 2 is not UTF-8"));
    assert_eq!(values("d.csv", "encoding: windows-1252", &bytes).unwrap(), VALUES);
}

#[test]
fn a_file_that_cannot_be_read_rightly_is_refused_with_the_cause() {
    for (file, text, cause) in [
        ("d.csv", "", "it is empty"),
        ("d.csv", "code,full_name\n", "no rows"),
        ("d.csv", "code,fullname2\n1,2", "did you mean `fullname2`"),
        ("d.csv", "code,code,full_name\n1,2,3", "several columns"),
        ("d.csv", "code,full_name\n1,Doe, Jo", "line 2 has 3 cells"),
        ("d.csv", "code,full_name\n1,a\n2", "data row 2"),
        ("d.csv", "code,full_name\n1,\"a\n2,b\n", "line 2 is never closed"),
        ("d.xlsx", "PK", "save it as CSV"),
        ("d.jsonl", "[{\"code\": 1}]", "one whole object on each line"),
        ("d.jsonl", "{\"code\": 1, \"full_name\": 2}\n{\"code\": 1}", "data row 2"),
    ] {
        let error = values(file, "", text.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_row_that_could_not_be_sent_is_refused_before_any_load() {
    for (http, row, cause) in [
        ("{url: localhost, headers: {a: '{{ d.v }}'}}", "\"a\r\nb: c\"", "line break"),
        ("'localhost/a/{{ d.v }}/b'", "..", "change the URL's path"),
        ("'localhost{{ d.v | raw }}'", ".example.test/", "begin with `/`"),
    ] {
        let text = format!("data: {{d: {{file: d.csv}}}}\noperations: {{a: {{http: {http}}}}}");
        let error = compile(&text, &[("d.csv", format!("v\n/fine\n{row}").as_bytes())]).unwrap_err();
        assert!(error.contains("data row 2") && error.contains(cause), "{error}");
    }
}

#[test]
fn each_operation_walks_the_file_exactly_across_threads() {
    let rows: String = (0..100).map(|row| format!("{row}\n")).collect();
    let text = "data: {d: {file: d.csv}}\noperations: {a: &a {http: 'localhost/{{ d.n }}'}, b: *a}";
    let scenario = compile(text, &[("d.csv", format!("n\n{rows}").as_bytes())]).unwrap().scenarios.remove(0);
    let take = |scenario: &loadline_plan::Scenario, index: usize| -> usize {
        let operation = &scenario.workload.operations[index];
        match &operation.steps[0].action {
            Action::Http(http) => {
                http.render(&mut operation.begin(0).unwrap()).unwrap().url.path()[1..].parse().unwrap()
            }
            other => panic!("not HTTP: {other:?}"),
        }
    };
    let threads = [(); 4].map(|()| {
        let scenario = scenario.clone();
        std::thread::spawn(move || (0..75).map(|_| take(&scenario, 0)).collect::<Vec<_>>())
    });
    let mut counts = [0; 100];
    threads.into_iter().flat_map(|thread| thread.join().unwrap()).for_each(|row| counts[row] += 1);
    assert_eq!(counts, [3; 100]);
    assert!((0..150).all(|number| take(&scenario, 1) == number % 100));
}

#[test]
fn no_row_vanishes_into_a_header_or_a_stray_quote() {
    let indexed = ",code,full_name\n0,a,b\n1,Code,Full Name\n";
    assert_eq!(values("d.csv", "", indexed.as_bytes()).unwrap(), ["a|b", "Code|Full Name", "a|b"]);
    let stray = "code,full_name\na,\"5 inch\nb,y\nc,\"z\"\nd,w\n";
    assert!(values("d.csv", "", stray.as_bytes()).unwrap_err().contains("quote on line 2"));
}

#[test]
fn a_generator_is_sent_each_table_once_and_renders_the_same_requests() {
    let operation = |name: &str| {
        format!(
            "  {name}: {{http: 'localhost/{{{{ a.x }}}}/{{{{ b.x }}}}', check: {{json: {{'$..a': {{matches: b+}}}}}}}}\n"
        )
    };
    let operations: String = (0..50).map(|number| operation(&format!("o{number}"))).collect();
    let rows: String = (0..100_000).map(|row| format!("{row}\n")).collect();
    let files = [("a.csv", &format!("x\n{rows}").into_bytes()[..]), ("b.csv", b"x\none\ntwo\n")];
    let mut plan =
        compile(&format!("data: {{a: {{file: a.csv}}, b: {{file: b.csv}}}}\noperations:\n{operations}"), &files)
            .unwrap();
    let encoded = RunSpec::all(&plan, &Overrides::default()).unwrap()[0].traffic().encode();
    assert!(encoded.len() < 2 * rows.len(), "{} bytes", encoded.len());
    let here = requests(&plan, 3);
    plan.scenarios[0].workload = Traffic::decode(&encoded).unwrap().workloads.remove(0);
    assert_eq!((requests(&plan, 3), here[2].url.path()), (here.clone(), "/2/one"));
}
