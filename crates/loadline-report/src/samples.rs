//! `samples.csv`: a row for each interval.

use std::collections::BTreeSet;

use loadline_core::{
    record::{Report, Sample},
    resources::Usage,
    units::Rate,
};

use crate::{
    searchbase,
    spreadsheet::{self, decimal, text, whole},
};

pub(crate) struct Column<'a> {
    name: String,
    cell: Box<dyn Fn(&Sample) -> String + 'a>,
}

impl<'a> Column<'a> {
    fn new(name: impl Into<String>, cell: impl Fn(&Sample) -> String + 'a) -> Self {
        Self { name: name.into(), cell: Box::new(cell) }
    }

    pub(crate) fn reading(name: impl Into<String>, component: &'a str, cell: fn(&Usage) -> String) -> Self {
        Self::new(name, move |sample| sample.components.get(component).map(|usage| cell(usage)).unwrap_or_default())
    }
}

pub(crate) fn working_set(usage: &Usage) -> String {
    whole(usage.working_set_bytes)
}

pub(crate) fn cpu_utilization(usage: &Usage) -> String {
    decimal(usage.cpu_utilization, 4)
}

pub(crate) fn to_csv(report: &Report) -> String {
    let mut columns = vec![
        Column::new("at", |sample| sample.at.to_string()),
        Column::new("stage", |sample| text(&sample.stage)),
        Column::new("target_rate", |sample| decimal(sample.target_rate.map(Rate::get), 3)),
        Column::new("achieved_rate", |sample| decimal(Some(sample.achieved_rate), 3)),
        Column::new("active_requests", |sample| sample.active_requests.to_string()),
        Column::new("p50_ms", |sample| decimal(sample.latency.p50_ms, 3)),
        Column::new("p95_ms", |sample| decimal(sample.latency.p95_ms, 3)),
        Column::new("p99_ms", |sample| decimal(sample.latency.p99_ms, 3)),
        Column::new("errors", |sample| sample.errors.to_string()),
        Column::new("missed_requests", |sample| sample.missed_requests.to_string()),
    ];
    columns.extend(searchbase::sample_columns(report).unwrap_or_else(|| observed_columns(report)));
    columns.push(Column::new("observer_health", |sample| text(sample.observer_health.as_deref().unwrap_or_default())));

    let header: Vec<_> = columns.iter().map(|column| &column.name).collect();
    let row = |sample| columns.iter().map(|column| (column.cell)(sample)).collect();
    spreadsheet::to_csv(&header, report.samples.iter().map(row))
}

pub(crate) fn component_names(report: &Report) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    names.extend(report.samples.iter().flat_map(|sample| sample.components.keys()).map(String::as_str));
    names
}

pub(crate) fn metric_names(report: &Report) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    names.extend(report.samples.iter().flat_map(|sample| sample.metrics.keys()).map(String::as_str));
    names
}

fn observed_columns(report: &Report) -> Vec<Column<'_>> {
    let components = component_names(report).into_iter().flat_map(|name| {
        let reading = |suffix: &str, cell| Column::reading(format!("{name}_{suffix}"), name, cell);
        [
            reading("working_set_bytes", working_set),
            reading("cpu_used_cores", |usage| decimal(usage.cpu_used_cores, 4)),
            reading("cpu_utilization", cpu_utilization),
            reading("throttled_fraction", |usage| decimal(usage.throttled_fraction, 4)),
        ]
    });
    let metrics = metric_names(report).into_iter().map(|name| {
        Column::new(format!("metric_{name}"), move |sample| {
            sample.metrics.get(name).map(f64::to_string).unwrap_or_default()
        })
    });
    components.chain(metrics).collect()
}
