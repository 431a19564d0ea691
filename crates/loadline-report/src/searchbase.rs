//! Searchbase's file formats. No other module knows them.

use loadline_core::record::Report;

use crate::samples::{Column, cpu_utilization, working_set};

const REPORT_SCHEMA: &str = "searchbase-load-report/v1";

/// The format's fixed resource columns, for a report that declares its schema.
pub(crate) fn sample_columns(report: &Report) -> Option<Vec<Column<'static>>> {
    // A scenario drives one gateway or the other, though both may be observed. The busier one is under test.
    let cpu_seconds = |name: &str| {
        let readings = || report.samples.iter().filter_map(|sample| sample.components.get(name)?.cpu_seconds);
        readings().next_back().zip(readings().next()).map(|(last, first)| last - first)
    };
    (report.schema_version == REPORT_SCHEMA).then(|| {
        let [main, isolated] = ["search-gateway", "search-gateway-isolated"];
        let observed = |name| report.samples.iter().any(|sample| sample.components.contains_key(name));
        let gateway = if !observed(main) || cpu_seconds(isolated) > cpu_seconds(main) { isolated } else { main };
        vec![
            Column::reading("gateway_working_set_bytes", gateway, working_set),
            Column::reading("worker_working_set_bytes", "crawl-worker", working_set),
            Column::reading("host_memory_used_bytes", "host", working_set),
            Column::reading("gateway_cpu_utilization", gateway, cpu_utilization),
            Column::reading("worker_cpu_utilization", "crawl-worker", cpu_utilization),
        ]
    })
}
