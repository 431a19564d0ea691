//! `loadline init`: a starter plan from a URL, a pasted curl command or a built-in suite.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    path::PathBuf,
};

use loadline_plan::{searchbase, sender::SenderFile};

use crate::{
    exit::{Exit, Fatal},
    output,
    starter::Starter,
};

/// No command that is pasted is longer.
const COMMAND_LIMIT: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
pub struct InitArgs {
    /// The file to write, or - for standard output. It must not exist yet
    #[arg(long, value_name = "FILE", default_value = "plan.yaml")]
    output: PathBuf,
    /// A URL with curl's flags, a whole curl command, `searchbase`, or a built-in sender [default: read one from standard input]
    #[arg(value_name = "URL|CURL COMMAND", trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

pub fn init(InitArgs { mut output, mut command }: InitArgs) -> Result<Exit, Fatal> {
    // After the URL, clap leaves every word to the command. There, too, `--output` means our file.
    while let Some(at) = command.iter().position(|word| word == "--output" || word.starts_with("--output=")) {
        let flag = command.remove(at);
        output = match flag.strip_prefix("--output=") {
            Some(path) => path.into(),
            None if at < command.len() => command.remove(at).into(),
            None => return Err(Fatal::configuration("--output needs the name of a file")),
        };
    }
    let mut next = "probe";
    let starter = match &command[..] {
        [name] if let Some(text) = SenderFile::built_in(name) => {
            next = "audit";
            Ok(Starter { text: text.to_owned(), secrets: Vec::new() })
        }
        [] => Starter::from_command(&read_command()?),
        [suite] if suite == searchbase::NAME => Ok(Starter { text: searchbase::SUITE.to_owned(), secrets: Vec::new() }),
        [dash] if dash == "-" => Starter::from_command(&read_command()?),
        [whole] if whole.split_whitespace().next() == Some("curl") => Starter::from_command(whole),
        words => Starter::from_words(words),
    }?;
    let path = output.display();
    if output.as_os_str() == "-" {
        output::print(&starter.text)?;
    } else {
        let written = File::create_new(&output).and_then(|mut file| file.write_all(starter.text.as_bytes()));
        written.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Fatal::configuration(format!("{path} exists; name another with --output")),
            _ => Fatal::setup(format!("cannot write {path}: {error}")),
        })?;
        output::print(format_args!("Wrote {path}. Try it with: loadline {next} {path}\n"))?;
    }
    for secret in &starter.secrets {
        output::progress(format_args!("Set the environment variable {} to {}.", secret.variable, secret.place));
    }
    Ok(Exit::Done)
}

fn read_command() -> Result<String, Fatal> {
    if io::stdin().is_terminal() {
        output::progress("Paste a URL or a curl command, then press Enter and Ctrl-D.");
    }
    let mut command = String::new();
    match io::stdin().take(COMMAND_LIMIT + 1).read_to_string(&mut command) {
        Ok(length) if length as u64 > COMMAND_LIMIT => Err(Fatal::configuration("the command is longer than 1 MiB")),
        Ok(_) => Ok(command.trim_start_matches('\u{feff}').into()),
        Err(error) => Err(Fatal::configuration(format_args!("cannot read the command: {error}"))),
    }
}
