use crate::{command::*, stub::Stub};

#[test]
fn a_wrong_flag_exits_2_before_any_load_and_names_the_fix() {
    let server = Stub::always(200, "");
    for (words, fix) in [
        ("run --rate 0", "between 0.001"),
        ("run --rate -5", "between 0.001"),
        ("run --rat 5", "--rate"),
        ("run --duration 10", "with a unit"),
        ("run --slo p95=200", "with a unit"),
        ("run --slo errors=1", "such as 1%"),
        ("run --profile soak", "--rate"),
        ("run --profile sprint", "smoke"),
        ("run --rate 5 --max-rate 9", "loadline discover"),
        ("run --rate max --slo p95=1s", "--rate N"),
        ("run --connections 0", "--connections"),
        ("run --pid 4194303", "--pid"),
        ("run -H nocolon", "-H"),
        ("run -d @missing.json", "missing.json"),
        ("discover --rate 5", "--start-rate"),
        ("discover --duration 5s", "--stage-duration"),
        ("discover --start-rate 9 --max-rate 5", "--max-rate"),
    ] {
        let ended = loadline(&format!("{words} {}", server.url)).exits(2).says(fix);
        assert!(ended.runs().is_empty() && ended.stdout.is_empty(), "{words}");
    }
    loadline("run ftp://127.0.0.1/").exits(2).says("http://");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_any_load() {
    let server = Stub::always(200, "");
    loadline(&format!("run {} --output /dev/null/results", server.url)).exits(1).says("/dev/null/results");
    assert_eq!(server.requests().len(), 0);
}
