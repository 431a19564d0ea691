//! Rows of values, packed into about as many bytes as their file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::template::Value;

// These bytes never occur in UTF-8, so cells need no lengths and no escapes.
const ROW_END: u8 = 0xFF;
const CELL_END: u8 = 0xFE;
const JSON: u8 = 0xFD;
const MISSING: u8 = 0xFC;

/// Only every few rows have an offset, or a file of short rows would be outweighed by its index.
const ROWS_PER_OFFSET: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct DataTable {
    /// For messages, which are all given before a run.
    #[serde(skip)]
    pub path: PathBuf,
    pub columns: Vec<String>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    offsets: Vec<u32>,
    rows: usize,
    /// Every row has a value in this many leading columns.
    whole_columns: usize,
}

impl std::fmt::Debug for DataTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").field("path", &self.path).field("rows", &self.rows).finish_non_exhaustive()
    }
}

impl DataTable {
    pub fn new(path: PathBuf, file_size: u64) -> Self {
        let bytes = Vec::with_capacity(file_size as usize);
        Self { path, columns: Vec::new(), bytes, offsets: Vec::new(), rows: 0, whole_columns: usize::MAX }
    }

    pub fn push<'a>(&mut self, cells: impl Iterator<Item = Option<Value<'a>>>) -> Result<(), String> {
        if self.rows.is_multiple_of(ROWS_PER_OFFSET) {
            self.offsets.push(u32::try_from(self.bytes.len()).map_err(|_| "its values take more than 4 GiB")?);
        }
        let mut count = 0;
        for cell in cells {
            self.bytes.extend((count > 0).then_some(CELL_END));
            match cell {
                Some(value) => {
                    self.bytes.extend(matches!(value, Value::Json(_)).then_some(JSON));
                    self.bytes.extend_from_slice(value.as_str().as_bytes());
                }
                None => {
                    self.bytes.push(MISSING);
                    self.whole_columns = self.whole_columns.min(count);
                }
            }
            count += 1;
        }
        self.bytes.extend((count == 0).then_some(MISSING));
        self.bytes.push(ROW_END);
        self.whole_columns = self.whole_columns.min(count);
        self.rows += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Self, String> {
        self.bytes.shrink_to_fit();
        self.offsets.shrink_to_fit();
        if self.rows == 0 { Err("it has no rows of data".into()) } else { Ok(self) }
    }

    /// Rows start again after the last.
    pub fn cell(&self, number: u64, column: usize) -> Option<Value<'_>> {
        let row = (number % self.rows as u64) as usize;
        cell(split(&self.bytes[self.offsets[row / ROWS_PER_OFFSET] as usize..]).nth(row % ROWS_PER_OFFSET)?, column)
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = Option<Value<'_>>> {
        split(&self.bytes).map(move |row| cell(row, column))
    }

    /// False when every row is known to have a value in this column.
    pub fn has_gaps(&self, column: usize) -> bool {
        column >= self.whole_columns
    }

    pub fn describe_row(&self, row: usize) -> String {
        format!("data row {} of `{}`", row + 1, self.path.display())
    }
}

fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(ROW_END, bytes).scan(0, |start, end| Some(&bytes[std::mem::replace(start, end + 1)..end]))
}

fn cell(row: &[u8], column: usize) -> Option<Value<'_>> {
    match row.split(|&byte| byte == CELL_END).nth(column)? {
        [MISSING] => None,
        [JSON, json @ ..] => Some(Value::Json(str::from_utf8(json).ok()?.into())),
        text => Some(Value::text(str::from_utf8(text).ok()?)),
    }
}
