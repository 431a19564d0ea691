//! A document as plain text in columns.

use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use crate::{
    Answer,
    document::{Align, Block, Document, one_line},
};

/// With less room than this, the terminal is left to break the lines.
const NARROWEST_COLUMN: usize = 24;

/// An answer alone, set apart from the progress above it. Given a width, lines break between words, and values keep
/// to their column.
pub fn answer(answer: &Answer, width: Option<usize>) -> String {
    let fill = |text: &str, indent: usize| {
        let Some(width) = width.filter(|width| *width >= indent + NARROWEST_COLUMN) else { return text.to_owned() };
        let margin = " ".repeat(indent);
        let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation).break_words(false);
        textwrap::fill(text, options.subsequent_indent(&margin))
    };
    let names = answer.rows.iter().map(|(name, _)| name.width()).max().unwrap_or(0);
    let parts = [
        vec![fill(&answer.headline, 0)],
        facts(&answer.rows).lines().map(|row| fill(row, names + 4)).collect(),
        answer.advice.iter().map(|advice| fill(advice, 0)).collect(),
    ];
    parts.iter().filter(|lines| !lines.is_empty()).map(|lines| format!("\n{}\n", lines.join("\n"))).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_keeps_to_its_column() {
        let mut long = Answer::new("Passed");
        long.row("Why", "the backlog kept growing, so try --max-rate");
        assert_eq!(answer(&long, None), "\nPassed\n\n  Why  the backlog kept growing, so try --max-rate\n");
        assert_eq!(answer(&long, Some(45)), "\nPassed\n\n  Why  the backlog kept growing, so try\n       --max-rate\n");
    }
}
