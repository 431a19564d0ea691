//! `loadline probe`: each operation once, shown in full.

use std::{fmt::Write, sync::Arc};

use loadline_core::{
    tally::Timing,
    units::{show_bytes, show_duration},
};
use loadline_engine::SetupError;
use loadline_load::{Context, Exchange, Probed, ProbedStep, survey};
use loadline_net::{Failure, Network, Reach};
use loadline_plan::{Plan, Scenario};

use crate::{
    exit::{Exit, Fatal},
    output::{self, printable},
    signals, stack,
    starter::is_secret,
    target::TargetArgs,
};

/// This much of a body is shown.
const SHOWN_BYTES: usize = 2048;

#[derive(Debug, clap::Args)]
pub struct ProbeArgs {
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn probe(args: ProbeArgs) -> Result<Exit, Fatal> {
    let plan = args.target.plan()?;
    let context = Context::new(Network::new(plan.connections.clone(), Reach::Private));
    for url in plan.scenarios.iter().flat_map(|scenario| scenario.urls()) {
        context.network.vet(&url).await.map_err(Fatal::configuration)?;
    }
    let interrupt = signals::interruption()?;
    let _stack = match plan.stack.as_ref().filter(|stack| stack.is_managed()) {
        Some(declared) => stack::up(declared, &interrupt).await?,
        None => None,
    };
    let work = async {
        show_servers(&plan, &context).await?;
        send_each(&plan, &context).await
    };
    interrupt.run_until_cancelled(work).await.unwrap_or(Ok(Exit::Interrupted))
}

/// Also when a server lacks what was asked for, since what it has is then most wanted.
async fn show_servers(plan: &Plan, context: &Arc<Context>) -> Result<(), Fatal> {
    let mut surveyed = Ok(());
    for workload in plan.scenarios.iter().flat_map(Scenario::workloads) {
        surveyed = surveyed.and(survey(workload, context, plan.timeout).await);
    }
    for server in context.servers(1).into_iter().flat_map(|(_, servers)| servers) {
        output::print(printable(&server.description) + "\n")?;
    }
    Ok(surveyed.map_err(SetupError::from)?)
}

async fn send_each(plan: &Plan, context: &Arc<Context>) -> Result<Exit, Fatal> {
    let is_managed = plan.stack.as_ref().is_some_and(|stack| stack.is_managed());
    let (mut exit, mut skipped) = (Exit::Done, 0);
    for scenario in &plan.scenarios {
        let (scenario, notes) =
            match loadline_engine::runnable(scenario, is_managed, &plan.reporting, context, plan.timeout).await {
                Ok(runnable) => (runnable.scenario, runnable.notes),
                Err(reason) => {
                    output::print(printable(&format!("Skipped {}: {reason}.\n", scenario.name)))?;
                    skipped += 1;
                    continue;
                }
            };
        notes.iter().for_each(output::progress);
        let variants = scenario.variants.iter().map(|variant| (format!(" {}", variant.name), &variant.workload));
        let whole = scenario.variants.is_empty().then(|| (String::new(), &scenario.workload));
        for (variant, workload) in variants.chain(whole) {
            if plan.scenarios.len() > 1 || !variant.is_empty() {
                output::print(printable(&format!("=== {}{variant}\n", scenario.name)))?;
            }
            for probed in loadline_load::probe(workload, context, plan.timeout).await {
                output::print(printable(&describe(&probed)))?;
                exit = exit.max(match probed.result {
                    Err(Failure::Auth(_)) => Exit::SetupFailed,
                    Err(_) if !probed.expected => Exit::GateMissed,
                    _ => Exit::Done,
                });
            }
        }
    }
    Ok(if skipped == plan.scenarios.len() { Exit::Invalid } else { exit })
}

fn describe(probed: &Probed) -> String {
    let mut text = String::new();
    let is_flow = probed.steps.iter().any(|step| step.name != probed.name);
    for step in &probed.steps {
        if is_flow {
            let _ = writeln!(text, "--- {} › {}", probed.name, step.name);
        }
        text += &describe_step(step);
    }
    let place = probed.steps.last().filter(|_| is_flow).map(|step| format!(" at {}", step.name)).unwrap_or_default();
    let _ = match &probed.result {
        Ok(()) => writeln!(text, "{}: ok, every check passed", probed.name),
        Err(failure) if probed.expected => writeln!(text, "{}: failed{place} as expected, {failure}", probed.name),
        Err(failure) => writeln!(text, "{}: FAILED{place}, {failure}", probed.name),
    };
    text
}

fn describe_step(probed: &ProbedStep) -> String {
    let mut text: String = probed.exchanges.iter().map(exchange).collect();
    for (title, message) in &probed.messages {
        let _ = write!(text, "{title}\n{}", body(message));
    }
    for (name, value) in &probed.captures {
        text += &field('=', name, format!("{value:.200}").as_bytes());
    }
    let timings = probed.trace.timings().filter_map(|(timing, took)| {
        let name = match timing {
            Timing::Connect => "connect",
            Timing::Tls => "TLS",
            Timing::FirstByte => "first byte",
            _ => return None,
        };
        Some(format!("{name} {}", show_duration(took)))
    });
    let total = probed.trace.last_byte().map(|_| format!("total {}", show_duration(probed.latency)));
    let timings: Vec<_> = timings.chain(total).collect();
    if !timings.is_empty() {
        let _ = writeln!(text, "Timings: {}", timings.join(", "));
    }
    text
}

fn exchange(exchange: &Exchange) -> String {
    let request = &exchange.request;
    let mut text = format!("> {} {}\n", request.method, request.url);
    for (name, value) in &request.headers {
        text += &field('>', name.as_str(), value.as_bytes());
    }
    text += &body(&request.body);
    let _ = writeln!(text, "< {} {}", exchange.protocol, exchange.status);
    for (name, value) in &exchange.headers {
        text += &field('<', name, value);
    }
    text + &body(&exchange.body)
}

/// A probe's output is often pasted into a ticket, so credentials stay out of it.
fn field(direction: char, name: &str, value: &[u8]) -> String {
    format!(
        "{direction} {name}: {}\n",
        if is_secret(name) { "[hidden]".into() } else { String::from_utf8_lossy(value) }
    )
}

fn body(bytes: &[u8]) -> String {
    let (shown, size) = (&bytes[..bytes.len().min(SHOWN_BYTES)], show_bytes(bytes.len() as f64));
    let text = String::from_utf8_lossy(shown).replace("\r\n", "\n");
    match bytes.len() {
        0 => "\n".to_owned(),
        _ if shown.contains(&0) => format!("\n[{size} of binary data]\n\n"),
        1..=SHOWN_BYTES => format!("\n{}\n\n", text.trim_end()),
        _ => format!("\n{text}\n[… {size} in all]\n\n"),
    }
}
