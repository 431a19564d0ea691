//! What the binary says of itself: examples, completions, man pages and the references under `docs/reference`.
//! All of it is drawn from the argument and file types, so none of it can disagree with them.

mod commands;
mod examples;
mod keys;
mod man;

use std::path::PathBuf;

use clap::{Command, ValueEnum};
use clap_complete::Shell;
pub use examples::with_examples;
use loadline_plan::{PlanFile, sender::SenderFile};
use loadline_report::file::write_atomically;

use crate::{
    exit::{Exit, Fatal},
    output,
};

#[derive(Debug, clap::Subcommand)]
pub enum ManualCommand {
    /// Print the JSON Schema of plan files or sender files, for editors
    Schema {
        /// Which kind of file
        #[arg(default_value = "plan")]
        kind: FileKind,
        /// Print its keys as a Markdown reference instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Print a man page, or write one for every command
    Man {
        /// The command to describe, such as `serve queue` [default: Loadline itself]
        command: Vec<String>,
        /// Write every page here
        #[arg(long, value_name = "DIR", conflicts_with = "command")]
        output: Option<PathBuf>,
        /// Print every command as one Markdown reference instead
        #[arg(long, conflicts_with_all = ["command", "output"])]
        markdown: bool,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum FileKind {
    Plan,
    Sender,
}

/// `root` is the whole command line's definition.
pub fn manual(command: ManualCommand, root: Command) -> Result<Exit, Fatal> {
    let mut root = root.disable_help_subcommand(true);
    match command {
        ManualCommand::Schema { kind: FileKind::Plan, markdown: false } => output::print(PlanFile::schema())?,
        ManualCommand::Schema { kind: FileKind::Sender, markdown: false } => output::print(SenderFile::schema())?,
        ManualCommand::Schema { kind: FileKind::Plan, markdown: true } => output::print(keys::of_plans())?,
        ManualCommand::Schema { kind: FileKind::Sender, markdown: true } => output::print(keys::of_senders())?,
        ManualCommand::Completions { shell } => output::print(completions(shell, root))?,
        ManualCommand::Man { command, output, markdown } => {
            root.build();
            match output {
                Some(directory) => {
                    for command in tree(&root) {
                        write_atomically(&directory.join(man::file_name(command)), &man::page(command))?;
                    }
                }
                None if markdown => output::print(commands::reference(&root))?,
                None => output::print(man::page(find(&root, &command)?))?,
            }
        }
    }
    Ok(Exit::Done)
}

fn completions(shell: Shell, root: Command) -> String {
    let mut root = if shell == Shell::Zsh { without_colons(root) } else { root };
    // In memory first, because the generator panics if a pipe closes.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "loadline", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// A colon ends a field in zsh's specifications, and the generator leaves those of names such as `HOST:PORT` bare.
fn without_colons(command: Command) -> Command {
    command.mut_subcommands(without_colons).mut_args(|arg| {
        let has_colon = arg.get_value_names().into_iter().flatten().any(|name| name.contains(':'));
        if has_colon { arg.value_name("VALUE") } else { arg }
    })
}

/// A command and all that it offers below it, in the order of `--help`.
fn tree(command: &Command) -> Vec<&Command> {
    std::iter::once(command).chain(subcommands(command).flat_map(tree)).collect()
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

fn find<'a>(root: &'a Command, path: &[String]) -> Result<&'a Command, Fatal> {
    path.iter().try_fold(root, |command, name| {
        command.find_subcommand(name).ok_or_else(|| {
            let parent = full_name(command);
            Fatal::configuration(format_args!("`{parent}` has no command `{name}`; see `{parent} --help`"))
        })
    })
}

/// As typed, such as `loadline serve queue`.
fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

/// The text after a command's flags, as titles with their lines.
fn closing_sections(command: &Command) -> Vec<(String, String)> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let section = |(title, lines): (&str, &str)| {
        let lines = lines.lines().map(|line| format!("{}\n", line.strip_prefix("  ").unwrap_or(line)));
        (title.to_owned(), lines.collect())
    };
    text.split("\n\n").filter_map(|block| block.split_once(":\n")).map(section).collect()
}

/// Text for a cell of a Markdown table.
fn cell(text: &str) -> String {
    let escape = |(index, part): (usize, &str)| match index % 2 {
        0 => part.replace('<', "\\<").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    let parts: Vec<_> = text.split('`').enumerate().map(escape).collect();
    parts.join("`").replace('|', "\\|").replace('\n', " ")
}
