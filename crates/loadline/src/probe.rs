//! `loadline probe`: each operation once, shown in full.

use std::{fmt::Write, sync::Arc};

use loadline_core::{
    tally::Timing,
    units::{show_bytes, show_duration},
};
use loadline_load::{Exchange, Network, Probed, Reach};

use crate::{
    exit::{Exit, Fatal},
    output::{self, printable},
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
    let network = Arc::new(Network::new(plan.connections.clone(), Reach::Private));
    for url in plan.scenarios.iter().flat_map(|scenario| scenario.urls()) {
        network.vet(&url).await.map_err(Fatal::configuration)?;
    }
    let mut exit = Exit::Done;
    for scenario in plan.scenarios {
        for probed in loadline_load::probe(Arc::new(scenario), network.clone(), plan.timeout).await {
            output::print(printable(&describe(&probed)))?;
            exit = exit.max(if probed.result.is_ok() { Exit::Done } else { Exit::GateMissed });
        }
    }
    Ok(exit)
}

fn describe(probed: &Probed) -> String {
    let mut text: String = probed.exchanges.iter().map(exchange).collect();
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
    let _ = match &probed.result {
        Ok(()) => writeln!(text, "{}: ok, every check passed", probed.name),
        Err(failure) => writeln!(text, "{}: FAILED, {failure}", probed.name),
    };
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
    let lower = name.to_ascii_lowercase();
    let is_secret =
        ["authorization", "cookie", "token", "secret", "key", "password"].iter().any(|word| lower.contains(word));
    format!("{direction} {name}: {}\n", if is_secret { "[hidden]".into() } else { String::from_utf8_lossy(value) })
}

fn body(bytes: &[u8]) -> String {
    let (shown, size) = (&bytes[..bytes.len().min(SHOWN_BYTES)], show_bytes(bytes.len() as f64));
    let text = String::from_utf8_lossy(shown).replace("\r\n", "\n");
    match bytes.len() {
        0 => "\n".to_owned(),
        _ if shown.contains(&0) => format!("\n[{size} of binary data]\n\n"),
        ..=SHOWN_BYTES => format!("\n{}\n\n", text.trim_end()),
        _ => format!("\n{text}\n[… {size} in all]\n\n"),
    }
}
