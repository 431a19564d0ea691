//! Takes a value from a reply, for the steps that follow.

use loadline_core::failure;
use loadline_net::parse_header_name;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Mismatch, Reply, Subject, matcher::regex};
use crate::{
    template::{Scope, Value, Values, Variable},
    yaml::{At, Short, Text, YamlError},
};

/// Where a value is found. A JSONPath on its own is short for `json`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CaptureSpec {
    /// A JSONPath. The first value that it selects is taken.
    json: Option<At<String>>,
    /// A header's name.
    header: Option<At<String>>,
    /// A regular expression, applied to the body or to the above. Its first group is taken, or else the whole match.
    regex: Option<Text>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Capture {
    pub name: String,
    pub variable: Variable,
    subject: Subject,
    #[serde(with = "As::<Option<DisplayFromStr>>")]
    regex: Option<Regex>,
    detail: String,
}

impl Capture {
    /// Declares `name` in `scope`.
    pub fn compile(name: At<&str>, spec: &At<Short<CaptureSpec>>, scope: &mut Scope) -> Result<Self, YamlError> {
        let (subject, pattern) = match &spec.value {
            Short::Value(path) => (Subject::Json(scope.source().parsed(spec.span.holding(path))?), None),
            Short::Full(CaptureSpec { json, header, regex }) => {
                let subject = match (json, header, regex) {
                    (Some(path), None, _) => Subject::Json(path.parse()?),
                    (None, Some(header), _) => Subject::Header(header.parse_with(parse_header_name)?),
                    (None, None, Some(_)) => Subject::Body,
                    _ => return Err(name.error("a capture needs one of `json` and `header`, or a `regex`")),
                };
                (subject, regex.as_ref())
            }
        };
        scope.check_name(name)?;
        Ok(Self {
            name: name.value.into(),
            variable: scope.declare(name.value),
            subject,
            regex: pattern.map(|pattern| regex(pattern.text())).transpose()?,
            detail: format!("nothing was found to capture as `{}`", name.value),
        })
    }

    pub fn needs_headers(&self) -> bool {
        self.subject.is_header()
    }

    pub fn needs_body(&self) -> bool {
        !self.subject.is_header()
    }

    /// A JSON `null` is nothing found: sending it on would only move the failure to a later step.
    pub fn take(&self, reply: Reply, values: &mut Values) -> Result<(), Mismatch<'_>> {
        let found = self.subject.find(reply)?;
        let mut found = found.iter().filter(|value| !value.is_null());
        let value = found.find_map(|value| match &self.regex {
            None => Some(value.borrowed()),
            Some(regex) => {
                let group = regex.captures(value.as_str())?.get(usize::from(regex.captures_len() > 1))?;
                Some(Value::text(group.as_str()))
            }
        });
        values.set(self.variable, value.ok_or_else(|| Mismatch { class: failure::CAPTURE, detail: &self.detail })?);
        Ok(())
    }
}
