//! A document as plain text in columns.

use unicode_width::UnicodeWidthStr;

use crate::{
    Answer,
    document::{Align, Block, Document, one_line},
};

/// An answer alone, set apart from the progress above it.
pub fn answer(answer: &Answer) -> String {
    let parts = [answer.headline.clone(), facts(&answer.rows), answer.advice.join("\n")];
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!("\n{part}\n")).collect()
}

pub fn render(document: &Document) -> String {
    let answer = &document.answer;
    let mut parts = vec![[answer.headline.clone(), facts(&answer.rows)].join("\n").trim_end().to_owned()];
    for section in document.sections.iter().filter(|section| section.has_text()) {
        let blocks = section.blocks.iter().filter_map(block);
        parts.push(std::iter::once(one_line(&section.title)).chain(blocks).collect::<Vec<_>>().join("\n"));
    }
    parts.push(answer.advice.join("\n"));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn block(block: &Block) -> Option<String> {
    match block {
        Block::Note(text) | Block::Code(text) => Some(format!("  {}", one_line(text))),
        Block::Facts(rows) => Some(facts(rows)),
        Block::Table(table) => {
            let (header, aligns): (Vec<_>, Vec<_>) =
                table.columns.iter().map(|(name, align)| (&**name, *align)).unzip();
            let rows = table.rows.iter().map(|row| row.iter().map(|cell| &*cell.text).collect());
            Some(columns(&aligns, std::iter::once(header).chain(rows)))
        }
        Block::Figure(_) => None,
    }
}

fn facts(rows: &[(String, String)]) -> String {
    columns(&[Align::Left; 2], rows.iter().map(|(name, value)| vec![&**name, &**value]))
}

fn columns<'a>(aligns: &[Align], rows: impl Iterator<Item = Vec<&'a str>>) -> String {
    let rows: Vec<Vec<_>> = rows.map(|row| row.into_iter().map(one_line).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..aligns.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(aligns).zip(&widths).map(|((text, align), width)| {
            let padding = " ".repeat(width - text.width());
            if *align == Align::Left { format!("  {text}{padding}") } else { format!("  {padding}{text}") }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
