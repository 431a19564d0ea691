//! A sender's guarantee and retry policy, as its file states them and as flags amend them.

use std::{ops::RangeInclusive, time::Duration};

use loadline_config::{
    check::Statuses,
    template::Scope,
    yaml::{At, Node, Text, YamlError},
};
use loadline_core::units::{Ratio, parse_duration, parse_positive_duration};
use loadline_history::{Backoff, Guarantee, Promises, RetryPolicy};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::settings::set;

/// What the sender's deliveries are held to.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PromisesSpec {
    /// By default `at-least-once`.
    guarantee: Option<GuaranteeSpec>,
    /// How long the sender waits for an answer. By default 10s.
    reply_timeout: Option<Text>,
    /// How long a delivery stays with an instance that has died. By default 2m.
    lease: Option<Text>,
    /// How often the sender looks for leases that have run out. By default 1s.
    reconcile_interval: Option<Text>,
    /// Without it, retries are neither required nor judged.
    retry: Option<At<RetrySpec>>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "these are the guarantees' names")]
enum GuaranteeSpec {
    AtLeastOnce,
    AtMostOnce,
    ExactlyOnce,
}

/// When and how often a failed delivery is tried again. One that got no answer always is.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RetrySpec {
    /// The statuses that are retried. By default 5xx.
    on: Option<At<Node>>,
    /// The other statuses that end a delivery.
    never: Option<At<Node>>,
    /// The wait before each retry. After the last, the sender gives up.
    backoff: Option<Vec<Text>>,
    /// Instead of `backoff`: the longest wait before each of the first few retries.
    within: Option<Text>,
    /// How far a wait may be from its stated length. By default 0%.
    jitter: Option<Text>,
    fast_test: Option<FastSpec>,
}

/// The policy under `--retry-profile fast-test`. The file passes `{{ params.backoff }}` on to the sender.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FastSpec {
    /// The shortened wait before each retry.
    backoff: Vec<Text>,
    /// The shortened wait for an answer.
    reply_timeout: Option<Text>,
    /// Whether only the stack's stand-in can shorten its backoff.
    #[serde(default)]
    stand_in_only: bool,
}

/// What the command line says of time.
#[derive(Debug, Clone, Default)]
pub struct Timings {
    pub timeout: Duration,
    pub lease: Option<Duration>,
    pub backoff: Option<Vec<Duration>>,
    pub fast_test: bool,
    /// Whether a stand-in takes the sender's place.
    pub stand_in: bool,
}

impl PromisesSpec {
    /// Also says whether the backoff was shortened.
    pub(super) fn compile(&self, scope: &Scope, timings: &Timings) -> Result<(Promises, bool), YamlError> {
        let fast = self.retry.as_ref().and_then(|retry| retry.value.fast_test.as_ref()).filter(|_| timings.fast_test);
        let fast = fast.filter(|fast| timings.stand_in || !fast.stand_in_only || timings.backoff.is_some());
        let (mut reply_timeout, mut lease, mut reconcile_interval) = (None, None, None);
        set(&mut reconcile_interval, &self.reconcile_interval, scope, parse_positive_duration)?;
        set(&mut reply_timeout, &self.reply_timeout, scope, parse_positive_duration)?;
        set(&mut reply_timeout, fast.map_or(&None, |fast| &fast.reply_timeout), scope, parse_positive_duration)?;
        set(&mut lease, &self.lease, scope, parse_positive_duration)?;
        let mut retry = self.retry.as_ref().map(|retry| policy(retry, fast, scope)).transpose()?;
        if let (Some(policy), Some(waits)) = (&mut retry, &timings.backoff) {
            policy.backoff = Backoff::Waits(waits.clone());
        }
        let promises = Promises {
            guarantee: match self.guarantee {
                None | Some(GuaranteeSpec::AtLeastOnce) => Guarantee::AtLeastOnce,
                Some(GuaranteeSpec::AtMostOnce) => Guarantee::AtMostOnce,
                Some(GuaranteeSpec::ExactlyOnce) => Guarantee::ExactlyOnce,
            },
            timeout: timings.timeout,
            reply_timeout: reply_timeout.unwrap_or(Duration::from_secs(10)),
            lease: timings.lease.or(lease).unwrap_or(Duration::from_secs(120)),
            reconcile_interval: reconcile_interval.unwrap_or(Duration::from_secs(1)),
            retry,
        };
        Ok((promises, fast.is_some() || timings.backoff.is_some()))
    }
}

fn policy(spec: &At<RetrySpec>, fast: Option<&FastSpec>, scope: &Scope) -> Result<RetryPolicy, YamlError> {
    let RetrySpec { on, never, backoff, within, jitter, .. } = &spec.value;
    let duration = |text: &Text| text.span.holding(scope.constant(text.text())?).parse_with(parse_duration);
    let waits = |texts: &[Text]| texts.iter().map(duration).collect::<Result<_, _>>().map(Backoff::Waits);
    let stated = match (backoff, within) {
        (Some(backoff), None) => waits(backoff)?,
        (None, Some(within)) => Backoff::Within(duration(within)?),
        _ => return Err(spec.error("give either `backoff`, such as [30s, 2m], or `within`, such as 10s")),
    };
    let statuses = |node: &At<Node>| -> Result<Vec<RangeInclusive<u16>>, YamlError> {
        let each = node.items().iter().map(|item| Ok(scope.source().parsed::<Statuses>(item.as_ref())?.0));
        Ok(each.collect::<Result<Vec<_>, YamlError>>()?.concat())
    };
    Ok(RetryPolicy {
        on: on.as_ref().map_or_else(|| Ok([500..=599].into()), statuses)?,
        never: never.as_ref().map(statuses).transpose()?.unwrap_or_default(),
        backoff: fast.map_or(Ok(stated), |fast| waits(&fast.backoff))?,
        jitter: jitter.as_ref().map_or(Ok(Ratio::percent(0.0)), At::parse)?,
    })
}

/// Such as `200ms,400ms`.
pub(super) fn list(waits: &[Duration]) -> String {
    waits.iter().map(|wait| format!("{}ms", wait.as_millis())).collect::<Vec<_>>().join(",")
}
