//! The names that a template may use at one place in a file.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use serde_json::value::RawValue;

use super::{
    Escape, Piece, Term, Value, Variable,
    syntax::{self, Expression, Fragment, Operand},
    term::Origin,
};
use crate::{
    data::{DataFile, DataSpec, DataTable, Tables},
    http::Target,
    input::{self, BODY_LIMIT_MIB},
    yaml::{At, Map, Node, YamlError, YamlFile, unknown},
};

/// Looks up `env.NAME`.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

const GROUPS: [&str; 3] = ["env", "targets", "params"];

/// A clone is an inner scope: what is added to it is not seen outside.
#[derive(Clone)]
pub struct Scope<'a> {
    source: &'a YamlFile,
    environment: Environment<'a>,
    targets: Rc<BTreeMap<String, Rc<Target<'a>>>>,
    data: Rc<BTreeMap<String, Rc<DataFile>>>,
    params: BTreeMap<String, Rc<Term>>,
    /// Further names of the form `group.member`, which a stack defines.
    groups: Rc<BTreeMap<&'static str, BTreeMap<String, String>>>,
    variables: Vec<String>,
    done: Rc<RefCell<Done>>,
}

/// Work that is not repeated when several scenarios use one operation.
#[derive(Default)]
struct Done {
    files: HashMap<String, Bytes>,
    checked_columns: HashSet<(usize, String, Escape)>,
    used_params: BTreeSet<String>,
    tables: Vec<Arc<DataTable>>,
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a YamlFile, environment: Environment<'a>) -> Self {
        Self {
            source,
            environment,
            targets: Rc::default(),
            data: Rc::default(),
            params: BTreeMap::new(),
            groups: Rc::default(),
            variables: Vec::new(),
            done: Rc::default(),
        }
    }

    pub fn source(&self) -> &'a YamlFile {
        self.source
    }

    pub fn environment(&self, name: &str) -> Option<String> {
        (self.environment)(name)
    }

    pub(crate) fn add_target(&mut self, name: &str, target: Target<'a>) {
        Rc::make_mut(&mut self.targets).insert(name.into(), Rc::new(target));
    }

    /// Makes a service a target. Without a `url`, a target that the file defines keeps its own.
    pub fn point_target(&mut self, name: &str, url: Option<String>, otherwise: &str) {
        let known = self.target(name);
        let url = url.or(known.map(|target| target.url.clone())).unwrap_or(otherwise.to_owned());
        self.add_target(name, Target { url, spec: known.and_then(|target| target.spec) });
    }

    pub fn add_group(&mut self, group: &'static str, members: BTreeMap<String, String>) {
        Rc::make_mut(&mut self.groups).insert(group, members);
    }

    pub fn target(&self, name: &str) -> Option<&Target<'a>> {
        self.targets.get(name).map(Rc::as_ref)
    }

    /// Lets templates use `NAME.COLUMN`.
    pub fn add_data(&mut self, files: &Map<DataSpec>) -> Result<(), YamlError> {
        for (name, spec) in files.iter() {
            self.check_name(name.text())?;
            let file = spec.compile(self)?;
            Rc::make_mut(&mut self.data).insert(name.value.clone(), Rc::new(file));
        }
        Ok(())
    }

    /// Sets parameters, replacing any of the same name.
    pub fn add_params(&mut self, params: &Map<At<Node>>) -> Result<(), YamlError> {
        params.iter().try_for_each(|(name, value)| self.add_param(&name.value, value))
    }

    pub fn add_param(&mut self, name: &str, node: &At<Node>) -> Result<(), YamlError> {
        // Parameters cannot use each other, so their order does not matter and their size cannot multiply.
        let outer = Self { params: BTreeMap::new(), ..self.clone() };
        let json: Box<RawValue> = outer.constant_json(node.as_ref())?;
        let mut term = Term::constant(Value::from_json(&json).into_owned());
        // A parameter that begins with a target stands for that target.
        if let Node::Text(text) = &node.value
            && let Some(Piece::Term(first)) = outer.pieces(node.span.holding(text))?.into_iter().next()
        {
            (term.raw, term.target) = (first.target.is_some(), first.target);
        }
        self.params.insert(name.into(), Rc::new(term));
        Ok(())
    }

    /// Sets a parameter to text that did not come from the file, and so is not read as a template.
    pub fn set_param(&mut self, name: &str, text: &str) {
        self.params.insert(name.into(), Rc::new(Term::constant(Value::text(text.to_owned()))));
    }

    /// Refuses a parameter that no template so far has used. Misspelt, it would leave a default in force unnoticed.
    pub fn check_param_is_used(&self, name: At<&str>) -> Result<(), YamlError> {
        let used = &self.done.borrow().used_params;
        match used.contains(name.value) {
            true => Ok(()),
            false if used.is_empty() => Err(name.error(format!("nothing uses `params.{}`", name.value))),
            false => Err(name.error(unknown("parameter", name.value, used))),
        }
    }

    /// Lets later templates use `{{ name }}`. Declaring a name again gives the same variable.
    pub fn declare(&mut self, name: &str) -> Variable {
        Variable(self.variables.iter().position(|known| known == name).unwrap_or_else(|| {
            self.variables.push(name.into());
            self.variables.len() - 1
        }))
    }

    /// Refuses a name of the user's that a template could not refer to.
    pub fn check_name(&self, name: At<&str>) -> Result<(), YamlError> {
        if !syntax::is_name(name.value) {
            Err(name.error("a name begins with a letter and holds only letters, digits, `_` and `-`"))
        } else if GROUPS.contains(&name.value)
            || self.groups.contains_key(name.value)
            || self.data.contains_key(name.value)
        {
            Err(name.error(format!("templates already use the name `{}`; choose another", name.value)))
        } else {
            Ok(())
        }
    }

    /// The bytes of a file that the source names.
    pub fn read(&self, path: At<&str>) -> Result<Bytes, YamlError> {
        let name = self.constant(path)?;
        if let Some(bytes) = self.done.borrow().files.get(&name) {
            return Ok(bytes.clone());
        }
        let bytes = input::read(&self.source.beside(&name), BODY_LIMIT_MIB).map_err(|why| path.error(why))?;
        Ok(self.done.borrow_mut().files.entry(name).or_insert(bytes).clone())
    }

    /// Those that templates have used so far.
    pub fn tables(&self) -> Option<Tables> {
        Some(self.done.borrow().tables[..].into()).filter(|tables: &Tables| !tables.is_empty())
    }

    pub(super) fn table(&self, position: usize) -> Arc<DataTable> {
        self.done.borrow().tables[position].clone()
    }

    fn position_of(&self, table: Arc<DataTable>) -> usize {
        let tables = &mut self.done.borrow_mut().tables;
        tables.iter().position(|known| Arc::ptr_eq(known, &table)).unwrap_or_else(|| {
            tables.push(table);
            tables.len() - 1
        })
    }

    pub(super) fn is_first_use(&self, table: usize, term: &str, escape: Escape) -> bool {
        self.done.borrow_mut().checked_columns.insert((table, term.into(), escape))
    }

    pub fn pieces<'t>(&self, text: At<&'t str>) -> Result<Vec<Piece<'t>>, YamlError> {
        let piece = |token| match token {
            Fragment::Text(text) => Ok(Piece::Text(text)),
            Fragment::Expression(expression) => self.resolve(expression).map(Piece::Term),
        };
        syntax::parse(text.value).and_then(|tokens| tokens.into_iter().map(piece).collect()).map_err(|e| text.error(e))
    }

    fn resolve(&self, Expression { text, head, filters }: Expression) -> Result<Term, String> {
        let mut term = match &head {
            Operand::Literal(value) => Term { raw: true, ..Term::constant(value.clone()) },
            Operand::Name(name) => self.variable(name)?,
            Operand::Member(group, member) => self.member(group, member)?,
            Operand::Call(call) => Term::new(Origin::function(call.clone())?),
        };
        term.text = text.into();
        filters.into_iter().try_for_each(|filter| term.filter(filter))?;
        match (head, &term.origin, &term.default) {
            (Operand::Member("env", name), Origin::Constant(None), None) => {
                Err(format!("the environment variable {name} is not set; set it, or write `env.{name} | default('…')`"))
            }
            (Operand::Member(_, name), Origin::Constant(None), None) => {
                Err(unknown("parameter", &name, self.params.keys()))
            }
            _ => Ok(term),
        }
    }

    fn variable(&self, name: &str) -> Result<Term, String> {
        match self.variables.iter().position(|known| known == name) {
            Some(index) => Ok(Term::new(Origin::Variable(Variable(index)))),
            None if Origin::is_function(name) => Err(format!("`{name}` is a function; write `{name}(…)`")),
            None if self.params.contains_key(name) => Err(format!("`{name}` is a parameter; write `params.{name}`")),
            None if self.targets.contains_key(name) => Err(format!("`{name}` is a target; write `targets.{name}`")),
            None if self.data.contains_key(name) => Err(format!("`{name}` is a data file; write `{name}.COLUMN`")),
            None if self.variables.is_empty() => {
                Err(format!("unknown variable `{name}`; capture it in an earlier step, or set it in `vars`"))
            }
            None => Err(unknown("variable", name, &self.variables)),
        }
    }

    fn member(&self, group: &str, member: &str) -> Result<Term, String> {
        match group {
            "env" => Ok(Term { raw: true, ..Term::new(Origin::Constant((self.environment)(member).map(Value::text))) }),
            "params" => {
                self.done.borrow_mut().used_params.insert(member.into());
                Ok(self.params.get(member).map_or(Term::new(Origin::Constant(None)), |term| Term::clone(term)))
            }
            "targets" => {
                let target = self.target(member).ok_or_else(|| unknown("target", member, self.targets.keys()))?;
                Ok(Term { raw: true, target: Some(member.into()), ..Term::constant(Value::text(target.url.clone())) })
            }
            _ if self.groups.contains_key(group) => {
                let members = &self.groups[group];
                let text = members.get(member).ok_or_else(|| unknown("name", member, members.keys()))?;
                Ok(Term { raw: true, ..Term::constant(Value::text(text.clone())) })
            }
            _ => match self.data.get(group) {
                Some(file) => file
                    .column(member)
                    .map(|(table, column)| Term::new(Origin::Column(self.position_of(table), column))),
                None => Err(unknown("name", group, self.data.keys().map(String::as_str).chain(GROUPS))),
            },
        }
    }
}
