//! Data files: CSV as spreadsheets save it, and JSON Lines.

mod delimited;
mod json_lines;
mod table;

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::table::DataTable;
use crate::{
    template::Scope,
    yaml::{At, YamlError, unknown},
};

/// The tables that a file has used. Templates name one by its position, so that each is sent to a generator once.
pub type Tables = Arc<[Arc<DataTable>]>;

const SIZE_LIMIT_MIB: u64 = 1024;
const COLUMN_LIMIT: usize = 1000;

/// A file of values. Each operation walks its rows in order, and starts again at the end.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataSpec {
    /// The path, relative to this file.
    file: At<String>,
    /// By default `jsonl` for a name that ends in .jsonl, .ndjson or .json, and otherwise `csv`.
    format: Option<Format>,
    /// The character between CSV cells. By default the comma, semicolon, tab or bar that the header uses.
    delimiter: Option<At<String>>,
    /// Such as `windows-1252`. UTF-8, and UTF-16 with a byte order mark, need no name.
    encoding: Option<At<String>>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csv,
    Jsonl,
}

/// Read when a template first names one of its columns, since that name tells the header from a title above it.
pub struct DataFile {
    path: PathBuf,
    size: u64,
    format: Format,
    delimiter: Option<u8>,
    encoding: Option<&'static Encoding>,
    table: OnceCell<Arc<DataTable>>,
}

fn size_of(path: &Path) -> Result<u64, String> {
    match path.metadata().map_err(|error| error.to_string())? {
        found if !found.is_file() => Err("it is not a regular file".to_owned()),
        found if found.len() > SIZE_LIMIT_MIB << 20 => {
            Err(format!("it is larger than the limit of {SIZE_LIMIT_MIB} MiB"))
        }
        found => Ok(found.len()),
    }
}

impl DataSpec {
    pub fn compile(&self, scope: &Scope) -> Result<DataFile, YamlError> {
        let path = scope.source().beside(&scope.constant(self.file.text())?);
        let refuse = |why: &dyn std::fmt::Display| self.file.error(format!("cannot read `{}`: {why}", path.display()));
        let size = size_of(&path).map_err(|why| refuse(&why))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = match (self.format, extension.as_str()) {
            (Some(format), _) => format,
            (None, "jsonl" | "ndjson" | "json") => Format::Jsonl,
            (None, "xlsx" | "xls" | "ods" | "numbers") => return Err(refuse(&"it is a workbook; save it as CSV")),
            (None, _) => Format::Csv,
        };
        let delimiter = self.delimiter.as_ref().map(|text| match text.value.as_bytes() {
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
            _ => Err(text.error(r#"a delimiter is one character, such as ";" or "\t""#)),
        });
        let encoding = self.encoding.as_ref().map(|name| {
            Encoding::for_label_no_replacement(name.value.as_bytes())
                .ok_or_else(|| name.error("unknown encoding; use a name such as windows-1252, utf-16le or shift_jis"))
        });
        let (delimiter, encoding) = (delimiter.transpose()?, encoding.transpose()?);
        Ok(DataFile { path, size, format, delimiter, encoding, table: OnceCell::new() })
    }
}

impl DataFile {
    pub fn column(&self, name: &str) -> Result<(Arc<DataTable>, usize), String> {
        let in_file = |why| format!("in `{}`: {why}", self.path.display());
        let table = match self.table.get() {
            Some(table) => table,
            None => {
                let table = self.load(name).map_err(in_file)?;
                self.table.get_or_init(|| Arc::new(table))
            }
        };
        Ok((table.clone(), find_column(&table.columns, name).map_err(in_file)?))
    }

    fn load(&self, column: &str) -> Result<DataTable, String> {
        let mut table = DataTable::new(self.path.clone(), self.size);
        match self.format {
            Format::Csv => delimited::read(self, column, &mut table)?,
            Format::Jsonl => json_lines::read(self, &mut table)?,
        }
        table.finish()
    }

    fn open(&self) -> io::Result<impl Read> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        // UTF-8 passes through undecoded, so that a bad byte is reported rather than replaced.
        let encoding = self.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        Ok(decoder.build(File::open(&self.path)?))
    }
}

fn not_utf8(line: u64) -> String {
    format!("line {line} is not UTF-8; save the file as UTF-8, or name its encoding, as in `encoding: windows-1252`")
}

/// `User Name` answers to `user_name`.
fn is_like(heading: &str, name: &str) -> bool {
    fn fold(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| !c.is_whitespace() && !"_-".contains(*c)).flat_map(char::to_lowercase)
    }
    fold(heading).eq(fold(name))
}

fn find_column(columns: &[String], name: &str) -> Result<usize, String> {
    let matching = |test: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..columns.len()).filter(|&index| test(&columns[index], name)).collect()
    };
    match (&matching(|heading, name| heading == name)[..], &matching(is_like)[..]) {
        (&[index], _) | ([], &[index]) => Ok(index),
        (_, []) => Err(unknown("column", name, columns.iter().filter(|heading| !heading.is_empty()))),
        _ => Err(format!("several columns are named `{name}`; rename all but one")),
    }
}
