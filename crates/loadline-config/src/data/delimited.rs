//! CSV and its relatives. Every cell is text, so `007` stays `007`.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::{COLUMN_LIMIT, DataFile, DataTable, find_column, is_like, not_utf8};
use crate::template::Value;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among this many rows and bytes at the top.
const HEADER_ROWS: usize = 30;
const HEADER_BYTES: u64 = 1 << 20;

/// Follows the file as a last row. If it does not come out as one, a quote before it was never closed.
const END: &str = "\0end\0";

struct Layout {
    delimiter: u8,
    header_row: usize,
    headings: Vec<String>,
}

/// `column` is the name of a column that the file must have.
pub fn read(file: &DataFile, column: &str, table: &mut DataTable) -> Result<(), String> {
    let open = || file.open().map_err(|error| error.to_string());
    let mut top = Vec::new();
    open()?.take(HEADER_BYTES).read_to_end(&mut top).map_err(|error| error.to_string())?;
    let Layout { delimiter, header_row, headings } = find_header(&top, file.delimiter, column)?;
    // A file typed as `name, term` means no space in its values either.
    let padded = headings.len() > 1 && headings[1..].iter().all(|heading| heading.starts_with(' '));
    table.columns = headings.iter().map(|heading| heading.trim().to_owned()).collect();
    let width = headings.len();
    if width > COLUMN_LIMIT {
        return Err(format!("it has more than the limit of {COLUMN_LIMIT} columns"));
    }

    let mut reader = csv_reader(open()?.chain(&b"\n"[..]).chain(END.as_bytes()), delimiter);
    reader.byte_records().nth(header_row);
    let mut row = StringRecord::new();
    let mut line = 1;
    while reader.read_record(&mut row).map_err(explain)? {
        line = row.position().map_or(line, csv::Position::line);
        if row.as_slice() == END {
            return Ok(());
        }
        // Files that were joined end to end repeat their header, each with its byte-order mark.
        let repeats =
            |(cell, heading): (&str, &String)| is_like(cell.trim_start_matches('\u{feff}').trim_matches('"'), heading);
        let is_header = width > 1 && row.len() == width && row.iter().zip(&headings).all(repeats);
        if width > 1 && row.iter().any(|cell| has_swallowed_rows(cell, delimiter, width)) {
            break;
        }
        if row.as_slice().trim().is_empty() || is_header {
            continue;
        }
        if row.len() > width && row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "line {line} has {} cells and the header has {width}; put values that hold {:?} in quotes, or set \
                 `delimiter`",
                row.len(),
                char::from(delimiter)
            ));
        }
        table.push(row.iter().take(width).map(|cell| Some(Value::text(if padded { cell.trim() } else { cell }))))?;
    }
    Err(format!("a quote on line {line} is never closed; write a quote inside a value as \"\""))
}

/// A stray quote opens a cell that runs on to the next quote in the file, taking in whole rows on its way.
fn has_swallowed_rows(cell: &str, delimiter: u8, width: usize) -> bool {
    let is_row = |line: &str| line.matches(char::from(delimiter)).count() == width - 1;
    cell.ends_with('"') && cell.contains('\n') && cell.lines().skip(1).all(is_row)
}

fn csv_reader<R: Read>(source: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(source)
}

fn explain(error: csv::Error) -> String {
    match error.kind() {
        csv::ErrorKind::Utf8 { pos: Some(position), .. } => not_utf8(position.line()),
        _ => error.to_string(),
    }
}

/// The header is the first of the widest rows near the top that name `column`. A title above it ends sooner, while
/// an index column may have no heading.
fn find_header(top: &[u8], delimiter: Option<u8>, column: &str) -> Result<Layout, String> {
    if top.contains(&0) {
        return Err("it is not UTF-8 text; save it as CSV in UTF-8, or name its `encoding`, such as utf-16le".into());
    }
    let text = |row: ByteRecord| row.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
    let mut candidates = Vec::new();
    for delimiter in delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let rows = csv_reader(top, delimiter).into_byte_records().take(HEADER_ROWS).flatten().map(text);
        candidates.extend(rows.enumerate().map(|(header_row, headings)| Layout { delimiter, header_row, headings }));
    }
    let rank = |layout: &Layout| {
        let filled = layout.headings.iter().rposition(|heading| !heading.trim().is_empty());
        let named = layout.headings.iter().any(|heading| is_like(heading, column));
        std::cmp::Reverse((named, filled))
    };
    let best = candidates.into_iter().min_by_key(rank).ok_or("it is empty")?;
    match find_column(&best.headings, column) {
        Ok(_) => Ok(best),
        Err(_) if best.headings.iter().any(|heading| heading.contains(char::REPLACEMENT_CHARACTER)) => {
            Err(not_utf8(best.header_row as u64 + 1))
        }
        Err(why) => Err(why),
    }
}
