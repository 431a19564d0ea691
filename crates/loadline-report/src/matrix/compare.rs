//! Two matrices, cell by cell.

use loadline_core::{
    compare::Bound,
    matrix::{Amount, Capacity, Entry, FixedLimit, GridCell, Matrix},
};
use serde::Serialize;

use super::summary;
use crate::{
    answer::Answer,
    document::{Block, Document, Section, Table, Tone},
    html::bars::{Bar, bars},
    wording,
};

#[derive(Debug, Clone, Serialize)]
pub struct MatrixComparison {
    pub names: [String; 2],
    /// Settings that differ, in words.
    pub unlike: Vec<String>,
    /// Either matrix's own warnings.
    pub notes: Vec<String>,
    pub cells: Vec<CellChange>,
}

#[derive(Debug, Clone, Serialize)]
pub struct CellChange {
    pub scenario: String,
    pub cpus: Amount,
    pub ram_gib: Amount,
    pub first: Option<Capacity>,
    pub second: Option<Capacity>,
    /// The second over the first, less 1. Missing if either is, or if both are lower bounds.
    pub change: Option<f64>,
    pub bound: Option<Bound>,
}

impl MatrixComparison {
    pub fn of(first: &Matrix, second: &Matrix) -> Self {
        let both = Matrix {
            scenarios: [&first.scenarios[..], &second.scenarios].concat(),
            cpus: [&first.cpus[..], &second.cpus].concat(),
            ram_gib: [&first.ram_gib[..], &second.ram_gib].concat(),
            ..Matrix::default()
        };
        let sides = [first.cells(), second.cells()];
        let change = |at: GridCell| {
            let found =
                sides.each_ref().map(|side| side.iter().find(|cell| cell.is_at(&at.scenario, at.cpus, at.ram_gib)));
            found[0].or(found[1])?;
            let [first, second] = found.map(|cell| cell?.safe);
            // Sessions and rates have no ratio.
            let bound = first
                .zip(second)
                .filter(|(a, b)| a.mode == b.mode)
                .and_then(|(a, b)| Bound::between(a.lower_bound, b.lower_bound));
            let change = bound.and(first.zip(second)).map(|(a, b)| b.rate / a.rate - 1.0);
            Some(CellChange { scenario: at.scenario, cpus: at.cpus, ram_gib: at.ram_gib, first, second, change, bound })
        };
        let fixed = |matrix: &Matrix, limit: fn(&Entry) -> &Option<FixedLimit>| match matrix.entries.first().map(limit)
        {
            Some(Some(FixedLimit::Number(number))) => number.to_string(),
            Some(Some(FixedLimit::Text(text))) => text.clone(),
            _ => String::new(),
        };
        let settings = |matrix: &Matrix| {
            [
                ("plan", matrix.suite.clone()),
                ("varied service", matrix.service.clone()),
                ("objective", matrix.conditions.slo.as_ref().map_or("the plan's".to_owned(), ToString::to_string)),
                ("gateway CPUs", fixed(matrix, |entry| &entry.gateway_cpus)),
                ("gateway memory", fixed(matrix, |entry| &entry.gateway_memory)),
                ("stage duration", matrix.stage_duration.clone()),
                ("refine steps", matrix.refine_steps.to_string()),
                ("repeats", matrix.repeats.to_string()),
            ]
        };
        let unlike = settings(first)
            .into_iter()
            .zip(settings(second))
            .filter(|(a, b)| a != b && !a.1.is_empty() && !b.1.is_empty());
        let mut names = [first, second].map(|matrix| matrix.worker_backend.clone());
        if names[0] == names[1] || names.iter().any(String::is_empty) {
            names = [first, second].map(|matrix| matrix.matrix_id.clone());
        }
        Self {
            notes: names
                .iter()
                .zip([first, second])
                .flat_map(|(name, it)| it.notes.iter().map(move |note| format!("{name}: {note}")))
                .collect(),
            names,
            unlike: unlike.map(|((name, a), (_, b))| format!("{name} ({a} against {b})")).collect(),
            cells: both.cells().into_iter().filter_map(change).collect(),
        }
    }

    pub fn document(&self) -> Document {
        let [first, second] = &self.names;
        let mut answer = Answer::new(&format!("{second} against {first}"));
        let mut sections = Vec::new();
        for cells in self.cells.chunk_by(|a, b| a.scenario == b.scenario) {
            answer.row(&cells[0].scenario, &self.tally(cells));
            sections.extend(Section::of(&cells[0].scenario, self.blocks(cells)));
        }
        self.notes.iter().for_each(|note| answer.advise(note));
        if !self.unlike.is_empty() {
            answer.advise(&format!("The matrices differ in {}.", self.unlike.join(", ")));
        }
        if self.cells.iter().flat_map(|cell| [cell.first, cell.second]).flatten().any(|safe| safe.lower_bound) {
            answer.advise("≥ is a lower bound, so a change from or to it is only a bound, and between two is unknown.");
        }
        answer.advise("These are differences between medians. No significance is claimed.");
        Document { title: "Matrix comparison".to_owned(), context: Vec::new(), tone: Tone::Plain, answer, sections }
    }

    fn tally(&self, cells: &[CellChange]) -> String {
        let count = |sign: f64, doubtful: Bound| {
            let sure =
                |cell: &&CellChange| cell.bound != Some(doubtful) && cell.change.is_some_and(|by| by * sign > 0.0);
            cells.iter().filter(sure).count()
        };
        let (higher, lower) = (count(1.0, Bound::AtMost), count(-1.0, Bound::AtLeast));
        let (name, rest) = (&self.names[1], cells.len() - higher - lower);
        format!(
            "{name} is higher in {higher} of {} cells, lower in {lower}, and level or unknown in {rest}",
            cells.len()
        )
    }

    fn blocks(&self, cells: &[CellChange]) -> [Block; 2] {
        let size = |cell: &CellChange| summary::size_of(cell.cpus, cell.ram_gib);
        let show = |safe: Option<Capacity>| safe.map_or("missing".to_owned(), summary::capacity);
        let rows = cells.iter().map(|cell| {
            let change = cell.change.zip(cell.bound).map(|(by, bound)| wording::bounded(wording::change(by), bound));
            vec![size(cell).into(), show(cell.first).into(), show(cell.second).into(), change.into()]
        });
        let drawn = cells.iter().filter(|cell| cell.first.or(cell.second).is_some()).flat_map(|cell| {
            [0, 1].map(|side| {
                let safe = [cell.first, cell.second][side];
                Bar {
                    name: format!("{} · {}", size(cell), self.names[side]),
                    value: safe.map(|safe| safe.rate),
                    label: show(safe),
                    colour: side,
                    open_ended: safe.is_some_and(|safe| safe.lower_bound),
                }
            })
        });
        [
            Block::Table(Table::new(&["Size", &self.names[0], &self.names[1], "Change"], &[0], rows)),
            bars("Safe capacity", &drawn.collect::<Vec<_>>()),
        ]
    }
}
