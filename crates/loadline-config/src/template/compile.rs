//! Builds templates from text and from YAML that stands for JSON, refusing what could never be sent.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::{
    Escape, Scope, Template, Term, Value, Values,
    term::Origin,
    value::{RenderError, is_json_number},
};
use crate::yaml::{At, Node, Span, Text, YamlError};

pub enum Piece<'a> {
    Text(&'a str),
    Term(Term),
}

/// Constant terms are written at once, so only what varies is left for each run.
pub struct Builder<'a> {
    scope: &'a Scope<'a>,
    template: Template,
    pending: Vec<u8>,
}

impl<'a> Builder<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        Self { scope, template: Template::default(), pending: Vec::new() }
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.pending.extend_from_slice(bytes.as_ref());
    }

    /// The fixed text so far, with nothing for the terms that vary.
    pub fn outline(&self) -> String {
        let parts = self.template.parts.iter().map(|(before, ..)| &before[..]).chain([&self.pending[..]]);
        parts.map(String::from_utf8_lossy).collect()
    }

    pub fn is_constant(&self) -> bool {
        self.template.parts.is_empty()
    }

    pub fn literal(&mut self, text: At<&str>, escape: Escape) -> Result<(), YamlError> {
        escape.write(&Value::text(text.value), &mut self.pending).map_err(|error| text.error(error))
    }

    pub fn term(&mut self, term: Term, escape: Escape, span: Span) -> Result<(), YamlError> {
        let refuse = |error: String| span.error(format!("`{}`: {error}", term.text));
        if term.is_constant() {
            let written = term.value(&mut Values::new(0, 0)).and_then(|value| escape.write(&value, &mut self.pending));
            return written.map_err(|error| refuse(error.to_string()));
        }
        self.admit_every_value(&term, escape).map_err(refuse)?;
        self.template.parts.push((std::mem::take(&mut self.pending).into(), term, escape));
        Ok(())
    }

    /// A row that cannot be sent is refused now, rather than counted as a failure in the middle of a run.
    fn admit_every_value(&self, term: &Term, escape: Escape) -> Result<(), String> {
        let admit = |value| -> Result<(), RenderError> { escape.admit(term.finish(value)?.as_str()) };
        match &term.origin {
            Origin::Choice(choices) => {
                choices.iter().try_for_each(|value| admit(Some(value.borrowed()))).map_err(|error| error.to_string())
            }
            &Origin::Column(position, column) => {
                let table = self.scope.table(position);
                let may_refuse = escape.is_choosy() || term.cast.is_some() || table.has_gaps(column);
                if !may_refuse || !self.scope.is_first_use(position, &term.text, escape) {
                    return Ok(());
                }
                table.column(column).enumerate().try_for_each(|(row, value)| {
                    admit(value).map_err(|error| format!("in {}, {error}", table.describe_row(row)))
                })
            }
            _ => Ok(()),
        }
    }

    /// Escapes the template's own text too: all of it is one value.
    pub fn value(&mut self, text: At<&str>, escape: Escape) -> Result<(), YamlError> {
        self.pieces(self.scope.pieces(text)?, escape, text.span)
    }

    fn pieces(&mut self, pieces: Vec<Piece>, escape: Escape, span: Span) -> Result<(), YamlError> {
        pieces.into_iter().try_for_each(|piece| match piece {
            Piece::Text(text) => self.literal(span.holding(text), escape),
            Piece::Term(term) => self.term(term, escape, span),
        })
    }

    /// Leaves the template's own text as written: it is a document with values in it.
    pub fn document(&mut self, text: At<&str>, escape: Escape) -> Result<(), YamlError> {
        for piece in self.scope.pieces(text)? {
            match piece {
                Piece::Text(text) => self.bytes(text),
                Piece::Term(term) if term.raw => self.term(term, Escape::None, text.span)?,
                Piece::Term(term) if escape == Escape::Json && self.is_in_json_string() => {
                    self.term(term, Escape::JsonText, text.span)?;
                }
                Piece::Term(term) => self.term(term, escape, text.span)?,
            }
        }
        Ok(())
    }

    fn is_in_json_string(&self) -> bool {
        self.outline().replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1
    }

    /// A string that is one term and nothing else takes the type of the term's value.
    pub fn json(&mut self, node: At<&Node>) -> Result<(), YamlError> {
        match node.value {
            Node::Text(text) => match <[Piece; 1]>::try_from(self.scope.pieces(node.span.holding(text))?) {
                Ok([Piece::Term(term)]) => self.term(term, Escape::Json, node.span)?,
                Ok(piece) => self.json_string(piece.into(), node.span)?,
                Err(pieces) => self.json_string(pieces, node.span)?,
            },
            Node::List(items) => {
                self.bytes("[");
                for (index, item) in items.iter().enumerate() {
                    self.bytes(if index == 0 { "" } else { "," });
                    self.json(item.as_ref())?;
                }
                self.bytes("]");
            }
            Node::Map(map) => {
                self.bytes("{");
                for (index, (key, item)) in map.iter().enumerate() {
                    self.bytes(if index == 0 { "" } else { "," });
                    self.json_string(self.scope.pieces(key.text())?, key.span)?;
                    self.bytes(":");
                    self.json(item.as_ref())?;
                }
                self.bytes("}");
            }
            Node::Null | Node::Bool(_) | Node::Number => {
                let text = self.scope.source().scalar(node)?;
                // `+15550100` and `0x1F` are numbers to YAML alone, and converting them would change what was written.
                let is_text = *node.value == Node::Number && !is_json_number(&text.value);
                self.literal(text.text(), if is_text { Escape::Json } else { Escape::None })?;
            }
        }
        Ok(())
    }

    fn json_string(&mut self, pieces: Vec<Piece>, span: Span) -> Result<(), YamlError> {
        self.bytes("\"");
        self.pieces(pieces, Escape::JsonText, span)?;
        self.bytes("\"");
        Ok(())
    }

    pub fn finish(self) -> Template {
        Template { end: self.pending.into(), ..self.template }
    }
}

impl Scope<'_> {
    /// A template whose whole result is one value, such as a header's.
    pub fn template(&self, text: At<&str>, escape: Escape) -> Result<Template, YamlError> {
        let mut builder = Builder::new(self);
        builder.value(text, escape)?;
        Ok(builder.finish())
    }

    /// A template that renders to JSON.
    pub fn json(&self, node: At<&Node>) -> Result<Template, YamlError> {
        let mut builder = Builder::new(self);
        builder.json(node)?;
        Ok(builder.finish())
    }

    /// A value that is fixed before the run.
    pub fn constant_json<T: DeserializeOwned>(&self, node: At<&Node>) -> Result<T, YamlError> {
        serde_json::from_slice(constant(&self.json(node)?, node.span)?).map_err(|error| node.error(error))
    }

    /// A setting that is fixed before the run. An empty one counts as absent, as an unset variable leaves it.
    pub fn setting<T, E: Display>(
        &self,
        text: &Option<Text>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, YamlError> {
        let Some(text) = text else { return Ok(None) };
        let value = text.span.holding(self.constant(text.text())?);
        (!value.value.is_empty()).then(|| value.parse_with(parse)).transpose()
    }

    /// Text that may use `env`, `targets` and `params`, but nothing that varies during a run.
    pub fn constant(&self, text: At<&str>) -> Result<String, YamlError> {
        Ok(String::from_utf8_lossy(constant(&self.template(text, Escape::None)?, text.span)?).into_owned())
    }
}

fn constant(template: &Template, span: Span) -> Result<&[u8], YamlError> {
    let varies = || span.error("this is fixed before the run, so it cannot use data, captures or generated values");
    template.constant().map(|bytes| &bytes[..]).ok_or_else(varies)
}
