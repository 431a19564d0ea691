//! The grammar of templates: text with `{{ name }}`, `{{ call(1, 2) }}` and `{{ name | filter }}`.

use super::value::{Value, is_json_number};

pub enum Fragment<'a> {
    Text(&'a str),
    Expression(Expression<'a>),
}

pub struct Expression<'a> {
    /// As written, without the braces.
    pub text: &'a str,
    pub head: Operand<'a>,
    pub filters: Vec<FunctionCall<'a>>,
}

pub enum Operand<'a> {
    Literal(Value<'static>),
    Name(&'a str),
    /// `group.member` or `group['member']`.
    Member(&'a str, String),
    Call(FunctionCall<'a>),
}

#[derive(Clone)]
pub struct FunctionCall<'a> {
    pub name: &'a str,
    pub arguments: Vec<Value<'static>>,
}

pub fn parse(mut text: &str) -> Result<Vec<Fragment<'_>>, String> {
    let mut tokens = Vec::new();
    while let Some((before, after)) = text.split_once("{{") {
        let mut parser = Parser(after);
        let (head, filters) = parser.expression().map_err(|expected| {
            let found: String = parser.0.chars().take(12).collect();
            let found = if found.is_empty() { "the end".into() } else { format!("`{found}`") };
            format!("expected {expected} at {found} in this template; for plain braces write {{{{ '{{{{' }}}}")
        })?;
        let written = after[..after.len() - parser.0.len() - 2].trim();
        tokens.extend([Fragment::Text(before), Fragment::Expression(Expression { text: written, head, filters })]);
        text = parser.0;
    }
    tokens.push(Fragment::Text(text));
    tokens.retain(|token| !matches!(token, Fragment::Text("")));
    Ok(tokens)
}

pub fn is_name(text: &str) -> bool {
    Parser(text).name() == Ok(text)
}

/// What is left to read. An error is what was expected there.
struct Parser<'a>(&'a str);

type Parsed<T> = Result<T, &'static str>;

impl<'a> Parser<'a> {
    fn expression(&mut self) -> Parsed<(Operand<'a>, Vec<FunctionCall<'a>>)> {
        let head = self.head()?;
        let mut filters = Vec::new();
        while self.eat("|") {
            filters.push(FunctionCall { name: self.name()?, arguments: self.arguments()?.unwrap_or_default() });
        }
        self.eat("}}").then_some((head, filters)).ok_or("`}}`")
    }

    fn head(&mut self) -> Parsed<Operand<'a>> {
        let Ok(name) = self.name() else {
            return self.literal().map(Operand::Literal).map_err(|_| "a name");
        };
        if self.eat(".") {
            Ok(Operand::Member(name, Some(self.word("_-")).filter(|word| !word.is_empty()).ok_or("a name")?.into()))
        } else if self.eat("[") {
            let member = self.literal()?.as_str().into();
            self.eat("]").then_some(Operand::Member(name, member)).ok_or("`]`")
        } else {
            Ok(self
                .arguments()?
                .map_or(Operand::Name(name), |arguments| Operand::Call(FunctionCall { name, arguments })))
        }
    }

    fn arguments(&mut self) -> Parsed<Option<Vec<Value<'static>>>> {
        if !self.eat("(") {
            return Ok(None);
        }
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() && !self.eat(",") {
                return Err("`,` or `)`");
            }
            arguments.push(self.literal()?);
        }
        Ok(Some(arguments))
    }

    fn literal(&mut self) -> Parsed<Value<'static>> {
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) {
            let (text, rest) = self.0.split_once(quote).ok_or("a closing quote")?;
            self.0 = rest;
            return Ok(Value::text(text.to_owned()));
        }
        let start = self.0;
        let word = self.word("-+.");
        if is_json_number(word) || matches!(word, "true" | "false" | "null") {
            return Ok(Value::Json(word.to_owned().into()));
        }
        self.0 = start;
        Err("a number or text in quotes")
    }

    fn name(&mut self) -> Parsed<&'a str> {
        let starts_well = self.0.trim_start().starts_with(|c: char| c.is_alphabetic() || c == '_');
        starts_well.then(|| self.word("_-")).ok_or("a name")
    }

    fn word(&mut self, symbols: &str) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && !symbols.contains(c)).unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }
}
