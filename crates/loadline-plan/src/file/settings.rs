//! Rates, times and connections, as a plan file writes them.

use std::{fmt::Display, num::NonZero};

use loadline_config::{
    input,
    template::Scope,
    yaml::{At, Text, YamlError},
};
use loadline_core::{
    schedule::Arrivals,
    units::{parse_duration, parse_positive_duration},
};
use loadline_net::{Connections, HttpVersion};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Pace, Pacing};

/// Rates and times. A flag of the same name overrides each.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadSpec {
    /// Operations per second, such as 50, 0.5 or 30/min.
    rate: Option<Text>,
    /// Where a discovery begins.
    start_rate: Option<Text>,
    /// Where a discovery stops climbing.
    max_rate: Option<Text>,
    /// The overload of a spike. By default three times the rate.
    spike_rate: Option<Text>,
    /// How long to send, as `--duration`.
    duration: Option<Text>,
    /// The length of a discovery's stages, or `auto`.
    stage_duration: Option<Text>,
    /// The most time that a discovery may take. By default 5m, or what the plan's pauses and latency need.
    budget: Option<Text>,
    /// Load that is sent first and not measured.
    warmup: Option<Text>,
    /// Time without load at the end, in which the target is still observed.
    cooldown: Option<Text>,
    /// The time between samples. By default 1s.
    interval: Option<Text>,
    /// Evenly spaced, which is the default, or random as from independent users.
    arrivals: Option<ArrivalsSpec>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ArrivalsSpec {
    Even,
    Poisson,
}

/// Settings that replace those of `load` under one profile.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ProfilesSpec {
    smoke: LoadSpec,
    fixed: LoadSpec,
    discover: LoadSpec,
    soak: LoadSpec,
    spike: LoadSpec,
}

impl ProfilesSpec {
    pub fn by_name(&self) -> [(&'static str, &LoadSpec); 5] {
        let Self { smoke, fixed, discover, soak, spike } = self;
        [("smoke", smoke), ("fixed", fixed), ("discover", discover), ("soak", soak), ("spike", spike)]
    }
}

/// Sets `into` if the key was given. Its text may use `env` and `params`.
pub fn set<T, E: Display>(
    into: &mut Option<T>,
    text: &Option<Text>,
    scope: &Scope,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<(), YamlError> {
    *into = scope.setting(text, parse)?.or(into.take());
    Ok(())
}

impl LoadSpec {
    pub fn apply(&self, pacing: &mut Pacing, scope: &Scope) -> Result<(), YamlError> {
        set(&mut pacing.rate, &self.rate, scope, |text| text.parse().map(Pace::Rate))?;
        set(&mut pacing.start_rate, &self.start_rate, scope, str::parse)?;
        set(&mut pacing.max_rate, &self.max_rate, scope, str::parse)?;
        set(&mut pacing.spike_rate, &self.spike_rate, scope, str::parse)?;
        set(&mut pacing.duration, &self.duration, scope, parse_positive_duration)?;
        set(&mut pacing.warmup, &self.warmup, scope, parse_duration)?;
        set(&mut pacing.budget, &self.budget, scope, parse_positive_duration)?;
        set(&mut pacing.cooldown, &self.cooldown, scope, parse_duration)?;
        set(&mut pacing.interval, &self.interval, scope, parse_positive_duration)?;
        set(&mut pacing.stage_duration, &self.stage_duration, scope, str::parse)?;
        pacing.arrivals = match self.arrivals {
            Some(ArrivalsSpec::Even) => Some(Arrivals::Even),
            Some(ArrivalsSpec::Poisson) => Some(Arrivals::Poisson),
            None => pacing.arrivals,
        };
        match (pacing.start_rate.zip(pacing.max_rate), self.max_rate.as_ref().or(self.start_rate.as_ref())) {
            (Some((start, max)), Some(text)) if start > max => {
                Err(text.error(format!("`start_rate` ({start}) is above `max_rate` ({max})")))
            }
            _ => Ok(()),
        }
    }
}

/// How connections are made and how long they are kept.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ConnectionsSpec {
    /// By default `http1`.
    protocol: Option<Protocol>,
    /// The most connections to one origin. By default as many as the load needs.
    max: Option<NonZero<u32>>,
    /// A connection this old is replaced, such as 30s.
    max_age: Option<Text>,
    /// A connection is replaced after this many requests. 1 opens a new one for each.
    max_requests: Option<NonZero<u64>>,
    /// Do not verify servers' certificates.
    insecure: bool,
    /// A PEM file of certificates to trust instead of the system's.
    cacert: Option<At<String>>,
    /// A PEM client certificate.
    cert: Option<At<String>>,
    /// The PEM key of `cert`, if it is in another file.
    key: Option<At<String>>,
    /// Fixed addresses, each as HOST:PORT:ADDRESS.
    resolve: Vec<At<String>>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Protocol {
    Http1,
    Http2,
    Http2PriorKnowledge,
}

impl ConnectionsSpec {
    pub fn compile(&self, scope: &Scope) -> Result<Connections, YamlError> {
        let version = match self.protocol {
            None | Some(Protocol::Http1) => HttpVersion::Http1,
            Some(Protocol::Http2) => HttpVersion::Negotiate,
            Some(Protocol::Http2PriorKnowledge) => HttpVersion::Http2,
        };
        let (cap, max_requests) = (self.max.map(NonZero::get), self.max_requests.map(NonZero::get));
        let mut connections = Connections { version, cap, max_requests, ..Connections::default() };
        set(&mut connections.max_age, &self.max_age, scope, parse_positive_duration)?;
        for entry in &self.resolve {
            connections.resolve.push(entry.span.holding(scope.constant(entry.text())?).parse()?);
        }
        if let (Some(key), None) = (&self.key, &self.cert) {
            return Err(key.error("a `key` needs its `cert`"));
        }
        let tls = &mut connections.tls;
        tls.insecure = self.insecure;
        for (path, pem) in [(&self.cacert, &mut tls.ca), (&self.cert, &mut tls.certificate), (&self.key, &mut tls.key)]
        {
            if let Some(path) = path {
                let file = scope.source().beside(&scope.constant(path.text())?);
                *pem = Some(input::read_pem(&file).map_err(|why| path.error(why))?);
            }
        }
        Ok(connections)
    }
}
