//! A document as one HTML file that needs no script, font or network.

pub(crate) mod axis;
pub(crate) mod bars;
pub(crate) mod chart;
pub(crate) mod thinning;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::document::{Align, Block, Document, Section, Table, Tone};

const STYLE: &str = include_str!("html/style.css");

/// A column with a cell longer than these may wrap.
const PROSE_LENGTH: usize = 32;
const NUMBER_LENGTH: usize = 20;

pub fn render(document: &Document) -> String {
    let answer = &document.answer;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (document.title) " · " (answer.headline) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    p.brand { "Loadline" }
                    p.subject { (document.title) }
                    p.context { (document.context.join(" · ")) }
                }
                main {
                    section.answer.(class(document.tone)) {
                        (headline(&answer.headline))
                        (facts(&answer.rows))
                        @if !answer.advice.is_empty() {
                            ul { @for advice in &answer.advice { li { (prose(advice)) } } }
                        }
                    }
                    @for each in &document.sections { (section(each)) }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    }
}

/// A closing remark in brackets, such as what was measured, is set smaller than the verdict.
fn headline(text: &str) -> Markup {
    let (verdict, remark) = text.split_at(text.find(" (").filter(|_| text.ends_with(')')).unwrap_or(text.len()));
    html! { h1 { (prose(verdict)) @if !remark.is_empty() { small { (prose(remark)) } } } }
}

/// Messages quote names in backticks, which a page sets as code.
fn prose(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return html! { (text) };
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn section(section: &Section) -> Markup {
    html! {
        section {
            h2 { (section.title) }
            @for block in &section.blocks {
                @match block {
                    Block::Note(text) => p.note { (prose(text)) },
                    Block::Facts(rows) => (facts(rows)),
                    Block::Table(rows) => (table(rows)),
                    Block::Code(code) => pre { code { (code) } },
                    Block::Figure(figure) => (figure),
                }
            }
        }
    }
}

fn facts(rows: &[(String, String)]) -> Markup {
    html! {
        @if !rows.is_empty() {
            dl { @for (name, value) in rows { dt { (name) } dd { (prose(value)) } } }
        }
    }
}

fn table(table: &Table) -> Markup {
    let is_over = |length, column: usize| table.rows.iter().any(|row| row[column].text.chars().count() > length);
    let kind = |(column, (_, align)): (usize, &(String, Align))| match align {
        Align::Right if is_over(NUMBER_LENGTH, column) => "number long",
        Align::Right => "number",
        Align::Left if is_over(PROSE_LENGTH, column) => "prose",
        Align::Left => "word",
    };
    let kinds: Vec<_> = table.columns.iter().enumerate().map(kind).collect();
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for ((name, _), kind) in table.columns.iter().zip(&kinds) { th.(kind) { (name) } } } }
                tbody {
                    @for row in &table.rows {
                        tr { @for (cell, kind) in row.iter().zip(&kinds) { td.(kind).(class(cell.tone)) { (prose(&cell.text)) } } }
                    }
                }
            }
        }
    }
}
