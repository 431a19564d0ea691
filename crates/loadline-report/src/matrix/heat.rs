//! The grid of a matrix, CPUs across and RAM down: in a page, and as `capacity.svg`.

use loadline_core::matrix::{Amount, GridCell, Matrix};
use maud::html;

use super::summary::{self, MARKS};
use crate::{
    document::{Block, one_line},
    wording,
};

const CELL_WIDTH: usize = 164;
const CELL_HEIGHT: usize = 84;
const LEFT: usize = 88;
const MARGIN: usize = 24;

const SVG_STYLE: &str = "\
    svg{--card:#fff;--ink:#16202c;--soft:#586576;--line:#e1e5eb;--c0:#1f66d0}\
    @media screen and (prefers-color-scheme:dark){svg{--card:#161d26;--ink:#e6ebf2;--soft:#98a5b6;--line:#293340;--c0:#67a8ff}}\
    .page{fill:var(--card)}text{fill:var(--ink)}.soft{fill:var(--soft)}\
    .measured{fill:var(--c0)}.bound{fill:var(--line)}.missing{stroke:var(--soft)}";

/// How one cell is drawn.
struct Tile {
    class: &'static str,
    /// From 0 to 1, of the scenario's highest measured figure. Only measured cells have one.
    shade: Option<f64>,
    figure: String,
    details: Vec<String>,
    hover: String,
}

/// A scenario's tiles, a row for each amount of RAM.
fn tiles(matrix: &Matrix, cells: &[GridCell]) -> Vec<(Amount, Vec<Tile>)> {
    let exact = |cell: &GridCell| cell.safe?.exact();
    let highest = cells.iter().filter_map(exact).fold(0.0, f64::max);
    let tile = |cell: &GridCell| {
        let gains = [("C", cell.cpu_gain), ("M", cell.ram_gain)];
        let gains = gains.into_iter().filter_map(|(letter, gain)| Some(format!("{letter} {}", wording::change(gain?))));
        let details =
            [summary::peak(cell).map(|peak| format!("peak {peak}")), Some(gains.collect::<Vec<_>>().join(" · "))];
        let mark = if cell.horizontal_wins() == Some(true) { " H" } else { "" };
        let remark = cell.remark.as_ref().map(|remark| format!("; {remark}")).unwrap_or_default();
        Tile {
            class: cell.safe.map_or("missing", |safe| if safe.lower_bound { "bound" } else { "measured" }),
            shade: exact(cell).map(|rate| rate / highest),
            figure: summary::safe(cell).map_or("missing".to_owned(), |safe| safe + mark),
            details: details.into_iter().flatten().filter(|detail| !detail.is_empty()).collect(),
            hover: one_line(&format!("{}: {} valid{remark}", summary::size(cell), summary::repeats(cell))),
        }
    };
    let row = |ram_gib| (ram_gib, cells.iter().filter(|cell| cell.ram_gib == ram_gib).map(tile).collect());
    matrix.ram_steps().into_iter().map(row).collect()
}

/// `cells` are one scenario's.
pub(super) fn figure(matrix: &Matrix, cells: &[GridCell]) -> Block {
    Block::Figure(html! {
        figure.scroll {
            table.heat {
                tr { th {} @for cpus in matrix.cpu_steps() { th { (cpus) " CPU" } } }
                @for (ram_gib, row) in tiles(matrix, cells) {
                    tr {
                        th { (ram_gib) " GiB" }
                        @for tile in row {
                            td.(tile.class) style=[tile.shade.map(|shade| format!("--shade:{shade:.3}"))] title=(tile.hover) {
                                b { (tile.figure) }
                                @for detail in &tile.details { span { (detail) } }
                            }
                        }
                    }
                }
            }
        }
    })
}

/// Colours are given as attributes too, for viewers that ignore style sheets.
pub(super) fn to_svg(matrix: &Matrix, cells: &[GridCell]) -> String {
    let panels: Vec<_> = cells.chunk_by(|a, b| a.scenario == b.scenario).collect();
    let panel_height = 64 + matrix.ram_steps().len() * CELL_HEIGHT;
    let legend_top = 72 + panels.len() * panel_height;
    let width = (LEFT + matrix.cpu_steps().len() * CELL_WIDTH + MARGIN).max(760);
    let height = legend_top + MARKS.len() * 18 + 8;
    let title = format!("Safe capacity: {}", one_line(&summary::title(matrix)));
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox=(format!("0 0 {width} {height}"))
            font-family="system-ui, 'Liberation Sans', sans-serif" font-size="12" {
            title { (title) }
            style { (SVG_STYLE) }
            rect.page width="100%" height="100%" fill="#fff" {}
            text x=(MARGIN) y="36" font-size="19" font-weight="700" { (title) }
            @for (index, panel) in panels.iter().enumerate() {
                g transform=(format!("translate(0 {})", 56 + index * panel_height)) {
                    text x=(MARGIN) y="20" font-size="14" font-weight="600" { (one_line(&panel[0].scenario)) }
                    @for (column, cpus) in matrix.cpu_steps().iter().enumerate() {
                        text.soft x=(LEFT + column * CELL_WIDTH + CELL_WIDTH / 2) y="44" text-anchor="middle" { (cpus) " CPU" }
                    }
                    @for (row, (ram_gib, tiles)) in tiles(matrix, panel).iter().enumerate() {
                        @let top = 52 + row * CELL_HEIGHT;
                        text.soft x=(LEFT - 10) y=(top + CELL_HEIGHT / 2 + 4) text-anchor="end" { (ram_gib) " GiB" }
                        @for (column, tile) in tiles.iter().enumerate() {
                            g transform=(format!("translate({} {top})", LEFT + column * CELL_WIDTH)) { (svg_tile(tile)) }
                        }
                    }
                }
            }
            @for (line, (mark, meaning)) in MARKS.iter().enumerate() {
                text x=(MARGIN) y=(legend_top + line * 18) font-weight="600" { (mark) }
                text.soft x=(LEFT) y=(legend_top + line * 18) { (meaning) }
            }
        }
    };
    svg.into_string() + "\n"
}

fn svg_tile(tile: &Tile) -> maud::Markup {
    let fill = match tile.class {
        "measured" => "#1f66d0",
        "bound" => "#e1e5eb",
        _ => "none",
    };
    let first_line = CELL_HEIGHT / 2 + 6 - 8 * tile.details.len();
    html! {
        title { (tile.hover) }
        rect.(tile.class) x="2" y="2" width=(CELL_WIDTH - 4) height=(CELL_HEIGHT - 4) rx="6" fill=(fill)
            fill-opacity=[tile.shade.map(|shade| format!("{:.2}", 0.08 + 0.42 * shade))] stroke-dasharray="3 3" {}
        text x=(CELL_WIDTH / 2) y=(first_line) text-anchor="middle" font-size="17" font-weight="700" { (tile.figure) }
        @for (line, detail) in (1..).zip(&tile.details) {
            text x=(CELL_WIDTH / 2) y=(first_line + 1 + 16 * line) text-anchor="middle" { (detail) }
        }
    }
}
