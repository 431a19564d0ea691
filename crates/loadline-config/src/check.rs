//! What a reply must look like to count as a success, and what is taken from it.

mod capture;
mod matcher;
mod status;

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use loadline_core::failure::{self, Class};
use loadline_net::{Failure, parse_header_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use self::matcher::{Matcher, MatcherSpec};
pub use self::{
    capture::{Capture, CaptureSpec},
    status::Statuses,
};
use crate::{
    json_path::JsonPath,
    template::{Scope, Value, Values},
    yaml::{At, Map, Node, Short, YamlError},
};

/// The parts of a response that checks and captures read. The body is already decompressed.
#[derive(Debug, Clone, Copy)]
pub struct Reply<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

/// A failed check or capture.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mismatch<'a> {
    /// The failure's class in reports.
    pub class: Class,
    /// What was wrong, in the plan's own words, for a person at the terminal.
    pub detail: &'a str,
}

const NOT_JSON: Mismatch = Mismatch { class: failure::INVALID_JSON, detail: "the body is not JSON" };

impl From<Mismatch<'_>> for Failure {
    fn from(mismatch: Mismatch) -> Self {
        Self::because(mismatch.class, mismatch.detail)
    }
}

/// A part of a reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Subject {
    Header(#[serde(with = "As::<DisplayFromStr>")] HeaderName),
    Body,
    Json(#[serde(with = "As::<DisplayFromStr>")] JsonPath),
}

impl Subject {
    fn find<'a>(&self, reply: Reply<'a>) -> Result<Vec<Value<'a>>, Mismatch<'static>> {
        let text = |bytes| Value::text(String::from_utf8_lossy(bytes));
        match self {
            Self::Header(name) => Ok(reply.headers.get_all(name).iter().map(|value| text(value.as_bytes())).collect()),
            Self::Body => Ok(vec![text(reply.body)]),
            Self::Json(path) => path.find(reply.body).map_err(|_| NOT_JSON),
        }
    }

    fn is_header(&self) -> bool {
        matches!(self, Self::Header(_))
    }
}

/// What makes a response a success.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CheckSpec {
    /// A code, a class such as 2xx, or a list of them. By default 2xx or 304.
    status: Option<At<Node>>,
    /// For each header, its value or a matcher.
    headers: Map<At<Short<MatcherSpec>>>,
    /// Text that the body contains, a list of such texts, or a matcher.
    body: Option<At<Short<MatcherSpec>>>,
    /// For each JSONPath, its value or a matcher.
    json: Map<At<Short<MatcherSpec>>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Check {
    status: Option<Statuses>,
    rules: Vec<(Subject, Matcher)>,
}

impl CheckSpec {
    pub fn compile(&self, scope: &Scope) -> Result<Check, YamlError> {
        let mut rules = Vec::new();
        for (name, spec) in self.headers.iter() {
            let subject = Subject::Header(name.parse_with(parse_header_name)?);
            rules.push((format!("the header `{}`", name.value).into(), subject, spec));
        }
        rules.extend(self.body.as_ref().map(|spec| (Cow::from("the body"), Subject::Body, spec)));
        for (path, spec) in self.json.iter() {
            rules.push((format!("`{}`", path.value).into(), Subject::Json(path.parse()?), spec));
        }
        let mut check = Check { status: None, rules: Vec::new() };
        for (name, subject, spec) in rules {
            let matchers = matcher::compile(spec, &name, &subject, scope)?;
            check.rules.extend(matchers.into_iter().map(|matcher| (subject.clone(), matcher)));
        }
        if let Some(status) = &self.status {
            let mut ranges = Vec::new();
            for item in status.items() {
                let text = scope.constant(scope.source().scalar(item.as_ref())?.text())?;
                ranges.extend(item.span.holding(text).parse::<Statuses>()?.0);
            }
            if ranges.is_empty() {
                return Err(status.error("no status would be accepted; name at least one"));
            }
            check.status = Some(Statuses(ranges));
        }
        Ok(check)
    }
}

impl Check {
    pub fn new(status: Option<Statuses>, body: Option<&str>) -> Self {
        Self { status, rules: body.map(|text| (Subject::Body, Matcher::containing(text))).into_iter().collect() }
    }

    pub fn accepts_status(&self, status: u16) -> bool {
        self.status.as_ref().map_or(matches!(status, 200..=299 | 304), |statuses| statuses.contains(status))
    }

    /// Whether the user named the statuses to accept.
    pub fn expects_status(&self) -> bool {
        self.status.is_some()
    }

    /// Whether one of its tests counts its failures under this class of the plan's own.
    pub fn names_class(&self, class: &Class) -> bool {
        self.rules.iter().any(|(_, matcher)| matcher.class.as_ref() == Some(class))
    }

    pub fn needs_headers(&self) -> bool {
        self.rules.iter().any(|(subject, _)| subject.is_header())
    }

    pub fn needs_body(&self) -> bool {
        self.rules.iter().any(|(subject, _)| !subject.is_header())
    }

    /// Checks all but the status.
    pub fn verify(&self, reply: Reply, values: &mut Values) -> Result<(), Mismatch<'_>> {
        self.rules.iter().try_for_each(|(subject, matcher)| matcher.verify(subject, reply, values))
    }
}
