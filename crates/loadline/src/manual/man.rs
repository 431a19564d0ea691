//! A man page for a command.

use std::io;

use clap::Command;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use super::{closing_sections, full_name, subcommands};

pub fn file_name(command: &Command) -> String {
    format!("{}.1", full_name(command).replace(' ', "-"))
}

pub fn page(command: &Command) -> String {
    let mut page = Vec::new();
    write(command, &mut page).expect("memory takes every write");
    String::from_utf8_lossy(&page).into_owned()
}

/// The generator's own closing section would run the examples together as one paragraph.
fn write(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("Loadline ", env!("CARGO_PKG_VERSION")));
    // Empty, but quoted so that the fields after it keep their places.
    let man = man.date("\"\"");
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_options_section(page)?;
    if subcommands(command).next().is_some() {
        man.render_subcommands_section(page)?;
    }
    let mut roff = Roff::new();
    for (title, lines) in closing_sections(command) {
        roff.control("SH", [title.to_uppercase().as_str()]).control("nf", []);
        roff.text([roman(lines.trim_end())]).control("fi", []);
    }
    roff.to_writer(page)
}
