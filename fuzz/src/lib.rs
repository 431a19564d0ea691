//! What the targets share.

use loadline_config::{PlanError, template::RenderError, yaml::YamlFile};
use loadline_load::Action;
use loadline_net::Request;
use loadline_plan::Plan;

/// Uneven pieces, the same for the same bytes, so that a find can be replayed.
pub fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = 1 + (usize::from(*bytes.first()?) + bytes.len()) % 23;
        bytes.split_off(..length.min(bytes.len()))
    })
}

/// The first request of a plan in which every environment variable is `value`.
pub fn first_request(plan: &str, value: &str) -> Result<Result<Request, RenderError>, PlanError> {
    let plan = Plan::from_source(&YamlFile::new("plan.yaml", plan), &|_| Some(value.into()))?;
    let operation = &plan.scenarios[0].workload.operations[0];
    let Action::Http(request) = &operation.steps[0].action else { panic!("the plan's step is not HTTP") };
    Ok(operation.begin(1).and_then(|mut values| request.render(&mut values)))
}
