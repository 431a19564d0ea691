//! Plan files as users write them.
#![allow(clippy::unwrap_used)]

mod checks;
mod data;
mod refusals;
mod rendering;
mod scenarios;
mod searchbase;

use loadline_config::yaml::YamlFile;
use loadline_load::Action;
use loadline_net::Request;
use loadline_plan::Plan;

/// Compiles a plan in a directory that holds `files`. Only the variable TOKEN is set.
fn compile(text: &str, files: &[(&str, &[u8])]) -> Result<Plan, String> {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(directory.path().join(name), bytes).unwrap());
    let environment = |name: &str| (name == "TOKEN").then(|| "t/\"k".to_owned());
    Plan::from_source(&YamlFile::new(directory.path().join("plan.yaml"), text), &environment).map_err(|e| e.to_string())
}

/// The first requests of the first operation.
fn requests(plan: &Plan, count: usize) -> Vec<Request> {
    let operation = &plan.scenarios[0].workload.operations[0];
    let render = |_| match &operation.steps[0].action {
        Action::Http(request) => request.render(&mut operation.begin(1).unwrap()).unwrap(),
        other => panic!("not HTTP: {other:?}"),
    };
    (0..count).map(render).collect()
}
