//! The examples that close each command's help.

use clap::Command;

/// For each command, by its path.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("", &["loadline demo", "loadline discover http://localhost:8080/", "loadline audit cronlite"]),
    ("demo", &["loadline demo", "loadline demo --output /tmp/demo"]),
    (
        "probe",
        &[
            "loadline probe http://localhost:8080/orders -H 'content-type: application/json' -d @order.json",
            "loadline probe http://localhost:3000/mcp --mcp",
            "loadline probe plan.yaml",
        ],
    ),
    (
        "run",
        &[
            "loadline run http://localhost:8080/ --rate 200 --duration 30s --slo p95=50ms",
            "loadline run http://localhost:8080/ --rate max --connections 64",
            "loadline run plan.yaml --profile soak --rate 280 --duration 2h",
        ],
    ),
    (
        "discover",
        &[
            "loadline discover http://localhost:8080/",
            "loadline discover http://localhost:8080/orders -d @order.json --slo p95=200ms,errors=1%",
            r#"loadline discover http://localhost:3000/mcp --mcp-tool search --mcp-args '{"query":"x"}'"#,
            "loadline discover http://localhost:8080/events --idle",
            "loadline discover plan.yaml --on ssh://gen1,ssh://gen2",
        ],
    ),
    (
        "matrix",
        &["loadline matrix shop.yaml --cpus 0.5,1,2 --ram-gib 1,2 --need 500", "loadline matrix searchbase --dry-run"],
    ),
    ("stack", &["loadline stack up shop.yaml", "loadline stack down shop.yaml"]),
    ("stack up", &["loadline stack up shop.yaml", "loadline stack up searchbase --stack compose"]),
    ("stack down", &["loadline stack down shop.yaml"]),
    ("stack config", &["loadline stack config shop.yaml > compose.yaml"]),
    ("stack run", &["loadline stack run searchbase loadtest --scenario gateway-rest-search"]),
    (
        "compare",
        &[
            "loadline compare results/small results/large",
            "loadline compare --baseline results/main --candidate results/branch --markdown",
        ],
    ),
    ("report", &["loadline report loadline-results", "loadline report loadline-results --slo p95=50ms,errors=0.1%"]),
    (
        "init",
        &[
            "loadline init http://localhost:8080/orders -d @order.json",
            "loadline init http://localhost:8080/upload -F photo=@cat.jpg",
            "pbpaste | loadline init --output shop.yaml",
        ],
    ),
    (
        "audit",
        &[
            "loadline audit cronlite",
            "loadline audit sender.yaml --scenario smoke,retry --fail-on-correctness",
            "loadline audit cronlite --scenario crash-recovery --allow-disruptive",
        ],
    ),
    ("serve", &["loadline serve queue", "loadline serve scheduler --port 0"]),
    ("serve queue", &["loadline serve queue --slots 4 --service-time 10ms", "loadline serve queue --rate-limit 500"]),
    ("serve fixture", &["loadline serve fixture --latency 20ms --failure-percent 1"]),
    ("serve gateway", &["loadline serve gateway --fixture http://127.0.0.1:8081 --worker http://127.0.0.1:8000"]),
    ("serve worker", &["loadline serve worker --concurrency 8", "loadline serve worker --renderer none"]),
    ("serve collector", &["loadline serve collector --project loadline-shop"]),
    ("serve relay", &["loadline serve relay --route 10000=api:8080"]),
    ("serve scheduler", &["loadline serve scheduler --backoff 1s,2s", "loadline serve scheduler --defect drop"]),
    ("schema", &["loadline schema > plan.schema.json", "loadline schema sender --markdown"]),
    (
        "completions",
        &[
            "loadline completions bash > ~/.local/share/bash-completion/completions/loadline",
            "loadline completions zsh > ~/.zfunc/_loadline",
            "loadline completions fish > ~/.config/fish/completions/loadline.fish",
        ],
    ),
    ("man", &["loadline man discover | man -l -", "loadline man --output ~/.local/share/man/man1"]),
];

/// Puts each command's examples before whatever else follows its flags.
pub fn with_examples(root: Command) -> Command {
    add(root, "")
}

fn add(command: Command, path: &str) -> Command {
    let command = command.mut_subcommands(|below| {
        let path = format!("{path} {}", below.get_name());
        add(below, path.trim_start())
    });
    let Some((_, lines)) = EXAMPLES.iter().find(|(of, _)| *of == path) else { return command };
    let rest = command.get_after_help().map(|rest| format!("\n\n{rest}")).unwrap_or_default();
    command.after_help(format!("Examples:\n  {}{rest}", lines.join("\n  ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manual::{full_name, tree};

    #[test]
    fn every_command_has_examples_of_itself_that_parse() {
        let mut root = crate::definition().disable_help_subcommand(true);
        root.build();
        let names: Vec<_> = tree(&root).into_iter().map(full_name).collect();
        assert_eq!(names.len(), EXAMPLES.len(), "give each of these its examples: {names:?}");
        for name in names {
            let path = name.trim_start_matches("loadline").trim_start();
            let (_, lines) = EXAMPLES.iter().find(|(of, _)| *of == path).unwrap_or_else(|| panic!("none for {name}"));
            for line in *lines {
                let ours = line.split(['|', '>']).find(|part| part.trim_start().starts_with(name)).unwrap();
                if let Err(error) = root.clone().try_get_matches_from(shlex::split(ours).unwrap()) {
                    panic!("{line}: {error}");
                }
            }
        }
    }
}
