//! The keys of plan files and sender files, from their JSON Schemas, as Markdown.

use loadline_plan::{PlanFile, sender::SenderFile};
use serde_json::Value;

use super::cell;

pub fn of_plans() -> String {
    let opening = "# Plan keys\n\n\
        <!-- Written by `loadline schema --markdown`. Change the comments in the source, not this page. -->\n\n\
        [Plans](../plans.md) explains how they fit together. `NAME` is a name of your own, and `[]` an item of a list.\n";
    Schema::parse(&PlanFile::schema()).page(opening, None)
}

pub fn of_senders() -> String {
    let opening = "# Sender keys\n\n\
        <!-- Written by `loadline schema sender --markdown`. Change the comments in the source, not this page. -->\n\n\
        [Sender files](../senders.md) explains how they fit together. Operations and stacks have the [keys of a plan](plan.md).\n";
    let plan = Schema::parse(&PlanFile::schema());
    Schema::parse(&SenderFile::schema()).page(opening, Some(&plan))
}

struct Schema {
    root: Value,
    /// Each definition that has keys, and the shortest path at which a file can hold it.
    places: Vec<(String, String)>,
}

impl Schema {
    fn parse(text: &str) -> Self {
        let root = serde_json::from_str(text).expect("a schema is JSON");
        let mut schema = Self { root, places: vec![(String::new(), String::new())] };
        let mut next = 0;
        while let Some((name, path)) = schema.places.get(next).cloned() {
            let mut found = Vec::new();
            for (key, value) in keys(schema.definition(&name)) {
                references(value, format!("{path}.{key}").trim_start_matches('.'), &mut found);
            }
            for (name, path) in found {
                if schema.place(&name).is_none() && keys(schema.definition(&name)).next().is_some() {
                    schema.places.push((name, path));
                }
            }
            next += 1;
        }
        schema
    }

    /// The empty name is the file itself.
    fn definition(&self, name: &str) -> &Value {
        if name.is_empty() { &self.root } else { &self.root["definitions"][name] }
    }

    fn place(&self, name: &str) -> Option<&str> {
        self.places.iter().find(|(known, _)| known == name).map(|(_, path)| path.as_str())
    }

    /// What `plan` also has is left to its page.
    fn page(&self, opening: &str, plan: Option<&Self>) -> String {
        let in_plan = |name: &str| plan.filter(|plan| plan.definition(name) == self.definition(name))?.place(name);
        let link = |name: &str| {
            let (file, path) =
                in_plan(name).map(|path| ("plan.md", path)).or(self.place(name).map(|path| ("", path)))?;
            let anchor: String = path.chars().filter(|c| c.is_alphanumeric() || *c == '_').collect();
            Some(format!("[keys]({file}#{})", anchor.to_lowercase()))
        };
        let mut places: Vec<_> = self.places.iter().filter(|(name, _)| in_plan(name).is_none()).collect();
        places.sort_by_key(|(_, path)| path);
        let mut page = opening.to_owned();
        for (name, path) in places {
            let definition = self.definition(name);
            if !path.is_empty() {
                page += &format!("\n## `{path}`\n");
                page.extend(definition["description"].as_str().map(|text| format!("\n{text}\n")));
            }
            page += "\n| Key | Value | Meaning |\n|---|---|---|\n";
            for (key, value) in keys(definition) {
                let is_required = list(&definition["required"]).any(|required| required == key);
                let meaning = format!("{}{}", if is_required { "Required. " } else { "" }, self.meaning(value));
                page += &format!("| `{key}` | {} | {} |\n", self.shape(value, &link), cell(meaning.trim_end()));
            }
        }
        page
    }

    /// A key's own description, or else that of what it holds.
    fn meaning<'a>(&'a self, value: &'a Value) -> &'a str {
        let mut found = Vec::new();
        references(value, "", &mut found);
        let held = found.first().and_then(|(name, _)| self.definition(name)["description"].as_str());
        value["description"].as_str().or(held).unwrap_or_default()
    }

    fn shape(&self, value: &Value, link: &impl Fn(&str) -> Option<String>) -> String {
        if let Some(name) = referred(value) {
            return link(name).unwrap_or_else(|| self.shape(self.definition(name), link));
        }
        let words = list(&value["enum"]).chain(value.get("const")).filter_map(Value::as_str);
        let mut choices: Vec<_> = words.map(|word| format!("`{word}`")).collect();
        choices.extend(alternatives(value).filter(|one| one["type"] != "null").map(|one| self.shape(one, link)));
        let is = |kind: &str| value["type"] == kind || list(&value["type"]).any(|listed| listed == kind);
        match () {
            () if !choices.is_empty() => choices.join(" or "),
            () if is("object") => format!("map of {}", self.shape(&value["additionalProperties"], link)),
            () if is("array") => format!("list of {}", self.shape(&value["items"], link)),
            // A template may stand for a number or a truth value, so those are text too.
            () if is("string") => "text".to_owned(),
            () if is("boolean") => "`true` or `false`".to_owned(),
            () if is("integer") || is("number") => "number".to_owned(),
            () if value.get("not").is_some() => "value".to_owned(),
            () => "any value".to_owned(),
        }
    }
}

fn keys(definition: &Value) -> impl Iterator<Item = (&String, &Value)> {
    definition["properties"].as_object().into_iter().flatten()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn alternatives(value: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|kind| list(&value[kind]))
}

fn referred(value: &Value) -> Option<&str> {
    value["$ref"].as_str()?.strip_prefix("#/definitions/")
}

/// Adds each definition that `value` can hold, with its path.
fn references(value: &Value, path: &str, found: &mut Vec<(String, String)>) {
    found.extend(referred(value).map(|name| (name.to_owned(), path.to_owned())));
    alternatives(value).for_each(|one| references(one, path, found));
    for (keyword, step) in [("additionalProperties", ".NAME"), ("items", "[]")] {
        value.get(keyword).inspect(|inner| references(inner, &format!("{path}{step}"), found));
    }
}
