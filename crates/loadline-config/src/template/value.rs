//! Values, and how each is written so that it stays a value where it lands.

use std::borrow::Cow;

use loadline_core::failure;
use loadline_net::Failure;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Text, or any other JSON value as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    /// Valid JSON that is not a string.
    Json(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn number(number: impl Into<i128>) -> Self {
        Self::Json(number.into().to_string().into())
    }

    pub fn from_json(json: &'a RawValue) -> Self {
        let json = json.get();
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(plain) if !plain.contains('\\') => Self::text(plain),
            // Only a lone surrogate fails to decode, and then its escape is the best text that there is.
            Some(escaped) => serde_json::from_str::<String>(json).map_or(Self::text(escaped), Self::text),
            None => Self::Json(json.into()),
        }
    }

    pub fn as_str(&self) -> &str {
        let (Self::Text(text) | Self::Json(text)) = self;
        text
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Json(json) if json == "null")
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(text.as_ref().into()),
            Self::Json(json) => Value::Json(json.as_ref().into()),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(json) => Value::Json(json.into_owned().into()),
        }
    }
}

pub fn is_json_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok_and(|json| json.get() == text)
}

/// Why a value cannot go where a template puts it. It never repeats the value, which may be secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    #[error("the value is missing; supply it, or add `| default('…')`")]
    Missing,
    #[error("the value is not a number as JSON writes them, such as 7 or 1.5")]
    NotNumber,
    #[error("the value is not valid JSON")]
    NotJson,
    #[error("the value holds a line break or another control character, which a header cannot carry")]
    Control,
    #[error("the value is `.` or `..`, which would change the URL's path")]
    DotSegment,
    #[error("the value follows the host, so it must begin with `/`")]
    NotPath,
    #[error("the result is not an http or https URL")]
    NotUrl,
}

impl From<RenderError> for Failure {
    fn from(error: RenderError) -> Self {
        Self::because(failure::TEMPLATE, error)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Escape {
    None,
    Header,
    /// Part of a segment of a URL's path.
    Segment,
    /// A name or value in a query or a form.
    Component,
    /// Unescaped, straight after a URL's host.
    Path,
    /// A whole JSON value.
    Json,
    /// Between the quotes of a JSON string.
    JsonText,
    Xml,
    /// Between the quotes of a multipart name or filename, as browsers write it.
    PartName,
}

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl Escape {
    /// Whether there is any text that [`Self::admit`] refuses.
    pub(crate) fn is_choosy(self) -> bool {
        matches!(self, Self::Header | Self::Segment | Self::Path)
    }

    pub fn admit(self, text: &str) -> Result<(), RenderError> {
        match self {
            Self::Header if text.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t') => {
                Err(RenderError::Control)
            }
            // Servers and URL parsers resolve these even when they are percent-encoded.
            Self::Segment if matches!(text, "." | "..") => Err(RenderError::DotSegment),
            Self::Path if !text.starts_with(['/', '?']) => Err(RenderError::NotPath),
            _ => Ok(()),
        }
    }

    pub fn write(self, value: &Value, out: &mut Vec<u8>) -> Result<(), RenderError> {
        let text = value.as_str();
        self.admit(text)?;
        match (self, value) {
            (Self::None | Self::Header | Self::Path, _) | (Self::Json, Value::Json(_)) => out.extend(text.as_bytes()),
            (Self::Segment | Self::Component, _) => {
                utf8_percent_encode(text, RESERVED).for_each(|piece| out.extend(piece.as_bytes()));
            }
            (Self::Json | Self::JsonText, _) => {
                let start = out.len();
                serde_json::to_writer(&mut *out, text).map_err(|_| RenderError::NotJson)?;
                if self == Self::JsonText {
                    out.pop();
                    out.remove(start);
                }
            }
            (Self::Xml, _) => text.bytes().for_each(|byte| match byte {
                b'<' | b'>' | b'&' | b'"' | b'\'' => out.extend(format!("&#{byte};").as_bytes()),
                _ => out.push(byte),
            }),
            (Self::PartName, _) => text.bytes().for_each(|byte| match byte {
                b'"' | b'\r' | b'\n' => out.extend(percent_encoding::percent_encode_byte(byte).as_bytes()),
                _ => out.push(byte),
            }),
        }
        Ok(())
    }
}
