//! The words that users see in help and in refusals. `INSTA_UPDATE=always cargo test` takes a change.

use crate::command::*;

#[test]
fn help() {
    for command in ["", "probe", "run", "discover", "matrix", "compare", "report", "init", "audit", "stack up"] {
        let name = format!("help {command}").trim().replace(' ', "-");
        insta::assert_snapshot!(name, loadline(&format!("{command} --help")).exits(0).stdout);
    }
}

#[test]
fn refusals() {
    let lines = [
        "run URL --profile soak",
        "run URL --rate 5 --max-rate 9",
        "run URL --rate 5 --spike-rate 9",
        "run URL --rate 5 --duration 1s --stage-duration 1s",
        "run URL --rate max --slo p95=1s",
        "run URL --rate max --arrivals poisson",
        "run URL --rate max --connections 1 --generators 2",
        "run URL --rate 5 --connections 3 --generators 2",
        "run URL --slo first_event.p95=1s",
        "run URL --idle --sse --rate 2.5",
        "run URL --idle --sse --profile spike --rate 5",
        "run URL --idle --sse --expect-body x",
        "run URL --mcp -X POST",
        "run URL --mcp-tool a --mcp-args []",
        "run --mcp-command true --generators 2",
        "run --mcp-command true --idle",
        "run URL --stack process",
        "run URL --stack docker",
        "run URL -u name",
        "run URL -H colon",
        "run ftp://127.0.0.1/",
        "run missing.yaml",
        "run searchbase -H a:b",
        "run searchbase --scenario nope",
        "discover URL --rate 5",
        "discover URL --duration 5s",
        "discover URL --start-rate 9 --max-rate 5",
        "discover URL --budget 1s",
        "matrix URL --dry-run",
        "audit cronlite --scenario chaos",
        "audit cronlite --scenario chaos --allow-disruptive --chaos-faults melt:leader",
        "report .",
    ];
    let refuse = |line: &str| {
        format!("$ loadline {line}\n{}", loadline(&line.replace("URL", "http://127.0.0.1:9/")).exits(2).stderr)
    };
    insta::assert_snapshot!(lines.map(refuse).join("\n"));
}
