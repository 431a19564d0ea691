//! CSV that is safe to open in a spreadsheet.

/// Text that a spreadsheet would evaluate gets a leading apostrophe.
pub fn text(value: &str) -> String {
    if value.trim_start().starts_with(['=', '+', '-', '@']) || value.starts_with(['\t', '\r']) {
        format!("'{value}")
    } else {
        value.to_owned()
    }
}

/// Missing is empty, never 0.
pub fn decimal(value: Option<f64>, places: usize) -> String {
    value.map(|value| format!("{value:.places$}")).unwrap_or_default()
}

pub fn whole(value: Option<u64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Cells are written as given, so names and labels must have passed through [`text`].
pub fn to_csv(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = header.iter().map(|name| text(name.as_ref())).collect();
    for row in std::iter::once(header).chain(rows) {
        writer.write_record(row).expect("every row is as wide as the header");
    }
    String::from_utf8(writer.into_inner().expect("memory takes every write")).expect("the cells are text")
}
