//! A matrix as a document: the best size for each scenario, then every cell.

use loadline_core::{
    matrix::{Amount, Capacity, GridCell, Matrix, Need},
    record::Mode,
    units::{Rate, show_bytes, show_count, show_number},
};

use super::heat;
use crate::{
    answer::Answer,
    document::{Block, Document, Section, Table, Tone},
    html::{
        axis::Axis,
        chart::{Chart, ChartSeries, Dot, Stroke},
    },
    wording::{self, at_least, rates_in},
};

/// A cell this close to the highest figure is as good as it, within a discovery's own noise.
const NEAR_BEST: f64 = 0.95;

pub(super) const MARKS: [(&str, &str); 5] = [
    ("≥", "A lower bound: the limit was not reached. It is left out of gains."),
    ("C, M", "The gain over the next lower CPU (C) or RAM (M) setting. Small ones need repeats to trust."),
    ("H", "Two replicas of half the size might carry 15% more. This assumes linear scaling and was not measured."),
    ("peak", "The highest sampled working set. Brief peaks can be missed, so do not size RAM on it alone."),
    ("missing", "Not run, or no repeat was valid. It is not zero."),
];

pub(super) fn title(matrix: &Matrix) -> String {
    let names = [&matrix.suite, &matrix.service, &matrix.worker_backend].map(String::as_str);
    let title = names.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>().join(" / ");
    if title.is_empty() { "CPU × RAM matrix".to_owned() } else { title }
}

pub(super) fn size(cell: &GridCell) -> String {
    size_of(cell.cpus, cell.ram_gib)
}

pub(super) fn size_of(cpus: Amount, ram_gib: Amount) -> String {
    format!("{cpus} CPU, {ram_gib} GiB")
}

pub(super) fn safe(cell: &GridCell) -> Option<String> {
    cell.safe.map(capacity)
}

pub(super) fn capacity(safe: Capacity) -> String {
    at_least(rates_in(safe.mode)(safe.rate), safe.lower_bound)
}

/// How these cells' rates are worded: as sessions only if every figure among them is a count.
fn rates_of<'a>(cells: impl IntoIterator<Item = &'a GridCell>) -> fn(f64) -> String {
    let modes = cells.into_iter().filter_map(|cell| Some(cell.safe?.mode));
    rates_in(modes.reduce(|a, b| if a == b { a } else { Mode::Open }).unwrap_or_default())
}

pub(super) fn peak(cell: &GridCell) -> Option<String> {
    cell.peak_mib.map(|mib| show_bytes(mib * f64::from(1 << 20)))
}

pub(super) fn repeats(cell: &GridCell) -> String {
    format!("{} of {}", cell.valid_repeats, cell.total_repeats)
}

/// With `need`, it also says which sizes carry that rate.
pub fn document(matrix: &Matrix, need: Option<Rate>) -> Document {
    let cells = matrix.cells();
    let scenarios: Vec<_> = cells.chunk_by(|a, b| a.scenario == b.scenario).collect();
    let measured = cells.iter().filter(|cell| cell.safe.is_some()).count();
    let mut answer = Answer::new(&format!("Capacity matrix: {measured} of {} cells measured", cells.len()));
    for cells in &scenarios {
        answer.row(&cells[0].scenario, &best(cells));
    }
    let mut sections = Vec::new();
    if let Some(wanted) = need {
        let needs = matrix.need(wanted);
        for need in &needs {
            let found =
                need.smallest.as_ref().and_then(|cell| Some(format!("{} (safe at {})", size(cell), safe(cell)?)));
            let found = found.unwrap_or_else(|| "no measured cell carries it alone".to_owned());
            let rate = rates_of(need.projections.iter().map(|projection| &projection.cell));
            answer.row(&format!("Smallest for {}", rate(wanted.get())), &format!("{}: {found}", need.scenario));
        }
        let rate = rates_of(&cells);
        sections.push(Section::of(format!("Replicas for {} (a projection)", rate(wanted.get())), projections(&needs)));
    }
    advise(&mut answer, matrix, &cells);

    for cells in &scenarios {
        let blocks = [Some(heat::figure(matrix, cells)), scaling(matrix, cells), Some(table(cells))];
        sections.push(Section::of(&cells[0].scenario, blocks.into_iter().flatten()));
    }
    let marks = MARKS.map(|(mark, meaning)| (mark.to_owned(), meaning.to_owned()));
    sections.push(Section::of("Marks", [Block::Facts(marks.to_vec())]));
    let context = vec![
        matrix.matrix_id.clone(),
        format!("{} stages", matrix.stage_duration),
        wording::counted(matrix.repeats.into(), "repeat"),
        format!("seed {}", matrix.seed),
    ];
    let tone = if measured == cells.len() && measured > 0 { Tone::Good } else { Tone::Doubtful };
    Document { title: title(matrix), context, tone, answer, sections: sections.into_iter().flatten().collect() }
}

fn best(cells: &[GridCell]) -> String {
    let figures = || cells.iter().filter_map(|cell| Some((cell, cell.safe?)));
    let Some((top, highest)) = figures().rev().max_by(|a, b| a.1.rate.total_cmp(&b.1.rate)) else {
        return "no cell has a figure".to_owned();
    };
    if figures().any(|(_, safe)| safe.lower_bound) {
        return format!("{} at {}; the highest limit was not found", safe(top).unwrap_or_default(), size(top));
    }
    let text = format!("highest safe capacity {} at {}", capacity(highest), size(top));
    match figures().find(|(_, safe)| safe.rate >= NEAR_BEST * highest.rate).filter(|(cell, _)| *cell != top) {
        Some((smaller, safe)) => format!("{text}; {} is within 5% at {}", size(smaller), capacity(safe)),
        None => text,
    }
}

fn advise(answer: &mut Answer, matrix: &Matrix, cells: &[GridCell]) {
    for note in &matrix.notes {
        answer.advise(note);
    }
    if let left @ 1.. = matrix.remaining().len() as u64 {
        answer
            .advise(&format!("{} still to do. Continue with loadline matrix --resume.", wording::counted(left, "run")));
    }
    if cells.iter().any(|cell| cell.safe.is_some_and(|safe| safe.lower_bound)) {
        answer.advise("Cells marked ≥ did not reach their limit. Raise the scenario's max_rate if they matter.");
    }
    if matrix.repeats == 1 {
        answer.advise("Each cell was run once, so small gains may be noise. Use --repeats 3 before deciding.");
    }
    answer.advise("The generator shared the target's machine. Repeat promising sizes from another before buying.");
}

fn projections(needs: &[Need]) -> [Block; 2] {
    let rows = needs.iter().flat_map(|need| &need.projections).map(|projection| {
        let (cell, replicas) = (&projection.cell, projection.replicas);
        let is_most = replicas > 1 && cell.safe.is_some_and(|safe| safe.lower_bound);
        let total = |each: f64| show_number(each * replicas as f64);
        vec![
            cell.scenario.as_str().into(),
            size(cell).into(),
            safe(cell).into(),
            format!("{}{}", if is_most { "≤ " } else { "" }, show_count(replicas)).into(),
            format!("{} CPU, {} GiB", total(cell.cpus.get()), total(cell.ram_gib.get())).into(),
            if replicas == 1 { "measured" } else { "projected" }.into(),
        ]
    });
    let note =
        "A projection assumes linear scaling. It measures no load balancer, shared dependency or second replica.";
    [
        Block::Table(Table::new(
            &["Scenario", "Size", "Safe each", "Replicas", "In all", "Basis"],
            &[0, 1, 4, 5],
            rows,
        )),
        Block::Note(note.to_owned()),
    ]
}

fn table(cells: &[GridCell]) -> Block {
    let rows = cells.iter().map(|cell| {
        let mark = if cell.horizontal_wins() == Some(true) { "H " } else { "" };
        vec![
            size(cell).into(),
            safe(cell).unwrap_or_else(|| "missing".to_owned()).into(),
            repeats(cell).into(),
            peak(cell).into(),
            cell.cpu_gain.map(wording::change).into(),
            cell.ram_gain.map(wording::change).into(),
            cell.two_replica_proxy.map(|proxy| format!("{mark}{}", rates_of(cells)(proxy))).into(),
            cell.remark.clone().into(),
        ]
    });
    let names = ["Size", "Safe capacity", "Valid repeats", "Peak", "C gain", "M gain", "Two halves", "Limit or remark"];
    Block::Table(Table::new(&names, &[0, 7], rows))
}

/// A line for each amount of RAM. Lower bounds are hollow dots that no line passes through.
fn scaling(matrix: &Matrix, cells: &[GridCell]) -> Option<Block> {
    let cpu_steps = matrix.cpu_steps();
    let highest = cells.iter().filter_map(|cell| Some(cell.safe?.rate)).reduce(f64::max)?;
    let most = cpu_steps.last().filter(|_| cpu_steps.len() > 1)?.get();
    let rate = rates_of(cells);
    let mut chart = Chart::new("Safe capacity by CPUs", Axis::linear(most, show_number), Axis::linear(highest, rate));
    (chart.tall, chart.x_title) = (true, "CPUs".to_owned());
    for (index, ram_gib) in matrix.ram_steps().into_iter().enumerate() {
        let stroke = Stroke::Colour(index);
        let row: Vec<_> = cells.iter().filter(|cell| cell.ram_gib == ram_gib).collect();
        let point = |cell: &&GridCell| Some((cell.cpus.get(), cell.safe?.exact()?));
        let lines = row.split(|cell| point(cell).is_none()).map(|run| run.iter().filter_map(point).collect());
        chart.series.push(ChartSeries { name: format!("{ram_gib} GiB"), stroke, lines: lines.collect() });
        chart.dots.extend(row.iter().filter_map(|cell| {
            Some(Dot { x: cell.cpus.get(), y: cell.safe?.rate, stroke, hollow: cell.safe?.lower_bound })
        }));
    }
    for column in cells.chunk_by(|a, b| a.cpus == b.cpus) {
        let lines: String =
            column.iter().filter_map(|cell| Some(format!("\n{} GiB: {}", cell.ram_gib, safe(cell)?))).collect();
        chart.tips.push((column[0].cpus.get(), format!("{} CPU{lines}", column[0].cpus)));
    }
    Some(chart.into())
}
