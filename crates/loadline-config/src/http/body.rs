//! Request bodies: JSON, forms, multipart, text and files.

use std::path::Path;

use http::{HeaderName, header};
use schemars::JsonSchema;
use serde::Deserialize;

use super::HttpSpec;
use crate::{
    template::{Builder, Escape, Scope, Template},
    yaml::{At, Map, Node, Short, Text, YamlError},
};

pub const FORM: &str = "application/x-www-form-urlencoded";
const BINARY: &str = "application/octet-stream";

/// One part of a multipart form, holding a `file` or a `text`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartSpec {
    /// A file to send byte for byte, relative to this one.
    file: Option<At<String>>,
    /// The part's text, in place of a `file`.
    text: Option<Text>,
    /// By default the name of `file`.
    filename: Option<Text>,
    /// By default guessed from the name of `file`. A text has none.
    content_type: Option<At<String>>,
}

/// Adds the body's content-type to `headers`, unless they have one.
pub fn compile(
    spec: &HttpSpec,
    headers: &mut Vec<(HeaderName, Template)>,
    scope: &Scope,
) -> Result<Option<Template>, YamlError> {
    let given = headers.iter().find(|(name, _)| name == header::CONTENT_TYPE);
    let given = given.map(|(_, value)| value.constant().map_or(String::new(), |v| String::from_utf8_lossy(v).into()));
    let mut builder = Builder::new(scope);
    let (body, content_type) = match (&spec.json, &spec.form, &spec.multipart, &spec.body, &spec.body_file) {
        (None, None, None, None, None) => return Ok(None),
        (Some(json), None, None, None, None) => (scope.json(json.as_ref())?, "application/json".into()),
        (None, Some(form), None, None, None) => {
            write_pairs(&mut builder, form, scope)?;
            (builder.finish(), FORM.into())
        }
        (None, None, Some(_), None, None) if given.is_some() => {
            return Err(spec.url.error("a multipart body sets its own content-type; remove that header"));
        }
        (None, None, Some(parts), None, None) => {
            // Drawn at random, so that no value can hold it and end its part early.
            let boundary = format!("loadline{:032x}", fastrand::u128(..));
            write_parts(&mut builder, parts, &boundary, scope)?;
            (builder.finish(), format!("multipart/form-data; boundary={boundary}"))
        }
        (None, None, None, Some(text), None) => {
            builder.document(text.text(), escape_for(given.as_deref().unwrap_or_default()))?;
            (builder.finish(), "text/plain; charset=utf-8".into())
        }
        (None, None, None, None, Some(path)) => {
            (Template::fixed(scope.read(path.text())?), type_of(&path.value).into())
        }
        _ => {
            let keys = "`json`, `form`, `multipart`, `body` and `body_file`";
            return Err(spec.url.error(format!("a request has one body; keep only one of {keys}")));
        }
    };
    if given.is_none() {
        headers.push((header::CONTENT_TYPE, Template::fixed(content_type)));
    }
    Ok(Some(body))
}

fn escape_for(content_type: &str) -> Escape {
    match content_type.split(';').next().unwrap_or_default().trim().to_lowercase() {
        kind if kind.ends_with("json") => Escape::Json,
        kind if kind.ends_with("xml") || kind == "text/html" => Escape::Xml,
        kind if kind == FORM => Escape::Component,
        _ => Escape::None,
    }
}

fn type_of(path: &str) -> &'static str {
    mime_guess::from_path(path).first_raw().unwrap_or(BINARY)
}

pub fn write_pairs(builder: &mut Builder, pairs: &Map<At<Node>>, scope: &Scope) -> Result<(), YamlError> {
    let pairs = pairs.iter().flat_map(|(name, values)| values.items().iter().map(move |value| (name, value)));
    for (index, (name, value)) in pairs.enumerate() {
        builder.bytes(if index == 0 { "" } else { "&" });
        builder.value(name.text(), Escape::Component)?;
        builder.bytes("=");
        if value.value != Node::Null {
            builder.value(scope.source().scalar(value.as_ref())?.text(), Escape::Component)?;
        }
    }
    Ok(())
}

fn write_parts(
    builder: &mut Builder,
    parts: &Map<At<Short<PartSpec>>>,
    boundary: &str,
    scope: &Scope,
) -> Result<(), YamlError> {
    for (name, part) in parts.iter() {
        builder.bytes(format!("--{boundary}\r\nContent-Disposition: form-data; name=\""));
        builder.value(name.text(), Escape::PartName)?;
        builder.bytes("\"");
        match &part.value {
            Short::Full(part) => part.write(builder, name, scope)?,
            Short::Value(text) => {
                builder.bytes("\r\n\r\n");
                builder.value(scope.source().scalar(part.span.holding(text))?.text(), Escape::None)?;
            }
        }
        builder.bytes("\r\n");
    }
    builder.bytes(format!("--{boundary}--\r\n"));
    Ok(())
}

impl PartSpec {
    fn write(&self, builder: &mut Builder, name: &At<String>, scope: &Scope) -> Result<(), YamlError> {
        let path = self.file.as_ref().map(|file| scope.constant(file.text())).transpose()?;
        if self.filename.is_some() || path.is_some() {
            builder.bytes("; filename=\"");
            let own = path.as_deref().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
            match &self.filename {
                Some(filename) => builder.value(filename.text(), Escape::PartName)?,
                None => builder.literal(name.span.holding(own), Escape::PartName)?,
            }
            builder.bytes("\"");
        }
        let guessed = path.as_deref().map(|path| name.span.holding(type_of(path)));
        if let Some(content_type) = self.content_type.as_ref().map(At::text).or(guessed) {
            builder.bytes("\r\nContent-Type: ");
            builder.value(content_type, Escape::Header)?;
        }
        builder.bytes("\r\n\r\n");
        match (&self.file, &self.text) {
            (Some(file), None) => scope.read(file.text()).map(|bytes| builder.bytes(bytes)),
            (None, Some(text)) => builder.value(text.text(), Escape::None),
            _ => Err(name.error("a part holds either a `file` or a `text`")),
        }
    }
}
