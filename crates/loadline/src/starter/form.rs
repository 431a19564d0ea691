//! The parts of a multipart body, as curl's `-F` and `--form-string` give them.

use std::path::{Path, PathBuf};

use loadline_config::{PlanError, input};

/// The most that `-F name=<FILE` copies into a plan.
const TEXT_LIMIT_MIB: u64 = 1;

pub struct FormPart {
    pub name: String,
    pub content: Content,
    pub filename: Option<String>,
    pub content_type: Option<String>,
}

pub enum Content {
    Text(String),
    /// Absolute, since the plan may be written anywhere.
    File(PathBuf),
}

fn refusal(why: impl std::fmt::Display) -> PlanError {
    PlanError::flag("-F", why.to_string())
}

impl FormPart {
    /// `NAME=TEXT`, in which nothing is special.
    pub fn literal(field: &str) -> Result<Self, PlanError> {
        let (name, text) = field.split_once('=').ok_or_else(|| refusal("write NAME=TEXT or NAME=@FILE"))?;
        Ok(Self { name: name.into(), content: Content::Text(text.into()), filename: None, content_type: None })
    }

    /// `NAME=TEXT`, `NAME=@FILE` or `NAME=<FILE`, and then any of `;type=` and `;filename=`.
    pub fn parse(field: &str) -> Result<Self, PlanError> {
        let mut part = Self::literal(field)?;
        let value = &field[part.name.len() + 1..];
        let (first, mut rest) = word(value.strip_prefix(['@', '<']).unwrap_or(value));
        part.content = match value.chars().next() {
            Some('@' | '<') if first == "-" => return Err(refusal("a plan cannot read standard input; name a file")),
            Some('@') => Content::File(std::path::absolute(first).map_err(refusal)?),
            Some('<') => Content::Text(input::read_text(Path::new(&first), TEXT_LIMIT_MIB).map_err(refusal)?),
            _ => Content::Text(first),
        };
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=').unwrap_or((rest, ""));
            let (key, (value, next)) = (key.trim(), word(after));
            match (key, &mut part.content_type) {
                ("type", _) => part.content_type = Some(value),
                ("filename", _) => part.filename = Some(value),
                // A parameter of the type, such as its charset.
                (_, Some(kind)) if !["headers", "encoder"].contains(&key) => *kind += &format!(";{key}={value}"),
                _ => return Err(refusal("only `type=` and `filename=` may follow a `;`; for text, use --form-string")),
            }
            rest = next;
        }
        Ok(part)
    }
}

/// The text up to a semicolon, or within double quotes, and what follows the semicolon.
fn word(text: &str) -> (String, &str) {
    if let Some(quoted) = text.trim_start().strip_prefix('"') {
        let (mut word, mut chars) = (String::new(), quoted.chars());
        while let Some(c) = chars.next() {
            match c {
                '"' => return (word, chars.as_str().split_once(';').map_or("", |(_, rest)| rest)),
                '\\' if chars.as_str().starts_with(['"', '\\']) => word.extend(chars.next()),
                c => word.push(c),
            }
        }
    }
    let (word, rest) = text.split_once(';').unwrap_or((text, ""));
    (word.trim().into(), rest)
}
