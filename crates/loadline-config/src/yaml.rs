//! Strict YAML with positions, for plans and for any other file that users write.

mod error;
mod shapes;

use std::{
    borrow::Cow,
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

pub use self::{
    error::{Span, YamlError, unknown},
    shapes::{At, Map, Node, Short, Text},
};
use crate::{PlanError, input};

const SIZE_LIMIT_MIB: u64 = 4;
const DEPTH_LIMIT: usize = 32;
/// Counted after aliases are expanded, which bounds a file that multiplies itself.
const NODE_LIMIT: usize = 200_000;

/// A file's text, kept so that an error can be shown in its place.
#[derive(Debug, Clone)]
pub struct YamlFile {
    path: PathBuf,
    text: String,
}

impl YamlFile {
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into() }
    }

    pub fn read(path: &Path) -> Result<Self, PlanError> {
        let text = input::read_text(path, SIZE_LIMIT_MIB).map_err(PlanError::new)?;
        Ok(Self::new(path, text))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Paths in a file are relative to that file, so it works from any directory.
    pub fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, PlanError> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_depth: DEPTH_LIMIT, max_nodes: NODE_LIMIT },
        };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| self.refuse(self.explain(&error)))
    }

    fn explain(&self, error: &Error) -> YamlError {
        let span = error.location().map(Span::from).unwrap_or_default();
        let message = match error.original_error() {
            _ if self.is_bare_template(span) => "YAML reads a bare `{{` as a map; put the whole value in quotes".into(),
            Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
            Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
            Error::Eof { .. } if self.text.trim().is_empty() => "the file is empty".into(),
            Error::Unexpected { expected: "mapping start", .. } => {
                "expected keys here, each written as `key: value` with a plain space after the colon".into()
            }
            Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
            other if is_over_limit(other) => format!(
                "the file is past the limit of {DEPTH_LIMIT} levels of nesting or {NODE_LIMIT} values, aliases \
                 included; move bodies and data into files of their own"
            ),
            other => UserMessageFormatter.format_message(other).into_owned(),
        };
        span.error(message)
    }

    fn is_bare_template(&self, span: Span) -> bool {
        let start = self.text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        // Outside quotes, an even number of them has gone before.
        line.match_indices("{{").any(|(at, _)| line[..at].matches(['"', '\'']).count().is_multiple_of(2))
    }

    /// Shows an error with the file's name, the line and the offending text.
    pub fn refuse(&self, error: YamlError) -> PlanError {
        let start = self.text.floor_char_boundary(error.span.start);
        let line_end = self.text[start..].find(['\r', '\n']).map_or(self.text.len(), |length| start + length);
        let end = self.text.floor_char_boundary(error.span.end).clamp(start, line_end);
        let path = self.path.display().to_string();
        let snippet = Snippet::source(&self.text).path(&path).annotation(AnnotationKind::Primary.span(start..end));
        PlanError::new(
            Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&error.message).element(snippet)]),
        )
    }

    /// A scalar as it was written, so that `1.10` does not become `1.1`.
    pub fn scalar<'a>(&'a self, node: At<&'a Node>) -> Result<At<Cow<'a, str>>, YamlError> {
        Ok(node.span.holding(match node.value {
            Node::Null => "null".into(),
            Node::Bool(value) => value.to_string().into(),
            Node::Number => self.text.get(node.span.start..node.span.end).unwrap_or_default().into(),
            Node::Text(text) => text.into(),
            Node::List(_) | Node::Map(_) => return Err(node.error("expected a single value, not a list or map")),
        }))
    }

    /// Parses a scalar, such as a status or a percentage.
    pub fn parsed<T: FromStr<Err: Display>>(&self, node: At<&Node>) -> Result<T, YamlError> {
        self.scalar(node)?.value.parse().map_err(|error| node.error(error))
    }
}

fn is_over_limit(error: &Error) -> bool {
    match error {
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => true,
        // The scanner looks ahead through brackets, and meets its own limit before the budget sees them.
        Error::ExternalMessage { msg, .. } => msg.contains("recursion limit"),
        _ => false,
    }
}
