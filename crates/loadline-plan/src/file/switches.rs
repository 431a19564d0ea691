//! The `switches` section: text that depends on an environment variable.

use std::collections::BTreeMap;

use loadline_config::{
    template::Scope,
    yaml::{At, Map, Text, YamlError, unknown},
};
use schemars::JsonSchema;
use serde::Deserialize;

/// One switch can use another, so without a limit their size could multiply.
const LENGTH_LIMIT: usize = 4096;

/// Chooses a text by the value of a variable. Only the chosen text is read as a template.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchSpec {
    /// `env.NAME`, or `switches.NAME` for an earlier switch.
    by: At<String>,
    /// The text for each value.
    #[serde(default)]
    cases: Map<Text>,
    /// The text when the variable is not set. By default it then counts as empty.
    unset: Option<Text>,
    /// The text for any other value. Without it such a value is refused, or with no `cases` is used as it is.
    otherwise: Option<Text>,
}

impl SwitchSpec {
    fn choose(&self, earlier: &BTreeMap<String, String>, scope: &Scope) -> Result<String, YamlError> {
        let value = match self.by.value.split_once('.') {
            Some(("env", name)) => scope.environment(name),
            Some(("switches", name)) => match earlier.get(name) {
                None => return Err(self.by.error(unknown("earlier switch", name, earlier.keys()))),
                known => known.cloned(),
            },
            _ => return Err(self.by.error("write `env.NAME` or `switches.NAME`, without braces")),
        };
        let (unset, value) = (self.unset.as_ref().filter(|_| value.is_none()), value.unwrap_or_default());
        match unset.or(self.cases.get(&value)).or(self.otherwise.as_ref()) {
            Some(text) => scope.constant(text.text()),
            None if self.cases.is_empty() => Ok(value),
            None => {
                let known = self.cases.keys().filter(|case| !case.is_empty());
                Err(self.by.error(unknown(&format!("value of {}", self.by.value), &value, known)))
            }
        }
    }
}

/// Lets templates use `switches.NAME`.
pub fn add_switches(switches: &Map<SwitchSpec>, scope: &mut Scope) -> Result<(), YamlError> {
    let mut chosen = BTreeMap::new();
    for (number, (name, spec)) in switches.iter().enumerate() {
        let text = spec.choose(&chosen, scope)?;
        if text.len() > LENGTH_LIMIT || number == 256 {
            return Err(name.error(format!("a plan has at most 256 switches, of {LENGTH_LIMIT} bytes each")));
        }
        chosen.insert(name.value.clone(), text);
        scope.add_group("switches", chosen.clone());
    }
    Ok(())
}
