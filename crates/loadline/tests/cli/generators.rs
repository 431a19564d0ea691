//! Several generators as child processes. Scripts stand in for `ssh` where a link must misbehave.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{command::*, stub::Stub};

/// A busy machine can make a generator miss slots, which rightly voids a run.
#[track_caller]
pub fn report_unless_late(ended: &Ended) -> Value {
    assert!(matches!(ended.code, Some(0 | 5)), "{ended:?}");
    let report = ended.report();
    assert!(ended.code == Some(0) || counts(&report)[3] > 0, "{ended:?}");
    report
}

fn paths(server: &Stub) -> Vec<String> {
    server.requests().iter().map(|request| request.split(' ').nth(1).expect("a request line").to_owned()).collect()
}

fn scheduled(report: &Value) -> Vec<u64> {
    report["generators"].as_array().expect("a list").iter().map(|generator| counts(generator)[0]).collect()
}

/// Runs `words` with a script in place of `ssh`. It is given the host as `$host`, and `generate` starts a generator.
fn through(script: &str, words: &str) -> (Running, TempDir) {
    let directory = TempDir::new().expect("a temporary directory");
    let path = directory.path().join("link");
    let prelude = format!(
        "while [ \"$1\" != -- ]; do shift; done; host=$2; cd {}\n\
         generate() {{ echo $$ >$host.new; mv $host.new $host; cd /; exec env -i {BINARY} generator; }}\n",
        directory.path().display()
    );
    fs::write(&path, prelude + script).expect("the script is written");
    let link = format!("--ssh-command=sh {}", path.display());
    (Running::spawn(Command::new(BINARY).args(words.split_whitespace()).arg(link)), directory)
}

fn process(directory: &Path, host: &str) -> Pid {
    let number = fs::read_to_string(directory.join(host)).expect("it has started").trim().parse().expect("a number");
    Pid::from_raw(number).expect("a process id")
}

/// An orphan stays a zombie where nothing reaps it.
pub fn has_ended(process: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero())).unwrap_or_default();
    test_kill_process(process).is_err() || stat.contains(") Z ")
}

#[test]
fn any_number_of_generators_sends_the_count_the_mix_and_the_rows_that_one_would() {
    for count in [1, 3, 8] {
        let server = Stub::always(200, "");
        let plan = PlanFile::new(&format!(
            "data: {{users: {{file: users.csv}}}}\noperations:\n  a: {{http: '{0}/a/{{{{ users.id }}}}'}}\n  \
             b: {{http: '{0}/b/{{{{ sequence() }}}}'}}\nscenarios: {{s: {{mix: {{a: 3, b: 1}}}}}}",
            server.url
        ));
        let rows: String = (0..500).map(|row| format!("u{row}\n")).collect();
        fs::write(Path::new(&plan.path).with_file_name("users.csv"), format!("id\n{rows}")).unwrap();
        let ended = loadline(&format!("run {} --rate 100 --duration 1s --slo p95=5s --generators {count}", plan.path));
        let report = report_unless_late(&ended);
        let [total, succeeded, _, missed] = counts(&report);
        assert_eq!((total, succeeded + missed), (100, 100));
        assert_eq!(scheduled(&report), (0..count).map(|index| (99 + count - index) / count).collect::<Vec<_>>());
        let wanted: BTreeSet<_> =
            (0..75).map(|row| format!("/a/u{row}")).chain((1..=25).map(|n| format!("/b/{n}"))).collect();
        let (seen, requests) = (BTreeSet::from_iter(paths(&server)), server.requests().len() as u64);
        assert!(seen.is_subset(&wanted) && seen.len() as u64 == succeeded && requests == succeeded, "{seen:?}");
        for generator in report["generators"].as_array().unwrap() {
            assert!(number(&generator["cpu_seconds"]) > 0.0 && generator["co_located"] == true, "{generator}");
        }
    }
}

#[test]
fn a_closed_loop_keeps_its_mix_and_repeats_no_row_on_any_threads_and_generators() {
    for division in ["--threads 2", "--generators 2"] {
        let (quick, slow) = (Stub::always(200, ""), Served::start("queue --slots 100 --service-time 50ms"));
        let plan = PlanFile::new(&format!(
            "operations:\n  quick: {{http: '{}/{{{{ sequence() }}}}'}}\n  slow: {{http: '{}'}}",
            quick.url, slow.url
        ));
        let words = format!("run {} --rate max --connections 32 --warmup 300ms --duration 500ms {division}", plan.path);
        let report = loadline(&words).exits(0).report();
        let [a, b] = [0, 1].map(|index| counts(&report["phases"][1]["operations"][index])[0]);
        assert!(a > 0 && a.abs_diff(b) <= 2, "{a} and {b}");
        assert_eq!(BTreeSet::from_iter(paths(&quick)).len(), quick.requests().len());
    }
}

#[test]
fn one_search_over_three_generators_brackets_a_rate_limiter() {
    let _alone = alone();
    let server = Served::start("queue --rate-limit 90 --burst 8");
    let words = format!("discover {} --stage-duration 1s --start-rate 40 --slo p95=1s --generators 3", server.url);
    let report = loadline(&words).exits(0).says("http_429").says("3 of the 3 generators shared").report();
    assert!((70.0..=100.0).contains(&number(&report["last_stable_rate"])), "{}", report["last_stable_rate"]);
    assert_eq!(scheduled(&report).iter().sum::<u64>(), counts(&report)[0]);
}

#[test]
fn a_sweep_with_a_managed_stack_runs_on_local_generators() {
    let plan = PlanFile::new(
        "stack: {services: {q: {command: [loadline, serve, queue, --listen, '{{ stack.listen }}']}}}\nparams: {n: 1}\n\
         operations: {get: {http: '{{ targets.q }}/{{ params.n }}'}}\nscenarios: {s: {sweep: {n: [1, 2]}}}",
    );
    let report = report_unless_late(&loadline(&format!(
        "run {} --rate 20 --duration 500ms --slo p95=5s --generators 2",
        plan.path
    )));
    assert_eq!((scheduled(&report), counts(&report)[2]), (vec![10, 10], 0));
}

#[test]
fn files_variables_and_standard_input_travel_over_the_stream() {
    let server = Stub::always(200, "");
    let plan = PlanFile::new(&format!("operations: {{get: {{http: '{}/{{{{ env.CARGO_PKG_NAME }}}}'}}}}", server.url));
    let remove = format!("rm -f {}; echo Welcome; generate", plan.path);
    let (running, _link) = through(&remove, &format!("run {} --rate 4 --duration 1s --on ssh://a,ssh://b", plan.path));
    report_unless_late(&running.wait());
    assert_eq!(BTreeSet::from_iter(paths(&server)), BTreeSet::from(["/loadline".to_owned()]));

    let (server, directory) = (Stub::always(200, ""), TempDir::new().unwrap());
    let mut command = Command::new(BINARY);
    command.args(["run", &server.url, "--data-binary=@-", "--rate=4", "--duration=1s", "--generators=2"]);
    let mut child = command
        .current_dir(&directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let body = "x".repeat(3 << 20);
    child.stdin.take().unwrap().write_all(body.as_bytes()).unwrap();
    child.wait().unwrap();
    assert!(!server.requests().is_empty() && server.requests().iter().all(|request| request.ends_with(&body)));
}

#[test]
fn a_generator_that_dies_or_freezes_voids_the_run_and_is_named() {
    for (signal, cause) in [(Signal::KILL, "it ended"), (Signal::STOP, "nothing was heard from it for 4 s")] {
        let server = Stub::always(200, "");
        let (running, link) =
            through("generate", &format!("run {} --rate 20 --duration 10m --on ssh://a,ssh://b", server.url));
        wait_until("load is flowing", || server.requests().len() > 4);
        let lost = process(link.path(), "b");
        kill_process(lost, signal).unwrap();
        let report = running.wait().exits(5).says("the generator `b` was lost").says(cause).report();
        assert_eq!((&report["safe_capacity"], &report["limiting_signal"]), (&json!(0.0), &json!("generator")));
        assert_eq!(report["phases"][0]["culprits"][0]["name"], "b");
        wait_until("the lost generator is gone", || has_ended(lost));
    }
}

#[test]
fn a_generator_that_falls_behind_is_named() {
    let server = Stub::always(200, "");
    let (running, link) =
        through("generate", &format!("run {} --rate 100 --duration 4s --on ssh://a,ssh://b", server.url));
    wait_until("load is flowing", || server.requests().len() > 4);
    kill_process(process(link.path(), "b"), Signal::STOP).unwrap();
    let before = server.requests().len();
    wait_until("the other has sent a second's worth", || server.requests().len() > before + 50);
    kill_process(process(link.path(), "b"), Signal::CONT).unwrap();
    let report = running.wait().exits(5).says("the generator `b`").says("100 ms late").report();
    assert_eq!(scheduled(&report), [200, 200]);
}

#[test]
fn generators_end_when_the_controller_is_killed_or_frozen_and_report_when_it_is_interrupted() {
    for signal in [Signal::KILL, Signal::STOP, Signal::INT] {
        let server = Stub::always(200, "");
        let (running, link) =
            through("generate", &format!("run {} --rate 20 --duration 1h --on ssh://a,ssh://b", server.url));
        wait_until("load is flowing", || server.requests().len() > 4);
        running.signal(signal);
        wait_until("both have ended", || ["a", "b"].iter().all(|host| has_ended(process(link.path(), host))));
        if signal == Signal::INT {
            let [_, succeeded, unfinished, _] = counts(&running.wait().exits(130).report());
            assert!((succeeded..=succeeded + unfinished).contains(&(server.requests().len() as u64)));
        }
    }
}

#[test]
fn a_generator_that_cannot_be_used_is_named_before_any_load() {
    let server = Stub::always(200, "");
    for (script, cause) in [
        ("no-such-loadline", "Loadline is not installed there"),
        ("echo 'loadline-stream 9.9.9 (protocol 1)'; cat", "it is Loadline 9.9.9 (protocol 1), and this is"),
        ("echo \"error: unrecognized subcommand 'generator'\" >&2; exit 2", "of another version"),
        ("echo 'Permission denied (publickey).' >&2; exit 255", "Permission denied"),
    ] {
        let script = format!("if [ $host = a ]; then generate; fi; {script}");
        let (running, _link) = through(&script, &format!("run {} --on ssh://a,ssh://b", server.url));
        running.wait().exits(1).says("the generator `b` cannot be used").says(cause);
    }
    let (running, _link) = through("cat >/dev/null", &format!("run {} --on ssh://b --generator-wait 1s", server.url));
    running.wait().exits(1).says("the generator `b` did not answer within 1 s");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn what_cannot_be_divided_or_placed_is_refused() {
    for (words, remedy) in [
        ("http://127.0.0.1:1 --generators 3 --connections 2 --rate max", "each needs a connection"),
        ("http://127.0.0.1:1 --generators 3 --connections 30", "an equal share of 16"),
        ("--mcp-command true --generators 2", "stdio MCP server"),
        ("http://127.0.0.1:1 --on gen1", "ssh://gen1"),
        ("http://127.0.0.1:1 --on ssh://a,ssh://b --generators 1", "one generator or more on each"),
        ("http://127.0.0.1:1 --on kubernetes", "needs --image"),
        ("http://127.0.0.1:1 --dry-run", "--dry-run needs --on kubernetes"),
    ] {
        loadline(&format!("run {words}")).exits(2).says(remedy);
    }
}

#[test]
fn the_manifest_is_a_bounded_indexed_job_with_nothing_of_the_plan() {
    let words = "discover http://shop.test/hidden -H authorization:hidden --on kubernetes --generators 8 --image i:1 \
                 --namespace perf --generator-cpus 1.5 --dry-run";
    let ended = loadline(words).exits(0);
    assert!(!ended.stdout.contains("hidden") && !ended.stdout.contains("shop") && ended.runs().is_empty());
    let job: Value = serde_json::from_str(&ended.stdout).unwrap();
    let (spec, pod) = (&job["spec"], &job["spec"]["template"]["spec"]);
    assert_eq!(
        (&job["metadata"]["namespace"], &spec["completionMode"], &spec["parallelism"]),
        (&json!("perf"), &json!("Indexed"), &json!(8))
    );
    assert_eq!((&spec["activeDeadlineSeconds"], &spec["ttlSecondsAfterFinished"]), (&json!(80), &json!(30)));
    assert_eq!(pod["containers"][0]["resources"]["requests"]["cpu"], "1500m");
    assert_eq!(pod["topologySpreadConstraints"][0]["topologyKey"], "kubernetes.io/hostname");
}
