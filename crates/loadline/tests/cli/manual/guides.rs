//! Runs the `sh` blocks of the README and of every guide, in order, each page in a directory of its own.
//!
//! - A block whose first line is `# NAME.yaml`, `.json` or `.csv` is saved as that file. `examples/` is there too.
//! - Each port is swapped for a free one. A page that starts no server finds `serve queue` on port 8080.
//! - Load is parsed as written and then run shortened, so its verdict is left open, but every request must succeed.
//! - Any other command must exit 0, or as its comment says: `# exits 3`.
//! - A command that needs more than this binary is only parsed: see [`NEEDS_MORE`]. So is each in a block that
//!   follows `<!-- needs … -->`, and each after a `$` in a `console` block. Other programs are not run.
#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeMap,
    fs,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde_json::Value;
use tempfile::TempDir;

use super::{ROOT, pages, read};
use crate::command::{BINARY, alone, counts};

/// A command with one of these needs Docker, another machine or a server of the reader's own. `demo` has its own test.
const NEEDS_MORE: [&str; 12] = [
    "kubernetes",
    "ssh://",
    "compose",
    "loadline stack",
    "--allow-non-local",
    "--mcp-command",
    "--stack none",
    "--stack=none",
    "postgres://",
    "API_KEY",
    "alertmanager",
    "loadline demo",
];

/// The servers end when the test closes the input that they are given as descriptor 3.
const PRELUDE: &str = r#"exec 3<&0 </dev/null
serve() { { "$LOADLINE" "$@" --exit-on-stdin-close <&3 & } | read -r listening; }
expect() { code=$?; case " $1 " in *" $code "*) ;; *) echo "it exited with $code, and not $1"; exit 1 ;; esac; }
"#;

#[derive(Default)]
struct Ports(BTreeMap<String, u16>);

impl Ports {
    fn swap(&mut self, text: &str) -> String {
        ["localhost:", "127.0.0.1:", "--port ", "--port="].into_iter().fold(text.to_owned(), |text, before| {
            let mut pieces = text.split(before);
            let first = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(first, |done, piece| {
                let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
                match &piece[..piece.len() - rest.len()] {
                    "" => format!("{done}{before}{rest}"),
                    port => format!("{done}{before}{}{rest}", self.0.entry(port.to_owned()).or_insert_with(free_port)),
                }
            })
        })
    }
}

/// Below the ports that stacks choose from, and those that the kernel hands to clients.
fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..18_000)).find(is_free).expect("it never ends")
}

struct Block {
    language: String,
    text: String,
    needs_more: bool,
}

fn blocks(page: &str) -> Vec<Block> {
    let (mut blocks, mut open, mut needs_more) = (Vec::new(), None, false);
    for event in Parser::new(page) {
        match event {
            Event::Html(html) => needs_more |= html.starts_with("<!-- needs"),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                let needs_more = std::mem::take(&mut needs_more);
                open = Some(Block { language: language.into_string(), text: String::new(), needs_more });
            }
            Event::Text(text) => open.iter_mut().for_each(|block| block.text += &text),
            Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

fn is_elsewhere(command: &str) -> bool {
    let is_local = |rest: &str| rest.starts_with("localhost:") || rest.starts_with("127.0.0.1:");
    NEEDS_MORE.iter().any(|sign| command.contains(sign))
        || !command.split("://").skip(1).all(is_local)
        || command.contains("loadline matrix") && !command.contains("--dry-run")
}

/// Gives a flag this value, in place of any other.
fn set<'a>(words: &mut Vec<&'a str>, flag: &'a str, value: &'a str) {
    words.retain(|word| word.split_once('=').is_none_or(|(name, _)| name != flag));
    match words.iter().position(|word| *word == flag) {
        Some(at) => words[at + 1] = value,
        None => words.extend([flag, value]),
    }
}

/// One command of a guide as a line of the script, or `None` for another program's.
fn translate(line: &str, needs_more: bool) -> Option<String> {
    let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
    let command = command.split(" | ").next()?.trim().trim_end_matches(" &");
    let mut words: Vec<_> = command.split_whitespace().collect();
    let program = words.iter().position(|word| !word.contains('='))?;
    if words[program] != "loadline" {
        return ["for", "do", "done", "export"].contains(&words[program]).then(|| command.to_owned());
    }
    words[program] = r#""$LOADLINE""#;
    let mut codes = comment.strip_prefix("exits ").and_then(|rest| rest.split([':', ' ', ',']).next()).unwrap_or("0");
    let has = |word| command.split([' ', '=']).any(|each| each == word);
    let parsed = format!("{} --help >/dev/null; expect 0", words.join(" "));
    let mut before = String::new();
    match words[program + 1] {
        _ if needs_more || is_elsewhere(command) => return Some(parsed),
        "serve" => {
            assert!(has("--port"), "give `{command}` its --port, so that the test can swap it");
            words[program] = "serve";
        }
        name @ ("run" | "discover") => {
            let mut shorter = [("--duration", "500ms"), ("--rate", "20"), ("--spike-rate", "40")].to_vec();
            shorter.retain(|(flag, _)| has(flag) || *flag == "--duration");
            if name == "discover" || has("discover") {
                shorter = vec![("--stage-duration", "500ms"), ("--start-rate", "20"), ("--max-rate", "20")];
            }
            // A loose objective, or a busy machine would send the run looking for a rate that keeps the guide's.
            shorter.push(("--slo", "p95=9s"));
            shorter.into_iter().for_each(|(flag, value)| set(&mut words, flag, value));
            before = parsed + "\n";
            codes = "0 4 5";
        }
        "report" if has("--slo") => codes = "0 4 5",
        "compare" if has("--baseline") => codes = "0 4 5",
        "audit" => set(&mut words, "--settle", "200ms"),
        _ => {}
    }
    Some(format!("{before}{}; expect '{codes}'", words.join(" ")))
}

/// Saves the page's files in `directory`, and returns its script.
fn prepare(page: &str, directory: &Path) -> String {
    let (mut ports, mut lines) = (Ports::default(), Vec::new());
    fs::create_dir(directory.join("examples")).unwrap();
    for example in fs::read_dir(Path::new(ROOT).join("examples")).unwrap().flatten().filter(|it| it.path().is_file()) {
        fs::write(directory.join("examples").join(example.file_name()), ports.swap(&read(&example.path()))).unwrap();
    }
    for Block { language, text, needs_more } in blocks(page) {
        let name =
            text.lines().next().and_then(|line| line.strip_prefix("# ")).filter(|name| !name.contains([' ', '/']));
        if let Some(name) = name.filter(|name| [".yaml", ".json", ".csv"].iter().any(|kind| name.ends_with(kind))) {
            fs::write(directory.join(name), ports.swap(text.split_once('\n').unwrap().1)).unwrap();
        } else if language == "sh" {
            let text = text.replace("\\\n", " ").replace(" & ", " &\n");
            lines.extend(text.lines().filter_map(|line| translate(line, needs_more)));
        } else if language == "console" {
            lines
                .extend(text.replace("\\\n", " ").lines().filter_map(|line| translate(line.strip_prefix("$ ")?, true)));
        }
    }
    assert!(lines.iter().any(|line| line.contains("$LOADLINE")), "it has no command to try");
    if !lines.iter().any(|line| line.starts_with("serve ")) {
        lines.splice(..0, translate("loadline serve queue --port 8080", false));
    }
    format!("{PRELUDE}set -v\n{}\n", ports.swap(&lines.join("\n")))
}

fn reports(directory: &Path) -> Vec<Value> {
    let found =
        fs::read_dir(directory).unwrap().flatten().map(|entry| entry.path()).flat_map(|path| match path.is_dir() {
            true => reports(&path),
            false => Vec::from_iter(path.ends_with("report.json").then(|| serde_json::from_str(&read(&path)).unwrap())),
        });
    found.collect()
}

fn follow(page: &str) -> Result<(), String> {
    let directory = TempDir::new().unwrap();
    let (script, log) = (directory.path().join("script"), directory.path().join("log"));
    fs::write(&script, prepare(page, directory.path())).unwrap();
    let output = fs::File::create(&log).unwrap();
    let mut shell = Command::new("/bin/sh");
    // With nothing on its path, a mistake in a guide can start no other program.
    shell
        .arg(script)
        .env_clear()
        .envs([("PATH", directory.path()), ("HOME", directory.path())])
        .env("LOADLINE", BINARY);
    shell.current_dir(&directory).stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
    let mut shell = shell.spawn().unwrap();
    let _servers = shell.stdin.take();
    let has_ended_well = shell.wait().unwrap().success();
    // On a starved machine, a session may still be opening when its short stage ends.
    let is_served = |report: &Value| {
        let [scheduled, _, failed, _] = counts(report);
        let late = report["errors"]["timeout"].as_u64().filter(|_| report["mode"] == "idle").unwrap_or(0);
        scheduled > 0 && failed == late
    };
    match (has_ended_well, reports(directory.path()).iter().all(is_served)) {
        (true, true) => Ok(()),
        (true, false) => Err(format!("{}\na run's requests failed", read(&log))),
        (false, _) => Err(read(&log)),
    }
}

#[test]
fn the_readme_and_every_guide_can_be_followed() {
    let _alone = alone();
    thread::scope(|scope| {
        for page in pages("docs/guides").into_iter().chain([Path::new(ROOT).join("README.md")]) {
            let named = thread::Builder::new().name(page.display().to_string());
            named.spawn_scoped(scope, move || follow(&read(&page)).unwrap_or_else(|log| panic!("{log}"))).unwrap();
        }
    });
}

#[test]
fn a_wrong_guide_is_caught() {
    for (command, sign) in [
        ("loadline run http://localhost:8080/ --rates 5", "exited with 2"),
        ("loadline matrix shop.yaml --cpu 1", "exited with 2"),
        ("loadline schema # exits 3", "exited with 0"),
        ("loadline run http://localhost:8080/ --expect-status 201", "requests failed"),
    ] {
        let log = follow(&format!("```sh\n{command}\n```\n")).unwrap_err();
        assert!(log.contains(sign), "{command}: {log}");
    }
}
