//! What is wrong with a file, and where.

use std::fmt::Display;

use super::At;

/// Byte offsets in a [`super::Source`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Span {
    pub fn error(self, message: impl Display) -> YamlError {
        YamlError { span: self, message: message.to_string() }
    }

    pub fn holding<T>(self, value: T) -> At<T> {
        At { value, span: self }
    }
}

impl From<serde_saphyr::Location> for Span {
    fn from(location: serde_saphyr::Location) -> Self {
        let span = location.span();
        let start = span.byte_offset().unwrap_or(span.offset()) as usize;
        Self { start, end: start + span.byte_len().unwrap_or(span.len()) as usize }
    }
}

/// [`super::Source::refuse`] turns this into a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct YamlError {
    pub span: Span,
    pub message: String,
}

/// Says that `name` is no known `kind` of thing, and offers the nearest known one or else lists them.
pub fn unknown(kind: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    const SHOWN: usize = 30;
    let short = |text: &str| text.chars().take(60).collect::<String>();
    let name = short(name);
    let known: Vec<_> = known.into_iter().map(|name| short(name.as_ref())).collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => format!("unknown {kind} `{name}`; none is defined"),
        Some(nearest) if likeness(nearest) >= 0.8 => format!("unknown {kind} `{name}`; did you mean `{nearest}`?"),
        Some(_) => {
            let more = if known.len() > SHOWN { ", …" } else { "" };
            format!("unknown {kind} `{name}`; choose from `{}`{more}", known[..known.len().min(SHOWN)].join("`, `"))
        }
    }
}
