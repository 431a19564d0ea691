//! One `{{ … }}` with its names resolved, and the values of one run that it reads.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    syntax::FunctionCall,
    value::{RenderError, Value, is_json_number},
};
use crate::{data::Tables, yaml::unknown};

/// A named place in [`Values`], from [`super::Scope::declare`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable(pub(super) usize);

/// What differs between one run of an operation and the next.
#[derive(Debug, Clone)]
pub struct Values {
    number: u64,
    random: fastrand::Rng,
    variables: Vec<Option<Value<'static>>>,
    tables: Option<Tables>,
}

impl Values {
    /// `number` counts runs from 0 and picks the row of each data file. With `seed`, it fixes the random values.
    pub fn new(number: u64, seed: u64) -> Self {
        // Hashed, because the generator's streams for neighbouring seeds are related.
        let random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(number).u64(..) ^ seed).fork();
        Self { number, random, variables: Vec::new(), tables: None }
    }

    pub fn with_tables(self, tables: Option<Tables>) -> Self {
        Self { tables, ..self }
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        if self.variables.len() <= variable.0 {
            self.variables.resize(variable.0 + 1, None);
        }
        self.variables[variable.0] = Some(value.into_owned());
    }

    pub fn get(&self, variable: Variable) -> Option<&Value<'static>> {
        self.variables.get(variable.0)?.as_ref()
    }

    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Origin {
    /// Absent for an environment variable that is not set.
    Constant(Option<Value<'static>>),
    /// A position in [`Tables`], and one among its columns.
    Column(usize, usize),
    Variable(Variable),
    Sequence(i64),
    Uuid,
    Random(i64, i64),
    RandomText(usize),
    Choice(Vec<Value<'static>>),
    Now,
    UnixTime,
}

const RANDOM_TEXT_LIMIT: i64 = 16 << 20;

const FUNCTIONS: [(&str, &str); 7] = [
    ("sequence", "sequence() or sequence(FIRST)"),
    ("uuid", "uuid()"),
    ("random", "random(LOW, HIGH), with whole numbers in that order"),
    ("random_text", "random_text(LENGTH), with a length of at most 16777216"),
    ("choice", "choice('a', 'b', …)"),
    ("now", "now()"),
    ("unix_time", "unix_time()"),
];

impl Origin {
    pub(super) fn is_function(name: &str) -> bool {
        FUNCTIONS.iter().any(|(known, _)| *known == name)
    }

    pub(super) fn function(FunctionCall { name, arguments }: FunctionCall) -> Result<Self, String> {
        let whole: Option<Vec<i64>> = arguments.iter().map(|value| value.as_str().parse().ok()).collect();
        Ok(match (name, whole.as_deref()) {
            ("sequence", Some([])) => Self::Sequence(1),
            ("sequence", Some(&[first])) => Self::Sequence(first),
            ("uuid", Some([])) => Self::Uuid,
            ("random", Some(&[low, high])) if low <= high => Self::Random(low, high),
            ("random_text", Some(&[length @ 0..=RANDOM_TEXT_LIMIT])) => Self::RandomText(length as usize),
            ("choice", _) if !arguments.is_empty() => Self::Choice(arguments),
            ("now", Some([])) => Self::Now,
            ("unix_time", Some([])) => Self::UnixTime,
            _ => {
                let usage =
                    FUNCTIONS.iter().find(|(known, _)| *known == name).map(|(_, usage)| format!("write {usage}"));
                return Err(usage.unwrap_or_else(|| unknown("function", name, FUNCTIONS.map(|(name, _)| name))));
            }
        })
    }

    fn value<'a>(&'a self, values: &'a mut Values) -> Option<Value<'a>> {
        Some(match self {
            Self::Constant(value) => value.as_ref()?.borrowed(),
            Self::Column(table, column) => values.tables.as_ref()?[*table].cell(values.number, *column)?,
            Self::Variable(variable) => values.get(*variable)?.borrowed(),
            Self::Sequence(first) => Value::number(i128::from(*first) + i128::from(values.number)),
            // Not from the seed: a repeated run would reuse identifiers that the target has already stored.
            Self::Uuid => {
                Value::text(uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string())
            }
            Self::Random(low, high) => Value::number(values.random.i64(*low..=*high)),
            Self::RandomText(length) => {
                Value::text((0..*length).map(|_| values.random.alphanumeric()).collect::<String>())
            }
            Self::Choice(choices) => values.random.choice(choices)?.borrowed(),
            Self::Now => Value::text(format!("{:.3}", jiff::Timestamp::now())),
            Self::UnixTime => Value::number(jiff::Timestamp::now().as_second()),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Cast {
    String,
    Number,
    Json,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Term {
    /// As written, for messages.
    pub(super) text: String,
    pub(super) origin: Origin,
    pub(super) default: Option<Value<'static>>,
    pub(super) cast: Option<Cast>,
    /// Goes into a URL or a text body as written.
    pub raw: bool,
    /// The target whose URL the value begins with.
    pub target: Option<String>,
}

impl Term {
    pub(super) fn new(origin: Origin) -> Self {
        Self { text: String::new(), origin, default: None, cast: None, raw: false, target: None }
    }

    pub fn constant(value: Value<'static>) -> Self {
        Self::new(Origin::Constant(Some(value)))
    }

    pub(super) fn filter(&mut self, FunctionCall { name, arguments }: FunctionCall) -> Result<(), String> {
        const FILTERS: [&str; 5] = ["default", "string", "number", "json", "raw"];
        match (name, &arguments[..]) {
            ("default", [value]) => self.default = Some(value.clone()),
            ("string", []) => self.cast = Some(Cast::String),
            ("number", []) => self.cast = Some(Cast::Number),
            ("json", []) => self.cast = Some(Cast::Json),
            ("raw", []) => self.raw = true,
            ("default", _) => return Err("write `default('text')` or `default(7)`".into()),
            _ if FILTERS.contains(&name) => return Err(format!("`{name}` takes no arguments")),
            _ => return Err(unknown("filter", name, FILTERS)),
        }
        Ok(())
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.origin, Origin::Constant(_))
    }

    pub(crate) fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Variable(_))
    }

    pub fn value<'a>(&'a self, values: &'a mut Values) -> Result<Value<'a>, RenderError> {
        self.finish(self.origin.value(values))
    }

    /// Applies the filters.
    pub(super) fn finish<'a>(&'a self, found: Option<Value<'a>>) -> Result<Value<'a>, RenderError> {
        let value = match (found, &self.default) {
            (Some(value), None) => value,
            (Some(value), Some(_)) if !value.as_str().is_empty() && !value.is_null() => value,
            (_, default) => default.as_ref().ok_or(RenderError::Missing)?.borrowed(),
        };
        match (self.cast, value) {
            (Some(Cast::String), Value::Json(text)) => Ok(Value::Text(text)),
            (Some(Cast::Number), Value::Text(text) | Value::Json(text)) => {
                is_json_number(&text).then_some(Value::Json(text)).ok_or(RenderError::NotNumber)
            }
            (Some(Cast::Json), Value::Text(text)) => serde_json::from_str::<&RawValue>(&text)
                .map(|json| Value::from_json(json).into_owned())
                .map_err(|_| RenderError::NotJson),
            (_, value) => Ok(value),
        }
    }
}
