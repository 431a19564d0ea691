//! Labelled rows drawn against one scale: bars for amounts, and ranges for changes.

use maud::html;

use super::class;
use crate::document::{Block, Tone};

#[derive(Debug, Clone)]
pub struct Bar {
    pub name: String,
    /// `None` draws no bar.
    pub value: Option<f64>,
    pub label: String,
    pub colour: usize,
    /// Fades out, since the true end lies further on.
    pub open_ended: bool,
}

pub fn bars(title: &str, bars: &[Bar]) -> Block {
    let max = bars.iter().filter_map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
    Block::Figure(html! {
        figure {
            figcaption { b { (title) } }
            div.rows {
                @for bar in bars {
                    span { (bar.name) }
                    div.track {
                        @if let Some(value) = bar.value {
                            i.bar.(format!("c{}", bar.colour)).open[bar.open_ended] style=(format!("width:{:.2}%", 100.0 * value / max)) {}
                        }
                    }
                    b { (bar.label) }
                }
            }
        }
    })
}

#[derive(Debug, Clone)]
pub struct Range {
    pub name: String,
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
    pub label: String,
    pub tone: Tone,
}

/// Changes around a line at zero, over a shaded zone that reaches `zone` to each side of it.
pub fn ranges(title: &str, zone: f64, ranges: &[Range]) -> Block {
    let widest = |reach: fn(&Range) -> f64| ranges.iter().map(reach).fold(0.0, f64::max);
    // One wild interval may run off the scale, so that it does not squeeze the others to nothing.
    let needed = widest(|range| range.estimate.abs()).max(2.0 * zone).max(0.01);
    let reach = 1.1 * widest(|range| range.low.abs().max(range.high.abs())).clamp(needed, 3.0 * needed);
    let at = |change: f64| 50.0 + 50.0 * (change / reach).clamp(-1.0, 1.0);
    let span = |low: f64, high: f64| format!("left:{:.2}%;width:{:.2}%", at(low), at(high) - at(low));
    Block::Figure(html! {
        figure {
            figcaption { b { (title) } }
            div.rows {
                @for range in ranges {
                    span { (range.name) }
                    div.track.centred.(class(range.tone)) {
                        i.zone style=(span(-zone, zone)) {}
                        i.range style=(span(range.low, range.high)) {}
                        i.estimate style=(format!("left:{:.2}%", at(range.estimate))) {}
                    }
                    b { (range.label) }
                }
            }
        }
    })
}
