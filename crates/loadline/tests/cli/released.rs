//! What commit 11872ec saved must open, whole, and read as it did. The samples are in `tests/released`.

use std::{fs, path::PathBuf};

use loadline_core::histogram::Histogram;
use serde_json::Value;

use crate::command::*;

pub fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "released", name].iter().collect()
}

fn only_file(directory: PathBuf, name: &str) -> PathBuf {
    let inside = || fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path().join(name));
    [directory.join(name)].into_iter().chain(inside()).find(|file| file.exists()).unwrap()
}

/// Every value that was saved is in what is read back, which may have gained keys.
fn assert_kept(saved: &Value, read: &Value, path: &str) {
    let histogram = |text| serde_json::from_value::<Histogram>(Value::clone(text)).unwrap();
    match (saved, read) {
        // They have become objectives, which the snapshots show.
        _ if path.ends_with(".rules.latency") => {}
        (Value::String(text), _) if text.starts_with("HIST") => {
            assert_eq!(histogram(saved), histogram(read), "at {path}")
        }
        (Value::Object(saved), _) => {
            saved.iter().for_each(|(key, value)| assert_kept(value, &read[key], &format!("{path}.{key}")))
        }
        (Value::Array(saved), Value::Array(read)) if saved.len() == read.len() => {
            saved.iter().zip(read).for_each(|(saved, read)| assert_kept(saved, read, path))
        }
        _ => assert_eq!(saved, read, "at {path}"),
    }
}

#[test]
fn each_record_opens_whole_and_gives_the_same_answer() {
    let runs = ["fixed", "discover", "soak", "spike", "searchbase"].map(|name| (name, "report.json"));
    for (name, file) in runs.into_iter().chain([("matrix", "matrix.json"), ("audit", "benchmark-results.json")]) {
        let file = only_file(sample(name), file);
        let report = |flags| loadline(&format!("report {} --output out {flags}", file.display())).exits(0);
        let saved = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        assert_kept(&saved, &serde_json::from_str(&report("--json").stdout).unwrap(), name);
        insta::assert_snapshot!(name, report("").stdout);
    }
}

#[test]
fn each_format_is_rendered_as_before() {
    for (name, files) in [
        ("fixed", &["summary.md", "report.html", "samples.csv", "junit.xml"][..]),
        ("discover", &["summary.md"]),
        ("audit", &["benchmark-report.md", "benchmark-results.csv", "junit.xml"]),
    ] {
        let ended = loadline(&format!("report {} --output . --junit junit.xml", sample(name).display())).exits(0);
        for file in files {
            insta::assert_snapshot!(
                format!("{name}-{file}"),
                fs::read_to_string(ended.directory.path().join(file)).unwrap()
            );
        }
    }
}

#[test]
fn a_schedulers_database_opens_with_its_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("scheduler.db");
    fs::copy(sample("scheduler/scheduler.db"), &file).unwrap();
    let scheduler = Served::start(&format!("scheduler --database-url {}", file.display()));
    loadline(&format!("probe {}/jobs", scheduler.url)).exits(0).says(r#""name":"kept""#);
}
