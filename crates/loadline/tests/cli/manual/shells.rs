//! Completions, man pages and colour, as real shells and a terminal meet them.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::command::{BINARY, Ended, Running, Served, loadline};

/// Runs a script that finds the binary in `$LOADLINE`.
fn shell(program: &str, script: &str) -> Ended {
    let home = TempDir::new().expect("a temporary directory");
    let mut command = Command::new(program);
    command.args(["-c", script]).env("LOADLINE", BINARY).env("HOME", home.path()).env("TERM", "xterm-256color");
    Running::spawn(command.env_remove("NO_COLOR")).wait().exits(0)
}

#[test]
fn there_is_a_man_page_for_every_command() {
    let ended = loadline("man --output pages").exits(0);
    let page = |name: &str| fs::read_to_string(ended.directory.path().join("pages").join(name)).unwrap();
    assert!(page("loadline.1").contains(".SH \"EXIT CODES\""));
    assert_eq!(page("loadline-serve-queue.1"), loadline("man serve queue").exits(0).says(".SH EXAMPLES").stdout);
    loadline("man serve soup").exits(2).says("`loadline serve` has no command `soup`");
}

#[test]
#[ignore = "needs man"]
fn man_shows_every_page_without_a_warning() {
    let script = r#""$LOADLINE" man --output man1 && for page in man1/*; do man --warnings -l "$page"; done"#;
    let ended = shell("sh", script).says("       loadline stack down shop.yaml\n").says("--stage-duration");
    assert_eq!(ended.stderr, "");
}

#[test]
#[ignore = "needs bash"]
fn bash_completes() {
    let script = r#"source <("$LOADLINE" completions bash)
        try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _loadline loadline "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"; }
        try loadline disc; try loadline run --profile so; try loadline serve queue --slo"#;
    assert_eq!(shell("bash", script).stdout, "discover\nsoak\n--slots\n");
}

#[test]
#[ignore = "needs fish"]
fn fish_completes() {
    let script = r#"$LOADLINE completions fish | source
        for line in 'disc' 'run --profile so' 'serve queue --slo'; complete -C "loadline $line" | cut -f1; end"#;
    assert_eq!(shell("fish", script).stdout, "discover\nsoak\n--slots\n");
}

/// zsh completes only on a terminal, so each line is typed into one, with a tab, to a `loadline` that echoes it.
#[test]
#[ignore = "needs zsh"]
fn zsh_completes() {
    let script = r#""$LOADLINE" completions zsh >_loadline; touch order.json
        zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -u; loadline() { echo "got $* ${:-en}d" }'
        for line in 'disc' 'run --profile so' 'serve queue --slo' 'run -u ord' 'run --resolve ord'; do
            zpty -w shell "loadline $line"$'\t'; zpty -r shell out '*got*end*'; print -r -- $out
        done"#;
    let ended = shell("zsh", script);
    let got: Vec<_> =
        ended.stdout.lines().filter_map(|line| line.trim().strip_suffix(" end")?.split("got ").last()).collect();
    let completed =
        ["discover", "run --profile soak", "serve queue --slots", "run -u order.json", "run --resolve order.json"];
    assert!(
        got.len() == 5 && got.iter().zip(completed).all(|(got, wanted)| got.starts_with(wanted)),
        "{}",
        ended.stdout
    );
}

/// Whether any escape sequence sets a foreground or a background.
fn has_colour(text: &str) -> bool {
    let styles = text.split("\u{1b}[").skip(1).filter_map(|rest| {
        let end = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        end.starts_with('m').then(|| &rest[..rest.len() - end.len()])
    });
    let mut codes = styles.flat_map(|style| style.split(';')).filter_map(|code| code.parse::<u8>().ok());
    codes.any(|code| matches!(code, 30..=38 | 40..=48 | 90..=107))
}

#[test]
#[ignore = "needs script, from util-linux"]
fn no_color_is_honoured_on_a_terminal() {
    let server = Served::start("queue");
    let on_terminal = |variable: &str, words: &str| {
        shell("sh", &format!(r#"{variable} script -qc 'stty cols 100 rows 30; "$LOADLINE" {words}' /dev/null"#)).stdout
    };
    let dashboard = format!("run {} --duration 300ms", server.url);
    for words in [&dashboard, "run --no-such-flag"] {
        assert!(has_colour(&on_terminal("", words)), "{words}");
    }
    let probe = format!("probe {}", server.url);
    for (words, part) in [
        (dashboard.as_str(), "Component"),
        ("run --no-such-flag", "error:"),
        ("--help", "Examples:"),
        (&probe, "every check passed"),
        ("run /dev/null", "error:"),
        ("audit cronlite --sample-count 1 --settle 100ms", "Delivered"),
    ] {
        let text = on_terminal("NO_COLOR=1", words);
        assert!(text.contains(part) && !has_colour(&text), "{words}: {text:?}");
    }
}
