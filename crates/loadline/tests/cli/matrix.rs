use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    command::*,
    compose::{assert_gone, queue},
};

#[test]
fn a_dry_run_lists_each_cell_without_docker() {
    let plan = queue("", "", "");
    let words = ["matrix", &plan.path, "--cpus", "0.5,1,9999", "--ram-gib", "1,2", "--dry-run"];
    let dry_run = || Running::spawn(Command::new(BINARY).args(words).env("PATH", "/nonexistent")).wait().exits(0);
    let ended =
        dry_run().says("6 cells, about").says("api with 0.5 CPU and 2 GiB").says("9999 CPUs are larger than the host");
    assert_eq!((ended.stdout.lines().count(), ended.runs().len()), (7, 0));
    assert_eq!(ended.stdout, dry_run().stdout);
}

#[test]
fn a_wrong_grid_is_refused_before_any_container() {
    let plan = queue("", "", "");
    for (words, fix) in [
        ("--cpus 0", "0.01"),
        ("--scenarios defualt", "did you mean `default`"),
        ("--service db", "`api`"),
        ("--refine-steps 7", "0..=6"),
        ("--resume", "holds no matrix"),
    ] {
        loadline(&format!("matrix {} {words}", plan.path)).exits(2).says(fix);
    }
    let limited = queue("", "", "compose: {mem_limit: 1g}");
    loadline(&format!("matrix {}", limited.path)).exits(2).says("own `cpus` and `memory`");
    loadline("matrix http://127.0.0.1:1/").exits(2).says("`stack` section");
}

#[test]
#[ignore = "needs Docker"]
fn capacity_follows_cpu_and_a_resumed_matrix_repeats_no_finished_cell() {
    let _alone = alone();
    let plan = queue("", ", --work=cpu, --slots=1, --service-time=10ms", "");
    let output = tempfile::TempDir::new().unwrap();
    let common = format!("matrix {} --slo p95=500ms --start-rate 8 --output {}", plan.path, output.path().display());
    let running =
        Running::start(&format!("{common} --cpus 0.2,0.5 --ram-gib 0.25 --stage-duration 3s --refine-steps 0"));
    wait_until("the second cell has begun", || running.stderr().matches("no proxy").count() == 2);
    loadline(&format!("{common} --cpus 1 --ram-gib 1")).exits(2).says("another run or matrix");
    running.signal(Signal::INT);
    running.wait().exits(130).says("--resume");
    assert_gone(&plan);

    loadline(&format!("{common} --resume --cpus 3")).exits(2).says("another plan or grid");
    let resumed = loadline(&format!("{common} --resume --json --need 10")).exits(0).says("[1/1]");
    let matrix: Value = serde_json::from_str(&resumed.stdout).unwrap();
    let safe = |cpus: f64| {
        number(&matrix["entries"].as_array().unwrap().iter().find(|it| it["cpus"] == cpus).unwrap()["safe_ops_s"])
    };
    assert!(safe(0.5) > 1.5 * safe(0.2), "{matrix:#}");

    let directory = output.path().join(matrix["matrix_id"].as_str().unwrap());
    fs::remove_file(directory.join("capacity.svg")).unwrap();
    loadline(&format!("matrix --plot-only {}", directory.display())).exits(0);
    assert!(fs::read_to_string(directory.join("capacity.svg")).unwrap().contains("<svg"));
}
