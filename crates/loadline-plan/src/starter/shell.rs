//! Splits a pasted command as bash would, with the `$'…'` quoting that browsers use. Nothing is expanded or run.

use std::{iter::Peekable, str::Chars};

const UNCLOSED: &str = "a quote is never closed; paste the whole command";

pub fn split(command: &str) -> Result<Vec<String>, String> {
    if command.trim_start().starts_with("curl ^\"") || command.starts_with("curl.exe") {
        return Err("this command is for Windows cmd; in the browser, choose \"Copy as cURL (bash)\"".into());
    }
    let command = command.replace("\\\r\n", "\\\n");
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut chars = command.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' if chars.next_if_eq(&'\n').is_some() => {}
            c if c.is_whitespace() => words.extend(word.take()),
            '\\' => word.get_or_insert_default().extend(chars.next()),
            '\'' => quoted(&mut chars, '\'', word.get_or_insert_default(), |_, word| word.push('\\'))?,
            '"' => quoted(&mut chars, '"', word.get_or_insert_default(), double_quoted_escape)?,
            '$' if chars.next_if_eq(&'\'').is_some() => {
                quoted(&mut chars, '\'', word.get_or_insert_default(), c_escape)?
            }
            '|' | ';' | '>' if word.is_none() => return Err("paste one curl command, without what follows it".into()),
            c => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Ok(words)
}

type Input<'a> = Peekable<Chars<'a>>;

fn quoted(chars: &mut Input, end: char, word: &mut String, escape: fn(&mut Input, &mut String)) -> Result<(), String> {
    loop {
        match chars.next().ok_or(UNCLOSED)? {
            c if c == end => return Ok(()),
            '\\' => escape(chars, word),
            c => word.push(c),
        }
    }
}

fn double_quoted_escape(chars: &mut Input, word: &mut String) {
    match chars.next_if(|c| "\"\\$`\n".contains(*c)) {
        Some('\n') => {}
        escaped => word.push(escaped.unwrap_or('\\')),
    }
}

fn c_escape(chars: &mut Input, word: &mut String) {
    let (radix, most) = match chars.next_if(|c| !c.is_digit(8)) {
        None => (8, 3),
        Some('x') => (16, 2),
        Some('u') => (16, 4),
        Some('U') => (16, 8),
        Some('n') => return word.push('\n'),
        Some('r') => return word.push('\r'),
        Some('t') => return word.push('\t'),
        Some(c @ ('\\' | '\'' | '"' | '?')) => return word.push(c),
        Some(c) => return word.extend(['\\', c]),
    };
    let digits: String = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))).take(most).collect();
    word.push(u32::from_str_radix(&digits, radix).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER));
}
