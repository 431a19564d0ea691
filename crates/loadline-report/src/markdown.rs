//! A document as GitHub-flavoured Markdown.

use crate::document::{Align, Block, Document, Table, one_line};

pub fn render(document: &Document) -> String {
    let mut parts = vec![
        format!("# {}", escape(&document.title)),
        escape(&document.context.join(" · ")),
        format!("**{}**", escape(document.answer.headline.trim())),
        facts(&document.answer.rows),
    ];
    parts.extend(document.answer.advice.iter().map(|advice| format!("> {}", escape(advice))));
    for section in document.sections.iter().filter(|section| section.has_text()) {
        parts.push(format!("## {}", escape(&section.title)));
        parts.extend(section.blocks.iter().map(block));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn block(block: &Block) -> String {
    match block {
        Block::Note(text) => escape(text),
        Block::Facts(rows) => facts(rows),
        Block::Table(rows) => table(rows),
        Block::Figure(_) => String::new(),
        Block::Code(code) => {
            let longest_run = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest_run.max(2) + 1);
            format!("{fence}\n{code}\n{fence}")
        }
    }
}

fn facts(rows: &[(String, String)]) -> String {
    let lines: Vec<_> = rows.iter().map(|(name, value)| format!("- {}: {}", escape(name), escape(value))).collect();
    lines.join("\n")
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = |align| if align == Align::Left { "---" } else { "--:" };
    let mut lines = vec![
        line(table.columns.iter().map(|(name, _)| escape(name)).collect()),
        line(table.columns.iter().map(|(_, align)| rule(*align).to_owned()).collect()),
    ];
    lines.extend(table.rows.iter().map(|row| line(row.iter().map(|cell| escape(&cell.text)).collect())));
    lines.join("\n")
}

/// Keeps text from becoming markup. An underscore inside a word means nothing, so it stays as it is.
fn escape(text: &str) -> String {
    let characters: Vec<char> = one_line(text).trim().chars().collect();
    let in_word = |index: usize| characters.get(index).is_some_and(|c| c.is_alphanumeric());
    let ends_marker = |index: usize| characters.get(index + 1).is_none_or(|next| *next == ' ' || *next == '-');
    let digits = characters.iter().take_while(|c| c.is_ascii_digit()).count();
    let mut escaped = String::new();
    for (index, &c) in characters.iter().enumerate() {
        let special = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '~' | '$' => true,
            '_' => !(index > 0 && in_word(index - 1) && in_word(index + 1)),
            '-' | '+' => index == 0 && ends_marker(index),
            '.' | ')' => index > 0 && index == digits && ends_marker(index),
            _ => false,
        };
        if special {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
