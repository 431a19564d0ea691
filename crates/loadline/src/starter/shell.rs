//! Splits a pasted command as bash would, with the `$'…'` quoting that browsers use. Nothing is expanded or run.

use std::{iter::Peekable, str::Chars};

const UNCLOSED: &str = "a quote is never closed; paste the whole command";
const VARIABLE: &str =
    "the command uses a shell variable; put `loadline init` before it in that shell, or fill in the value";

pub fn split(command: &str) -> Result<Vec<String>, String> {
    if command.trim_start().starts_with("curl ^\"") || command.starts_with("curl.exe") {
        return Err("this command is for Windows cmd; in the browser, choose \"Copy as cURL (bash)\"".into());
    }
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut chars = command.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' if skip_line_break(&mut chars) => {}
            c if c.is_whitespace() => words.extend(word.take()),
            '\\' => word.get_or_insert_default().extend(chars.next()),
            '\'' => quoted(&mut chars, '\'', word.get_or_insert_default(), |_, word| word.push('\\'))?,
            '"' => quoted(&mut chars, '"', word.get_or_insert_default(), double_quoted_escape)?,
            '$' if chars.next_if_eq(&'\'').is_some() => {
                quoted(&mut chars, '\'', word.get_or_insert_default(), c_escape)?
            }
            '$' if starts_variable(&mut chars) => return Err(VARIABLE.into()),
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
            '$' if end == '"' && starts_variable(chars) => return Err(VARIABLE.into()),
            c => word.push(c),
        }
    }
}

fn starts_variable(chars: &mut Input) -> bool {
    chars.peek().is_some_and(|c| c.is_ascii_alphabetic() || "_{(".contains(*c))
}

fn double_quoted_escape(chars: &mut Input, word: &mut String) {
    if !skip_line_break(chars) {
        word.push(chars.next_if(|c| "\"\\$`".contains(*c)).unwrap_or('\\'));
    }
}

/// After a backslash. A command that was copied on Windows has CRLF there.
fn skip_line_break(chars: &mut Input) -> bool {
    if chars.clone().take(2).eq(['\r', '\n']) {
        chars.next();
    }
    chars.next_if_eq(&'\n').is_some()
}

fn c_escape(chars: &mut Input, word: &mut String) {
    let Some(code) = numeric_escape(chars) else {
        return match chars.next() {
            Some('n') => word.push('\n'),
            Some('r') => word.push('\r'),
            Some('t') => word.push('\t'),
            Some(c @ ('\\' | '\'' | '"' | '?')) => word.push(c),
            other => word.extend(['\\'].into_iter().chain(other)),
        };
    };
    // One character may take several escapes: UTF-8 bytes as bash reads them, or UTF-16 units as browsers write them.
    let (mut ahead, mut codes) = (chars.clone(), vec![code]);
    while codes.len() < 4 && ahead.next() == Some('\\') {
        let Some(next) = numeric_escape(&mut ahead) else { break };
        codes.push(next);
        let bytes = codes.iter().map(|&code| u8::try_from(code).ok()).collect::<Option<Vec<_>>>();
        let units = codes.iter().map(|&code| u16::try_from(code).ok()).collect::<Option<Vec<_>>>();
        let texts =
            [bytes.and_then(|it| String::from_utf8(it).ok()), units.and_then(|it| String::from_utf16(&it).ok())];
        if let Some(text) = texts.into_iter().flatten().find(|text| text.chars().count() == 1) {
            *chars = ahead;
            return word.push_str(&text);
        }
    }
    word.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
}

/// The number after a backslash, as in `351`, `xe9` or `u00e9`.
fn numeric_escape(chars: &mut Input) -> Option<u32> {
    let (radix, most) = match chars.next_if(|c| "xuU".contains(*c)) {
        None => (8, 3),
        Some('x') => (16, 2),
        Some('u') => (16, 4),
        Some(_) => (16, 8),
    };
    let digits: String = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))).take(most).collect();
    u32::from_str_radix(&digits, radix).ok()
}
