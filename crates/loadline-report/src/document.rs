//! What a report says, apart from how it is printed. Every string is plain text, which each format escapes.

use maud::Markup;

use crate::answer::Answer;

#[derive(Debug, Clone)]
pub struct Document {
    /// What was measured.
    pub title: String,
    /// Short facts under the title, such as the profile and the date.
    pub context: Vec<String>,
    pub tone: Tone,
    pub answer: Answer,
    pub sections: Vec<Section>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Doubtful,
    Bad,
}

#[derive(Debug, Clone)]
pub struct Section {
    pub title: String,
    pub blocks: Vec<Block>,
}

impl Section {
    /// Drops tables that have no rows, and is `None` if that leaves nothing to show.
    pub fn of(title: impl Into<String>, blocks: impl IntoIterator<Item = Block>) -> Option<Self> {
        let empty = |block: &Block| matches!(block, Block::Table(table) if table.rows.is_empty());
        let blocks: Vec<_> = blocks.into_iter().filter(|block| !empty(block)).collect();
        blocks.iter().any(|block| !matches!(block, Block::Note(_))).then(|| Self { title: title.into(), blocks })
    }

    /// False for a section of figures and remarks on them, which a text format leaves out.
    pub fn has_text(&self) -> bool {
        self.blocks.iter().any(|block| !matches!(block, Block::Note(_) | Block::Figure(_)))
    }
}

#[derive(Debug, Clone)]
pub enum Block {
    /// A remark on the blocks beside it.
    Note(String),
    Facts(Vec<(String, String)>),
    Table(Table),
    Code(String),
    /// Shown only in a page.
    Figure(Markup),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub columns: Vec<(String, Align)>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// The columns at `text` are set to the left. The others hold numbers.
    pub fn new(names: &[impl AsRef<str>], text: &[usize], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let align = |index| if text.contains(&index) { Align::Left } else { Align::Right };
        Self {
            columns: names.iter().enumerate().map(|(index, name)| (name.as_ref().to_owned(), align(index))).collect(),
            rows: rows.into_iter().collect(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

impl Cell {
    pub fn toned(text: impl Into<String>, tone: Tone) -> Self {
        Self { text: text.into(), tone }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::toned(text, Tone::Plain)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Missing is a dash, never 0.
impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Self {
        text.map_or_else(|| "–".into(), Self::from)
    }
}

/// Line breaks, terminal escapes and whatever else XML forbids become spaces.
pub fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}
