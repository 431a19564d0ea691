//! The Searchbase suite, and Searchbase's own scenario files as scenarios of it. No other module here knows either.

use std::path::Path;

use loadline_config::{
    PlanError, input,
    yaml::{At, YamlError, YamlFile},
};
use loadline_core::{matrix::Conditions, units::Rate};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::file::check_label;

pub const NAME: &str = "searchbase";
pub const SUITE: &str = include_str!("../suites/searchbase.yaml");
pub const REPORT_SCHEMA: &str = "searchbase-load-report/v1";

/// From here on the suite says what its scenarios are, and nothing else.
const SCENARIOS_BEGIN: &str = "\ndefault_scenario:";
const GROUPS: [&str; 2] = ["all", "diagnostics"];
const FILE_LIMIT: usize = 256;
const WEIGHT_LIMIT: u64 = 1000;
/// The ceiling of a file that has none, as a multiple of its start.
const USUAL_RANGE: f64 = 64.0;
const LONGEST_SECONDS: f64 = 86_400.0;

/// The suite, with the files in `directory` in place of its own scenarios.
pub fn suite(directory: Option<&Path>) -> Result<YamlFile, PlanError> {
    let path = format!("{NAME}.yaml");
    let Some(directory) = directory else { return Ok(YamlFile::new(path, SUITE)) };
    let (shared, own) = SUITE.split_once(SCENARIOS_BEGIN).unwrap_or((SUITE, ""));
    let mut scenarios = read(directory)?;
    // Those that the suite also has run in its order, and then the others by name.
    scenarios.sort_by_key(|it| (own.find(&format!("\n  {}:\n", it.name)).unwrap_or(usize::MAX), it.name.clone()));

    let members = |sizing| scenarios.iter().filter(|it| it.sizing == sizing).map(|it| &it.name).collect::<Vec<_>>();
    let groups = GROUPS.into_iter().zip([members(true), members(false)]).filter(|(_, members)| !members.is_empty());
    let groups: Map<_, _> = groups.map(|(name, members)| (name.to_owned(), json!(members))).collect();
    let usual = own.split_whitespace().next().filter(|name| scenarios.iter().any(|it| it.name == *name));
    let specs: Value = scenarios.into_iter().map(|it| (it.name, it.spec)).collect();
    let text = format!("{shared}{SCENARIOS_BEGIN} {}\ngroups: {}\nscenarios: {specs}\n", json!(usual), json!(groups));
    Ok(YamlFile::new(path, text))
}

fn read(directory: &Path) -> Result<Vec<Translated>, PlanError> {
    let refuse = |why: String| PlanError::new(format!("{}: {why}", directory.display()));
    let unreadable = |error| refuse(format!("{error}; give the directory that holds the scenario files"));
    let mut scenarios: Vec<Translated> = Vec::new();
    for path in input::list(directory).map_err(unreadable)? {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if stem.starts_with('.') || path.extension().is_none_or(|end| end != "yaml" && end != "yml") {
            continue;
        }
        if scenarios.len() == FILE_LIMIT {
            return Err(refuse(format!("it holds more than the limit of {FILE_LIMIT} scenario files")));
        }
        if scenarios.iter().any(|it| it.name == stem) {
            return Err(refuse(format!("it holds both {stem}.yaml and {stem}.yml; keep one")));
        }
        let source = YamlFile::read(&path)?;
        scenarios.push(source.parse::<ScenarioFile>()?.translate(&stem).map_err(|error| source.refuse(error))?);
    }
    if scenarios.is_empty() {
        return Err(refuse("it holds no NAME.yaml; give the directory that holds the scenario files".to_owned()));
    }
    Ok(scenarios)
}

/// As in Searchbase, a number that is 0 counts as absent.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioFile {
    name: At<String>,
    kind: At<Kind>,
    target: At<Target>,
    mode: Option<At<Mode>>,
    start_rate: Option<At<f64>>,
    max_rate: Option<At<f64>>,
    payload: Option<Payload>,
    payload_classes: Option<At<Vec<Payload>>>,
    js_render: Option<bool>,
    idle_sessions: Option<At<f64>>,
    max_sessions: Option<At<f64>>,
    strict_p95_ms: Option<At<f64>>,
    warmup_seconds: Option<At<f64>>,
    cooldown_seconds: Option<At<f64>>,
    non_sizing: Option<bool>,
    operations: Option<Vec<Weighted>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Weighted {
    kind: At<Kind>,
    target: Target,
    payload: Option<Payload>,
    js_render: Option<bool>,
    weight: At<u32>,
}

/// Each but the last two is an operation of the suite.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    RestSearch,
    RestFetch,
    WorkerFetch,
    McpHttpSearch,
    McpHttpFetch,
    McpSseSearch,
    McpSseFetch,
    FixtureStatus,
    FixtureInvalidJson,
    FixtureTimeout,
    FixtureDisconnect,
    Mixed,
    Sweep,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Target {
    Gateway,
    IsolatedGateway,
    Worker,
    Fixture,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    #[serde(alias = "")]
    Open,
    /// Searchbase paces this by a timer too, so it runs as `Open` does.
    Closed,
    Idle,
    Sweep,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Payload {
    #[default]
    #[serde(alias = "")]
    Small,
    Medium,
    Large,
}

struct Translated {
    name: String,
    sizing: bool,
    /// A scenario of the suite.
    spec: Value,
}

impl ScenarioFile {
    fn translate(&self, stem: &str) -> Result<Translated, YamlError> {
        if self.name.value != stem {
            return Err(self
                .name
                .error(format!("a scenario has the name of its file; write `{stem}`, or rename the file")));
        }
        check_label(self.name.text())?;
        if GROUPS.contains(&stem) {
            return Err(self
                .name
                .error(format!("`--scenario {stem}` means a group of scenarios; choose another name")));
        }
        let mode = self.mode.unwrap_or(self.kind.span.holding(Mode::Open));
        let (listed, non_sizing) = (self.operations.as_deref().unwrap_or_default(), self.non_sizing == Some(true));
        let classes = self.payload_classes.as_ref().map_or(&[][..], |classes| &classes.value);
        let (kind, is_idle, is_sweep) = (self.kind.value, mode.value == Mode::Idle, mode.value == Mode::Sweep);
        let refusals = [
            (kind == Kind::Mixed && listed.is_empty(), self.kind.span, "a mixed scenario needs `operations`"),
            (kind == Kind::Sweep && !is_sweep, self.kind.span, "a sweep needs `mode: sweep`"),
            (is_idle && kind != Kind::McpSseSearch, mode.span, "idle sessions need `kind: mcp-sse-search`"),
            (is_idle && !listed.is_empty(), mode.span, "idle sessions send nothing; remove `operations`"),
            (is_sweep && listed.is_empty(), mode.span, "a sweep needs `operations`"),
            (is_sweep && classes.is_empty(), mode.span, "a sweep needs `payload_classes`"),
            (is_sweep && classes.len() * listed.len() > 256, mode.span, "a sweep has at most 256 combinations"),
            (
                self.target.value == Target::Fixture && !non_sizing,
                self.target.span,
                "the fixture needs `non_sizing: true`",
            ),
        ];
        if let Some((_, span, why)) = refusals.into_iter().find(|(applies, ..)| *applies) {
            return Err(span.error(why));
        }

        let entries = self.entries(is_idle)?;
        let sizing = !non_sizing && !is_sweep;
        let mut spec = json!({"mix": entries, "sizing": sizing, "idle": is_idle, "load": self.load(mode)?});
        if is_sweep {
            spec["sweep"] = json!({"payload": classes, "operation": entries.keys().collect::<Vec<_>>()});
            spec["stage_name"] = json!("sweep-{{ params.kind }}-{{ params.payload }}{{ params.suffix }}");
        }
        if let Some(limit) = amount(self.strict_p95_ms, LONGEST_SECONDS * 1e3)? {
            spec["slo"] = json!({"p95": format!("{:.3}ms", limit.value.max(0.001))});
        }
        Ok(Translated { name: stem.to_owned(), sizing, spec })
    }

    /// The entries of the mix, each under its operation's name, numbered if that is taken.
    fn entries(&self, is_idle: bool) -> Result<Map<String, Value>, YamlError> {
        let Self { kind, target, payload, js_render, .. } = *self;
        let alone = [Weighted { kind, target: target.value, payload, js_render, weight: kind.span.holding(1) }];
        let listed = self.operations.as_deref().filter(|listed| !listed.is_empty()).unwrap_or(&alone);
        let (mut entries, mut total) = (Map::new(), 0);
        for weighted in listed {
            total += u64::from(weighted.weight.value);
            if weighted.weight.value == 0 || total > WEIGHT_LIMIT {
                return Err(weighted.weight.error(format!("weights are 1 or more, and {WEIGHT_LIMIT} at most in all")));
            }
            let operation = if is_idle { "mcp-sse-idle".to_owned() } else { weighted.operation()? };
            let name = match entries.values().filter(|entry| entry["operation"] == operation).count() {
                0 => operation.clone(),
                earlier => format!("{operation}-{}", earlier + 1),
            };
            let entry = json!({"operation": operation, "weight": weighted.weight.value, "params": weighted.params()});
            entries.insert(name, entry);
        }
        Ok(entries)
    }

    fn load(&self, mode: At<Mode>) -> Result<Value, YamlError> {
        let most = Rate::MAX.get();
        let rates = [amount(self.start_rate, most)?, amount(self.max_rate, most)?];
        let sessions = [amount(self.idle_sessions, most)?, amount(self.max_sessions, most)?];
        if let Some(count) = sessions.into_iter().flatten().find(|count| count.value.fract() != 0.0) {
            return Err(count.error("sessions are counted; give a whole number"));
        }
        for (pair, first) in [(rates, "start_rate"), (sessions, "idle_sessions")] {
            if let [Some(start), Some(ceiling)] = pair
                && ceiling.value < start.value
            {
                return Err(ceiling.error(format!("this is below `{first}`; raise it, or remove it")));
            }
        }
        let ([start, ceiling], missing) = match mode.value {
            Mode::Idle => (sessions, self.idle_sessions.map_or(mode.span, |it| it.span).holding("`idle_sessions`")),
            _ => (rates, self.start_rate.map_or(self.name.span, |it| it.span).holding("a `start_rate`")),
        };
        let start = start.ok_or_else(|| missing.error(format!("this scenario needs {} above 0", missing.value)))?;
        start.span.holding(start.value.to_string()).parse::<Rate>()?;
        let ceiling = ceiling.map_or((USUAL_RANGE * start.value).min(most), |ceiling| ceiling.value);
        let mut load = json!({"start_rate": start.value.to_string(), "max_rate": ceiling.to_string()});
        for (key, seconds) in [("warmup", self.warmup_seconds), ("cooldown", self.cooldown_seconds)] {
            if let Some(seconds) = amount(seconds, LONGEST_SECONDS)? {
                load[key] = json!(format!("{:.3}s", seconds.value));
            }
        }
        Ok(load)
    }
}

fn amount(number: Option<At<f64>>, most: f64) -> Result<Option<At<f64>>, YamlError> {
    match number {
        Some(number) if !(0.0..=most).contains(&number.value) => Err(number.error(format!("give 0 to {most}"))),
        _ => Ok(number.filter(|number| number.value > 0.0)),
    }
}

impl Weighted {
    fn operation(&self) -> Result<String, YamlError> {
        let suffix = match self.kind.value {
            Kind::Mixed | Kind::Sweep => return Err(self.kind.error("this is a kind of scenario, not of operation")),
            Kind::RestFetch | Kind::WorkerFetch | Kind::McpHttpFetch | Kind::McpSseFetch
                if self.js_render == Some(true) =>
            {
                "-js"
            }
            _ => "",
        };
        Ok(format!("{}{suffix}", json!(self.kind.value).as_str().unwrap_or_default()))
    }

    fn params(&self) -> Value {
        let service = match self.target {
            Target::Gateway => "search-gateway",
            Target::IsolatedGateway => "search-gateway-isolated",
            Target::Worker => "crawl-worker",
            Target::Fixture => "fixture",
        };
        let base = format!("{{{{ targets.{service} }}}}");
        let mut params = json!({"base": base, "target": self.target, "payload": self.payload.unwrap_or_default()});
        // The mock extractor behind these two runs no script, and gives the same text for every page.
        if matches!(self.target, Target::IsolatedGateway | Target::Fixture) {
            (params["marker"], params["needs_browser"]) = (json!("Loadline fixture text"), json!(false));
        }
        params
    }
}

/// The workers that a checkout can build.
pub const WORKER_BACKENDS: [&str; 2] = ["crawl4ai", "lightpanda"];

/// The variables by which the suite reads a matrix's fixed conditions.
pub fn matrix_variables(worker_backend: Option<String>, conditions: &Conditions) -> Vec<(String, String)> {
    let variables = [
        ("LOADTEST_WORKER_BACKEND", worker_backend),
        ("LOADTEST_GATEWAY_CPUS", conditions.gateway_cpus.map(|cpus| cpus.to_string())),
        ("LOADTEST_GATEWAY_MEMORY", conditions.gateway_memory_bytes.map(|bytes| bytes.to_string())),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
