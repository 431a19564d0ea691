//! Starts the sender's own stack for an audit, and ends it or leaves it running.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use loadline_core::units::counted;
use loadline_history::{Audit, Happening};
use loadline_plan::sender::{Managed, SenderFile};
use loadline_stack::{Backend, Stack};
use tokio_util::sync::CancellationToken;

use crate::{Announce, AuditError, AuditOptions, AuditScenario, Clock, Secrets, record::skip_all};

/// The name under which a container reaches this machine.
const HOST: &str = "host.docker.internal";
/// Every fault is followed by a wait of one lease, and a stand-in has no production setting to be true to.
const STAND_IN_LEASE: Duration = Duration::from_secs(5);

/// Lays out the stack, if one was asked for, and points `options` at it. Starts nothing.
pub(super) fn lay_out(
    file: &SenderFile,
    options: &mut AuditOptions,
    run_id: &str,
) -> Result<Option<Managed>, AuditError> {
    let Some(choice) = options.stack.clone() else { return Ok(None) };
    options.api_key.get_or_insert_with(|| format!("ec_{}", uuid::Uuid::new_v4().simple()).into());
    let lay_out = |it: &AuditOptions| file.lay_out(&choice, &it.inputs(), it.database_url.as_deref(), run_id);
    // Whether the backoff can be shortened depends on what the stack runs, and the stack is given the backoff.
    options.timings.stand_in = lay_out(options)?.is_stand_in();
    let tests_lease = |scenario: &AuditScenario| scenario.injects_faults() || *scenario == AuditScenario::DuplicateRace;
    if options.timings.stand_in && options.scenarios.iter().any(tests_lease) {
        options.timings.lease.get_or_insert(STAND_IN_LEASE);
    }
    let mut managed = lay_out(options)?;
    for service in managed.plan.services.iter_mut().filter(|service| service.stand_in) {
        service.command.extend(options.planted.iter().map(|defect| format!("--defect={defect}")));
    }
    options.base_urls = managed.instances.iter().map(|(_, url)| url.clone()).collect();
    options.database_url = managed.database_url.clone().or(options.database_url.take());
    if choice.backend == Backend::Compose {
        let anywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, managed.receiver_port));
        options.receiver_address.get_or_insert(anywhere);
        options.receiver_host = Some(HOST);
    }
    Ok(Some(managed))
}

/// `None` if it did not start, in which case `audit` says why.
pub(super) async fn start(
    audit: &mut Audit,
    managed: &Managed,
    options: &AuditOptions,
    clock: Clock,
    interrupt: &CancellationToken,
    progress: Announce<'_>,
) -> Option<Stack> {
    let (plan, count) = (&managed.plan, counted(managed.instances.len() as u64, "instance"));
    let place = if plan.backend == Backend::Compose {
        format!("under Compose, as {}", plan.project)
    } else {
        "as processes".into()
    };
    let planted: String = options.planted.iter().map(|defect| format!(", with `{defect}` planted")).collect();
    audit.stand_in = managed.is_stand_in().then(|| format!("the built-in stand-in for {}{planted}", audit.sender));
    audit.environment.insert("stack".to_owned(), format!("{count} {place}"));
    progress(&format!("Starting {count} {place}: {}", audit.stand_in.as_ref().unwrap_or(&audit.sender)));
    let secrets = Secrets::default();
    options.secrets().for_each(|secret| secrets.add(&secret));
    match interrupt.run_until_cancelled(Stack::up(plan, None)).await {
        Some(Ok(stack)) => {
            note(audit, clock, format!("started {}", plan.project));
            return Some(stack);
        }
        Some(Err(error)) if error.is_unavailable() => skip_all(audit, &error.to_string()),
        Some(Err(error)) => {
            audit.errors.push(secrets.redact(&format!("The stack did not start: {error}")));
            skip_all(audit, "the stack did not start");
        }
        None => skip_all(audit, "the audit was interrupted before it"),
    }
    None
}

/// Processes end with the audit. Containers are left for inspection, unless their removal was authorized.
pub(super) fn end(audit: &mut Audit, stack: Stack, options: &AuditOptions, clock: Clock, progress: Announce<'_>) {
    let project = stack.plan().project.clone();
    if stack.plan().backend == Backend::Compose && !options.cleanup_environment {
        stack.detach();
        progress(&format!("The stack is left running. Remove it with: docker compose -p {project} down --volumes"));
        return note(audit, clock, format!("left {project} running"));
    }
    match stack.down() {
        Ok(()) => note(audit, clock, format!("removed {project}")),
        Err(error) => audit.errors.push(format!("The stack was not removed: {error}")),
    }
}

fn note(audit: &mut Audit, clock: Clock, what: String) {
    audit.observations.process_control.push(Happening { at: clock.now(), what });
}
