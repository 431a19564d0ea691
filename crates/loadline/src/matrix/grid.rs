//! What a matrix measures: its flags, checked against the plan and against a matrix that is being resumed.

use clap::value_parser;
use loadline_config::yaml::unknown;
use loadline_core::{
    matrix::{Amount, Conditions, MOST_TRIALS, Matrix},
    objective::Slo,
    record::Profile,
    resources::Role,
    units::{Rate, UnitError, parse_bytes, show_bytes},
};
use loadline_observe::machine;
use loadline_plan::{Plan, StageLength, searchbase};
use loadline_stack::ServicePlan;

use crate::exit::Fatal;

const STAND_IN: &str = "stand-in";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Grid")]
pub struct GridArgs {
    /// CPU limits, which may be fractions [default: 1,2,3,4,6,8]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cpus: Option<Vec<Amount>>,
    /// Memory limits in GiB [default: 2,4,8,12,16]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    ram_gib: Option<Vec<Amount>>,
    /// Scenarios, by name [default: the plan's `matrix.scenarios`, or all that size]
    #[arg(long, value_name = "NAMES")]
    scenarios: Option<String>,
    /// The service whose limits vary [default: the plan's `matrix.service`, or its only target]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// The length of every stage, or `auto` [default: the plan's, or auto]
    #[arg(long, value_name = "DURATION|auto", value_parser = |text: &str| text.parse::<StageLength>().map(|_| text.to_owned()))]
    stage_duration: Option<String>,
    /// Fixed-rate probes after each discovery [default: 2, or 0 with automatic stages]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=6))]
    refine_steps: Option<u32>,
    /// Runs of each cell, whose median is shown [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10))]
    repeats: Option<u32>,
    /// The seed of the cells' order [default: 42]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The objective, such as p95=200ms,errors=1%
    #[arg(long, value_name = "LIMITS")]
    slo: Option<Slo>,
    /// The first rate of each discovery
    #[arg(long, value_name = "N")]
    start_rate: Option<Rate>,
    /// The highest rate that each discovery tries
    #[arg(long, value_name = "N")]
    max_rate: Option<Rate>,
    /// Which worker a checkout builds. A plan reads it as env.LOADTEST_WORKER_BACKEND
    #[arg(long, value_name = "NAME", value_parser = searchbase::WORKER_BACKENDS)]
    worker_backend: Option<String>,
    /// The gateway's fixed CPU limit. A plan reads it as env.LOADTEST_GATEWAY_CPUS
    #[arg(long, value_name = "N")]
    gateway_cpus: Option<Amount>,
    /// The gateway's fixed memory limit. A plan reads it as env.LOADTEST_GATEWAY_MEMORY
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    gateway_memory: Option<u64>,
}

impl GridArgs {
    /// Those that were not given again are the resumed matrix's.
    fn conditions(&self, saved: Option<&Matrix>) -> Conditions {
        let before = saved.map(|saved| saved.conditions.clone()).unwrap_or_default();
        Conditions {
            slo: self.slo.clone().or(before.slo),
            start_rate: self.start_rate.or(before.start_rate),
            max_rate: self.max_rate.or(before.max_rate),
            gateway_cpus: self.gateway_cpus.or(before.gateway_cpus),
            gateway_memory_bytes: self.gateway_memory.or(before.gateway_memory_bytes),
        }
    }

    /// The flags that reach the plan as variables.
    pub fn variables(&self, saved: Option<&Matrix>) -> Vec<(String, String)> {
        let resumed = saved
            .map(|saved| saved.worker_backend.clone())
            .filter(|name| searchbase::WORKER_BACKENDS.contains(&name.as_str()));
        searchbase::matrix_variables(self.worker_backend.clone().or(resumed), &self.conditions(saved))
    }

    /// A new matrix, or `saved` if the flags that were given agree with it.
    pub fn matrix(&self, plan: &Plan, saved: Option<Matrix>, dry_run: bool) -> Result<Matrix, Fatal> {
        let service = varied(plan, self.service.as_ref().or(saved.as_ref().map(|saved| &saved.service)))?;
        if service.stand_in && self.worker_backend.is_some() && !dry_run {
            return Err(Fatal::configuration(
                "--worker-backend names a real worker, but only the built-in stand-in is available; \
                 give the plan its checkout or image, or drop the flag",
            ));
        }
        let scenarios = self.scenarios.clone().or(saved.as_ref().map(|saved| saved.scenarios.join(",")));
        let scenarios = match scenarios.or(plan.matrix.scenarios.clone()) {
            Some(names) => plan.select(Some(&names))?,
            None => plan.scenarios.iter().filter(|scenario| scenario.sizing).collect(),
        };
        let Some(first) = scenarios.first().filter(|_| scenarios.iter().all(|scenario| scenario.sizing)) else {
            return Err(Fatal::configuration("a matrix needs scenarios that size; name them with --scenarios"));
        };
        let amounts = |list: &[f64]| list.iter().map(|&amount| amount.try_into()).collect::<Result<_, UnitError>>();
        let planned =
            first.pacing_for(Profile::Discover).fixed_stage().map(|stage| format!("{}s", stage.as_secs_f64()));
        let stage_duration = self.stage_duration.clone().or(planned).unwrap_or("auto".to_owned());
        let before = saved.clone().unwrap_or(Matrix {
            cpus: amounts(&[1.0, 2.0, 3.0, 4.0, 6.0, 8.0]).map_err(Fatal::configuration)?,
            ram_gib: amounts(&[2.0, 4.0, 8.0, 12.0, 16.0]).map_err(Fatal::configuration)?,
            refine_steps: if stage_duration == "auto" { 0 } else { 2 },
            stage_duration,
            repeats: 1,
            seed: 42,
            loadline_version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Matrix::default()
        });
        let mut matrix = Matrix {
            schema_version: loadline_report::matrix_schema(plan.reporting.schema.as_deref()).to_owned(),
            suite: plan.name.clone(),
            service: service.name.clone(),
            worker_backend: if service.stand_in {
                STAND_IN.to_owned()
            } else {
                plan.matrix.backend.clone().unwrap_or_default()
            },
            scenarios: scenarios.iter().map(|scenario| scenario.name.clone()).collect(),
            cpus: self.cpus.clone().unwrap_or(before.cpus.clone()),
            ram_gib: self.ram_gib.clone().unwrap_or(before.ram_gib.clone()),
            stage_duration: self.stage_duration.clone().unwrap_or(before.stage_duration.clone()),
            refine_steps: self.refine_steps.unwrap_or(before.refine_steps),
            repeats: self.repeats.unwrap_or(before.repeats),
            seed: self.seed.unwrap_or(before.seed),
            conditions: self.conditions(saved.as_ref()),
            ..before
        };
        if saved.is_some_and(|saved| saved != matrix) {
            return Err(Fatal::configuration(
                "the matrix to resume has another plan or grid; give the same plan and leave out the grid's flags, or drop --resume",
            ));
        }
        if [matrix.cpus.len(), matrix.ram_gib.len(), matrix.scenarios.len(), matrix.repeats as usize]
            .iter()
            .product::<usize>()
            > MOST_TRIALS
        {
            return Err(Fatal::configuration(format_args!(
                "a matrix has at most {MOST_TRIALS} runs; use a smaller grid"
            )));
        }
        matrix.notes = warnings(&matrix, service);
        Ok(matrix)
    }
}

fn varied<'a>(plan: &'a Plan, asked: Option<&String>) -> Result<&'a ServicePlan, Fatal> {
    let stack = plan
        .stack
        .as_ref()
        .ok_or_else(|| Fatal::configuration("a matrix needs a plan with a `stack` section, or a built-in suite"))?;
    let targets: Vec<_> = stack.started().filter(|service| service.role == Role::Target).collect();
    let names = || targets.iter().map(|service| service.name.as_str());
    match (asked.or(plan.matrix.service.as_ref()), &targets[..]) {
        (Some(name), _) => (targets.iter().copied().find(|service| service.name == *name)).ok_or_else(|| {
            Fatal::configuration(format_args!("--service: {}", unknown("target service", name, names())))
        }),
        (None, [only]) => Ok(only),
        (None, _) => Err(Fatal::configuration(format_args!(
            "say which service's limits vary, with --service and one of: {}",
            names().collect::<Vec<_>>().join(", ")
        ))),
    }
}

fn warnings(matrix: &Matrix, service: &ServicePlan) -> Vec<String> {
    let host = machine();
    let beyond = |steps: Vec<Amount>, most: f64, unit: &str, host: String| {
        let larger: Vec<_> = steps.iter().filter(|step| step.get() > most).map(Amount::to_string).collect();
        (!larger.is_empty()).then(|| {
            format!(
                "Cells of {} {unit} are larger than the host ({host}), so they measure the host.",
                larger.join(", ")
            )
        })
    };
    let memory = host.memory_bytes as f64;
    [
        beyond(matrix.cpu_steps(), host.cpus.into(), "CPUs", format!("{} CPUs", host.cpus)),
        beyond(matrix.ram_steps(), memory / f64::from(1 << 30), "GiB", show_bytes(memory)),
        service.stand_in.then(|| {
            format!("{} is a built-in stand-in, whose capacity says nothing about the real one's.", service.name)
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}
