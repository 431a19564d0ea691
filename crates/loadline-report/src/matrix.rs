//! A matrix's directory and its files.

mod compare;
mod heat;
mod summary;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use loadline_core::{
    matrix::{GridCell, Matrix},
    units::Rate,
};

pub use self::{
    compare::{CellChange, MatrixComparison},
    summary::document,
};
use crate::{
    file::{ReportError, create_new_directory, slug, to_json, write_atomically},
    html, markdown,
    saved::{ReadError, Saved},
    spreadsheet::{self, decimal, text},
};

pub(crate) const MATRIX_FILE: &str = "matrix.json";

#[derive(Debug, Clone)]
pub struct MatrixDirectory {
    path: PathBuf,
}

impl MatrixDirectory {
    /// Makes a new directory under `output`, and gives the matrix its name as `matrix_id`.
    pub fn create(output: &Path, matrix: &mut Matrix, started_at: Timestamp) -> Result<Self, ReportError> {
        let subject = if matrix.worker_backend.is_empty() { &matrix.suite } else { &matrix.worker_backend };
        let time = started_at.strftime("%Y%m%d-%H%M%S");
        matrix.matrix_id = format!("matrix-{}-{time}-{:06}", slug(subject, 48), started_at.subsec_microsecond());
        Ok(Self { path: create_new_directory(output, &matrix.matrix_id)? })
    }

    /// Takes the directory or its `matrix.json`.
    pub fn open(path: &Path) -> Result<(Self, Matrix), ReadError> {
        let saved = Saved::read(path)?;
        Ok((Self::at(saved.directory()), saved.matrix()?.clone()))
    }

    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes `matrix.json`, then everything that is rendered from it.
    pub fn save(&self, matrix: &Matrix, need: Option<Rate>) -> Result<(), ReportError> {
        write_atomically(&self.path.join(MATRIX_FILE), &to_json(matrix))?;
        self.render(matrix, need)
    }

    /// Writes `capacity.csv`, `summary.md`, `capacity.svg` and `matrix.html`, and leaves `matrix.json` alone.
    pub fn render(&self, matrix: &Matrix, need: Option<Rate>) -> Result<(), ReportError> {
        let (cells, document) = (matrix.cells(), document(matrix, need));
        write_atomically(&self.path.join("capacity.csv"), &to_csv(&cells))?;
        write_atomically(&self.path.join("summary.md"), &markdown::render(&document))?;
        write_atomically(&self.path.join("capacity.svg"), &heat::to_svg(matrix, &cells))?;
        write_atomically(&self.path.join("matrix.html"), &html::render(&document))
    }
}

fn to_csv(cells: &[GridCell]) -> String {
    let header = [
        "scenario",
        "cpus",
        "ram_gib",
        "valid_repeats",
        "total_repeats",
        "safe_ops_s",
        "lower_bound",
        "peak_worker_mib",
        "cpu_gain_pct",
        "ram_gain_pct",
        "two_replica_proxy_ops_s",
        "horizontal_proxy_wins",
    ];
    let truth = |value: Option<bool>| value.map_or("", |value| if value { "True" } else { "False" }).to_owned();
    let percent = |gain: Option<f64>| decimal(gain.map(|gain| 100.0 * gain), 1);
    let row = |cell: &GridCell| {
        vec![
            text(&cell.scenario),
            cell.cpus.to_string(),
            cell.ram_gib.to_string(),
            cell.valid_repeats.to_string(),
            cell.total_repeats.to_string(),
            decimal(cell.safe.map(|safe| safe.rate), 3),
            truth(cell.safe.map(|safe| safe.lower_bound)),
            decimal(cell.peak_mib, 3),
            percent(cell.cpu_gain),
            percent(cell.ram_gain),
            decimal(cell.two_replica_proxy, 3),
            truth(cell.horizontal_wins()),
        ]
    };
    spreadsheet::to_csv(&header, cells.iter().map(row))
}
