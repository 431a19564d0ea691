//! Every command and flag, as Markdown.

use std::collections::HashMap;

use clap::{Arg, ArgAction, Command};

use super::{cell, closing_sections, full_name, tree};

const OPENING: &str = "# Commands and flags\n\n\
    <!-- Written by `loadline man --markdown`. Change the help in the source, not this page. -->\n\n\
    `loadline COMMAND --help` and `man loadline-COMMAND` say the same.\n\n\
    | Command | Does |\n|---|---|\n";

/// `root` must have been built.
pub fn reference(root: &Command) -> String {
    let commands = &tree(root)[1..];
    let mut page = OPENING.to_owned();
    page.extend(commands.iter().map(|command| format!("| {} | {} |\n", link(command), cell(&about(command)))));
    for (title, lines) in closing_sections(root).into_iter().filter(|(title, _)| title != "Examples") {
        page += &format!("\n## {title}\n\n```text\n{lines}```\n");
    }
    // Commands share whole groups of flags, each of which is given once.
    let mut given = HashMap::new();
    for &command in commands {
        let usage = command.clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage:").split_whitespace().collect::<Vec<_>>().join(" ");
        page += &format!("\n## {}\n\n{}.\n\n`{usage}`\n", short_name(command), about(command));
        page.extend(closing_sections(command).iter().map(|(_, lines)| format!("\n```sh\n{lines}```\n")));
        for (heading, rows) in groups(command) {
            page += &match given.get(&rows) {
                Some(first) => format!("\n{heading}: as for {first}.\n"),
                None => format!("\n| {heading} | Meaning |\n|---|---|\n{rows}"),
            };
            given.entry(rows).or_insert_with(|| link(command));
        }
    }
    page
}

fn short_name(command: &Command) -> &str {
    full_name(command).split_once(' ').map_or("", |(_, name)| name)
}

fn link(command: &Command) -> String {
    format!("[`{}`](#{})", short_name(command), short_name(command).replace(' ', "-"))
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

/// Each heading, with the rows of its table.
fn groups(command: &Command) -> Vec<(&str, String)> {
    let mut groups: Vec<(&str, String)> = Vec::new();
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help") {
        let heading = arg.get_help_heading().unwrap_or("Arguments");
        let row = format!("| {} | {} |\n", cell(&spelling(arg)), cell(&meaning(arg)));
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, rows)) => *rows += &row,
            None => groups.push((heading, row)),
        }
    }
    groups
}

fn spelling(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("`-{short}`, "));
    format!("{}`{arg}`", short.unwrap_or_default())
}

fn meaning(arg: &Arg) -> String {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let (help, stated) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let quoted = |name: &str| format!("`{name}`");
    let defaults: Vec<_> = arg.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let has_value = !matches!(arg.get_action(), ArgAction::SetTrue | ArgAction::SetFalse);
    let default = match has_value && !defaults.is_empty() {
        true => quoted(&defaults.join(",")),
        false => stated.trim_end_matches(']').to_owned(),
    };
    let choices = arg.get_possible_values().into_iter().filter(|choice| has_value && !choice.is_hide_set());
    let choices: Vec<_> = choices.map(|choice| quoted(choice.get_name())).collect();
    let variable = arg.get_env().map(|name| quoted(&name.to_string_lossy())).unwrap_or_default();
    let facts = [("One of", choices.join(", ")), ("Default:", default), ("Variable:", variable)];
    let facts = facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| format!(". {name} {fact}"));
    help.to_owned() + &facts.collect::<String>()
}
