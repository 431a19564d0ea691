//! The manual against the binary: its references, its links, and the commands of the README and the guides.

mod guides;
mod shells;

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::command::loadline;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each generated file, and the command that prints it.
const GENERATED: [(&str, &str); 5] = [
    ("docs/reference/commands.md", "man --markdown"),
    ("docs/reference/plan.md", "schema plan --markdown"),
    ("docs/reference/sender.md", "schema sender --markdown"),
    ("docs/plan.schema.json", "schema plan"),
    ("docs/sender.schema.json", "schema sender"),
];

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The Markdown files in a directory of the repository.
fn pages(directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(directory)).expect("the directory exists").flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|kind| kind == "md")).collect()
}

#[test]
fn the_references_are_current() {
    for (file, words) in GENERATED {
        let (path, current) = (Path::new(ROOT).join(file), loadline(words).exits(0).stdout);
        if env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, &current).unwrap();
        }
        assert!(
            read(&path) == current,
            "{file} is stale; run: UPDATE_DOCS=1 cargo test -p loadline --test cli references"
        );
    }
}

/// A page's anchors, as GitHub makes them from its headings, and where its links lead.
fn anchors_and_links(page: &Path) -> (BTreeSet<String>, Vec<String>) {
    let (mut anchors, mut links, mut heading) = (BTreeSet::new(), Vec::new(), None::<String>);
    for event in Parser::new_ext(&read(page), Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|heading| *heading += &text),
            Event::End(TagEnd::Heading(_)) => anchors.extend(heading.take().map(|heading| {
                heading
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            })),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push(dest_url.into_string())
            }
            _ => {}
        }
    }
    (anchors, links)
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in [".", "docs", "docs/guides", "docs/reference"].into_iter().flat_map(pages) {
        for link in anchors_and_links(&page).1.into_iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors_and_links(&target).0.contains(anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_key_is_described() {
    let reference = loadline("schema plan --markdown").stdout + &loadline("schema sender --markdown").stdout;
    let bare: Vec<_> =
        reference.lines().filter(|row| row.ends_with("|  |") || row.ends_with("| Required. |")).collect();
    assert!(reference.contains("| `operations` |") && bare.is_empty(), "give these a comment: {bare:#?}");
}
