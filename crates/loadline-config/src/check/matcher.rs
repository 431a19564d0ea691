//! One test of a header, the body or a JSON value.

use loadline_core::failure::{self, Class};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use serde_with::{As, DisplayFromStr};

use super::{Mismatch, Reply, Subject};
use crate::{
    template::{Escape, Scope, Template, Value, Values},
    yaml::{At, Node, Short, Text, YamlError},
};

/// Tests of one value. All that are given must hold.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MatcherSpec {
    /// The value that it must have.
    #[serde(deserialize_with = "even_null")]
    equals: Option<At<Node>>,
    /// A value that it must not have.
    #[serde(deserialize_with = "even_null")]
    not_equals: Option<At<Node>>,
    /// Text that it contains.
    contains: Option<Text>,
    /// Text that it must not contain.
    not_contains: Option<Text>,
    /// A regular expression found in it.
    matches: Option<Text>,
    /// Whether it is present.
    exists: Option<bool>,
    /// The least number that it may be.
    min: Option<f64>,
    /// The greatest number that it may be.
    max: Option<f64>,
    /// The class under which reports count a failure of these tests.
    class: Option<At<String>>,
}

/// `equals: null` is a test, not the lack of one.
fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<At<Node>>, D::Error> {
    At::deserialize(deserializer).map(Some)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Matcher {
    test: Test,
    /// What the test must come to.
    wanted: bool,
    detail: String,
    pub(super) class: Option<Class>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Test {
    Exists,
    /// The template renders to JSON if the subject is JSON.
    Equals(Template),
    Contains(Template),
    Matches(#[serde(with = "As::<DisplayFromStr>")] Regex),
    AtLeast(f64),
    AtMost(f64),
}

pub(super) fn regex(pattern: At<&str>) -> Result<Regex, YamlError> {
    Regex::new(pattern.value).map_err(|error| {
        let why = error.to_string();
        pattern.error(format!("not a regular expression: {}", why.rsplit("error: ").next().unwrap_or_default()))
    })
}

fn own_class(name: &At<String>) -> Result<Class, YamlError> {
    let is_plain = name.value.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !is_plain || !name.value.starts_with(char::is_alphabetic) || name.value.len() > 40 {
        return Err(name.error("a class is up to 40 lower-case letters, digits and `_`, and begins with a letter"));
    }
    if ["total", "missed", "timeout", "unfinished"].contains(&name.value.as_str()) || name.value.starts_with("http_") {
        return Err(name.error("reports already give this name a meaning; choose another"));
    }
    Ok(Class::named(&name.value))
}

pub(super) fn compile(
    spec: &At<Short<MatcherSpec>>,
    name: &str,
    subject: &Subject,
    scope: &Scope,
) -> Result<Vec<Matcher>, YamlError> {
    let class = match &spec.value {
        Short::Full(full) => full.class.as_ref().map(own_class).transpose()?,
        Short::Value(_) => None,
    };
    let mut matchers = Vec::new();
    let mut add = |test, wanted, detail: &str| {
        matchers.push(Matcher { test, wanted, detail: format!("{name} {detail}"), class: class.clone() });
    };
    let equals = |node: At<&Node>| match subject {
        Subject::Json(_) => scope.json(node).map(Test::Equals),
        _ => scope.template(scope.source().scalar(node)?.text(), Escape::None).map(Test::Equals),
    };
    let contains = |text: At<&str>| match scope.template(text, Escape::None)? {
        template if template.constant().is_some_and(|bytes| bytes.is_empty()) => {
            Err(text.error("everything contains the empty text; give some text"))
        }
        template => Ok(Test::Contains(template)),
    };
    const UNEQUAL: &str = "is missing or is not the expected value";
    match (&spec.value, subject) {
        (Short::Value(node), Subject::Body) => {
            for item in spec.span.holding(node.clone()).items() {
                let text = scope.source().scalar(item.as_ref())?;
                add(contains(text.text())?, true, &format!("does not contain `{}`", text.value));
            }
        }
        (Short::Value(node), _) => add(equals(spec.span.holding(node))?, true, UNEQUAL),
        (Short::Full(full), _) => {
            if let Some(wanted) = full.exists {
                add(Test::Exists, wanted, if wanted { "is missing" } else { "is present" });
            }
            for (node, wanted) in [(&full.equals, true), (&full.not_equals, false)] {
                if let Some(node) = node {
                    add(
                        equals(node.as_ref())?,
                        wanted,
                        if wanted { UNEQUAL } else { "is missing or is the refused value" },
                    );
                }
            }
            for (text, wanted, verb) in [(&full.contains, true, "lacks"), (&full.not_contains, false, "contains")] {
                if let Some(text) = text.as_ref().map(Text::text) {
                    add(contains(text)?, wanted, &format!("is missing or {verb} `{}`", text.value));
                }
            }
            if let Some(pattern) = full.matches.as_ref().map(Text::text) {
                add(Test::Matches(regex(pattern)?), true, &format!("does not match `{}`", pattern.value));
            }
            if let Some(min) = full.min {
                add(Test::AtLeast(min), true, &format!("is not a number of at least {min}"));
            }
            if let Some(max) = full.max {
                add(Test::AtMost(max), true, &format!("is not a number of at most {max}"));
            }
        }
    }
    if matchers.is_empty() { Err(spec.error("this checks nothing; give a value or a test")) } else { Ok(matchers) }
}

impl Matcher {
    pub(super) fn containing(text: &str) -> Self {
        let test = Test::Contains(Template::fixed(text.to_owned()));
        Self { test, wanted: true, detail: "the body does not contain the expected text".into(), class: None }
    }

    pub(super) fn verify(&self, subject: &Subject, reply: Reply, values: &mut Values) -> Result<(), Mismatch<'_>> {
        let expected = match &self.test {
            Test::Equals(template) | Test::Contains(template) => template.render(values),
            _ => Ok(bytes::Bytes::new()),
        };
        let expected = expected.map_err(|_| Mismatch { class: failure::TEMPLATE, detail: &self.detail })?;
        let is_json = matches!(subject, Subject::Json(_));
        let holds = match (&self.test, subject) {
            // The commonest check reads the body as bytes, with no decoding.
            (Test::Contains(_), Subject::Body) => memchr::memmem::find(reply.body, &expected).is_some() == self.wanted,
            (Test::Exists, _) => subject.find(reply)?.is_empty() != self.wanted,
            (test, _) => {
                let found = subject.find(reply)?;
                let mut results = found.iter().map(|value| test.holds(value, &expected, is_json) == self.wanted);
                // One of a repeated header is enough, while a path speaks of all that it selects.
                if is_json || !self.wanted { !found.is_empty() && results.all(|ok| ok) } else { results.any(|ok| ok) }
            }
        };
        let class = match subject {
            Subject::Header(_) => failure::CHECK_HEADER,
            Subject::Body => failure::CHECK_BODY,
            Subject::Json(_) => failure::CHECK_JSON,
        };
        holds.then_some(()).ok_or_else(|| Mismatch { class: self.class.clone().unwrap_or(class), detail: &self.detail })
    }
}

impl Test {
    fn holds(&self, value: &Value, expected: &[u8], is_json: bool) -> bool {
        let text = value.as_str();
        let number = || text.trim().parse::<f64>();
        match self {
            Self::Exists => true,
            Self::Equals(_) if is_json => equals_json(value, expected),
            Self::Equals(_) => text.as_bytes() == expected,
            Self::Contains(_) => memchr::memmem::find(text.as_bytes(), expected).is_some(),
            Self::Matches(regex) => regex.is_match(text),
            Self::AtLeast(min) => number().is_ok_and(|number| number >= *min),
            Self::AtMost(max) => number().is_ok_and(|number| number <= *max),
        }
    }
}

fn equals_json(found: &Value, expected: &[u8]) -> bool {
    let is_whole = |json: &[u8]| json.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-');
    match found {
        Value::Text(_) => serde_json::from_slice(expected).is_ok_and(|json| Value::from_json(json) == *found),
        Value::Json(json) if json.as_bytes() == expected => true,
        // Long identifiers that differ can round to one float.
        Value::Json(json) if is_whole(json.as_bytes()) && is_whole(expected) => false,
        Value::Json(json) => match (serde_json::from_str(json), serde_json::from_slice(expected)) {
            (Ok(found), Ok(expected)) => same(&found, &expected),
            _ => false,
        },
    }
}

/// JSON has one kind of number, so `1` is `1.0`.
fn same(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}
