use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use loadline_core::record::{Profile, Report};
use loadline_report::{RunDirectory, Saved};

use crate::records::{MARKUP, assert_inert, assert_inert_markdown, discovery, read, scratch, steady};

const SHARED_COLUMNS: &str =
    "at,stage,target_rate,achieved_rate,active_requests,p50_ms,p95_ms,p99_ms,errors,missed_requests";

fn saved(name: &str, report: &Report) -> PathBuf {
    let directory = RunDirectory::at(&scratch(name));
    directory.save(report).expect("the run is saved");
    directory.path().to_owned()
}

#[test]
fn a_directory_is_named_for_its_run_and_never_reused() {
    let (output, report) = (scratch("names"), Report { instance_label: "../VM 4/8 ".to_owned(), ..discovery() });
    let directory = RunDirectory::create(&output, &report).unwrap();
    assert_eq!(directory.path(), output.join("20260924-151828-078366035-weekday-discover-vm-4-8"));
    assert!(RunDirectory::create(&output, &report).unwrap_err().to_string().contains("exists"));
    directory.checkpoint(&report).unwrap();
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn a_saved_run_reads_back_whole_from_files_with_ordinary_modes() {
    let path = saved("discovery", &discovery());
    assert_eq!(*Saved::read(&path).unwrap().run().unwrap(), discovery());
    fs::write(path.join("plain"), "").unwrap();
    let mode = |name| fs::metadata(path.join(name)).unwrap().permissions().mode();
    assert_eq!(["report.json", "samples.csv", "summary.md", "report.html"].map(mode), [mode("plain"); 4]);

    let page = read(&path, "report.html");
    for part in [
        "<h1>Safe capacity: 693 requests/s</h1>",
        ">first unstable 1,010/s<",
        ">limit 512 MiB<",
        "http_503",
        "loadline discover",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(["<script", "src=", "href=", "url(", "NaN"].iter().all(|part| !page.contains(part)));
}

#[test]
fn a_missing_reading_is_empty() {
    let mut report = steady(Profile::Fixed, 100.0, 2);
    report.samples[0].components.clear();
    report.samples[0].latency = Default::default();
    let csv = read(&saved("missing", &report), "samples.csv");
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with(&format!("{SHARED_COLUMNS},api_working_set_bytes,api_cpu_used_cores,")));
    assert_eq!(lines[1], "2026-09-24T15:18:29.078366035Z,stage,100.000,100.000,0,,,,0,0,,,,,");
    assert!(lines[2].ends_with(",115343360,0.0800,0.0800,,"), "{}", lines[2]);
}

#[test]
fn a_report_in_searchbases_schema_gets_its_columns() {
    let mut report = Report { schema_version: "searchbase-load-report/v1".into(), ..steady(Profile::Smoke, 100.0, 1) };
    let usage = report.samples[0].components["api"].clone();
    report.samples[0].components.insert("search-gateway-isolated".to_owned(), usage);
    let csv = read(&saved("schema", &report), "samples.csv");
    let resources = "gateway_working_set_bytes,worker_working_set_bytes,host_memory_used_bytes,\
                     gateway_cpu_utilization,worker_cpu_utilization,observer_health";
    assert_eq!(csv.lines().next().unwrap(), format!("{SHARED_COLUMNS},{resources}"));
    assert!(csv.ends_with(",115343360,,,0.0800,,\n"), "{csv}");
}

#[test]
fn names_stay_text_in_every_format() {
    let mut report = Report { scenario: MARKUP.to_owned(), notes: vec![MARKUP.to_owned()], ..discovery() };
    report.stages[6].operations[0].name = MARKUP.to_owned();
    report.settings.command = format!("```\n{MARKUP}");
    for sample in &mut report.samples {
        sample.stage = MARKUP.to_owned();
        sample.components.insert(MARKUP.to_owned(), sample.components["api"].clone());
    }
    let path = saved("markup", &report);
    assert_inert(&read(&path, "report.html"));
    assert_inert_markdown(&read(&path, "summary.md"));
    let mut csv = csv::ReaderBuilder::new().has_headers(false).from_path(path.join("samples.csv")).unwrap();
    for row in csv.records().map(Result::unwrap) {
        assert!(row.iter().all(|cell| !cell.starts_with('=')) && row.iter().any(|cell| cell.starts_with("'=1+1")));
    }
}

#[test]
fn a_run_that_measured_nothing_still_renders() {
    let page = read(&saved("nothing", &Report::default()), "report.html");
    assert!(page.contains("<h1>Unfinished") && !page.contains("NaN"));
}

#[test]
fn a_day_long_soak_makes_a_small_page_that_keeps_its_peak() {
    let mut report = steady(Profile::Soak, 700.0, 86_400);
    report.samples[50_001].latency.p99_ms = Some(4321.0);
    let path = scratch("soak");
    RunDirectory::at(&path).render(&report).unwrap();
    let page = read(&path, "report.html");
    assert!(page.len() < 400_000 && page.contains("– 4.32 s"), "{} bytes", page.len());
}

#[test]
fn a_page_stays_under_two_megabytes_however_much_was_watched() {
    let mut report = steady(Profile::Soak, 700.0, 960);
    for (index, sample) in report.samples.iter_mut().enumerate() {
        let mut usage = sample.components["api"].clone();
        let share = Some((index * 37 % 100) as f64 / 101.0);
        (usage.cpu_utilization, usage.throttled_fraction) = (share, share);
        usage.working_set_bytes = Some((100 + index as u64 * 37 % 100) << 20);
        sample.components.extend((0..50).map(|replica| (format!("replica-{replica}"), usage.clone())));
    }
    let path = scratch("wide");
    RunDirectory::at(&path).render(&report).unwrap();
    let page = read(&path, "report.html");
    assert!(page.len() < 2_000_000 && page.contains("more charts are left out"), "{} bytes", page.len());
}
