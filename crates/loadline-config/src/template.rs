//! Templates, compiled once into fixed bytes and the few terms between them.
//!
//! Only a file's own text is ever parsed as a template. What a term yields is escaped and written, never read again.

mod compile;
mod scope;
mod syntax;
mod term;
mod value;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::compile::{Builder, Piece};
pub use self::{
    scope::{Environment, Scope},
    term::{Term, Values, Variable},
    value::{Escape, RenderError, Value},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Template {
    /// Each term, after the fixed bytes that lead up to it.
    parts: Vec<(Bytes, Term, Escape)>,
    end: Bytes,
}

impl Template {
    pub fn fixed(bytes: impl Into<Bytes>) -> Self {
        Self { parts: Vec::new(), end: bytes.into() }
    }

    /// The result, if it is the same in every run.
    pub fn constant(&self) -> Option<&Bytes> {
        self.parts.is_empty().then_some(&self.end)
    }

    /// The first byte of the result, if it is the same in every run.
    pub fn opening(&self) -> Option<u8> {
        self.parts.first().map_or(&self.end, |(before, ..)| before).first().copied()
    }

    pub fn render(&self, values: &mut Values) -> Result<Bytes, RenderError> {
        if let Some(bytes) = self.constant() {
            return Ok(bytes.clone());
        }
        const ROOM_FOR_A_VALUE: usize = 40;
        let room: usize = self.parts.iter().map(|(before, ..)| before.len() + ROOM_FOR_A_VALUE).sum();
        let mut out = Vec::with_capacity(room + self.end.len());
        for (before, term, escape) in &self.parts {
            out.extend_from_slice(before);
            escape.write(&term.value(values)?, &mut out)?;
        }
        out.extend_from_slice(&self.end);
        Ok(out.into())
    }
}
