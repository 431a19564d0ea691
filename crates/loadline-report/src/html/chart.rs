//! A line chart. Positions are percentages, so it fills any width while its text keeps its size.

use std::fmt::Write;

use maud::{Markup, Render, html};

use super::{axis::Axis, class};
use crate::document::{Block, Tone};

/// The style sheet has this many line colours.
const COLOURS: usize = 6;

#[derive(Debug, Clone)]
pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub x_title: String,
    pub tall: bool,
    pub series: Vec<ChartSeries>,
    /// Labelled vertical lines.
    pub marks: Vec<Mark>,
    /// Labelled horizontal lines.
    pub limits: Vec<Mark>,
    pub bands: Vec<Band>,
    pub dots: Vec<Dot>,
    /// What hovering near an x shows, a line of text for each value.
    pub tips: Vec<(f64, String)>,
}

#[derive(Debug, Clone)]
pub struct ChartSeries {
    pub name: String,
    pub stroke: Stroke,
    /// Each is drawn unbroken. Nothing is drawn between them, since nothing was measured there.
    pub lines: Vec<Vec<(f64, f64)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stroke {
    Colour(usize),
    /// Dashed and grey, for what was asked rather than measured.
    Guide,
    Toned(Tone),
}

impl Stroke {
    fn class(self) -> String {
        match self {
            Self::Colour(index) => format!("c{}", index % COLOURS),
            Self::Guide => "guide".to_owned(),
            Self::Toned(tone) => class(tone).to_owned(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Mark {
    pub at: f64,
    pub label: String,
    pub tone: Tone,
}

/// A stretch of the x axis, such as a stage.
#[derive(Debug, Clone, Copy)]
pub struct Band {
    pub from: f64,
    pub to: f64,
    pub tone: Tone,
}

#[derive(Debug, Clone, Copy)]
pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub stroke: Stroke,
    pub hollow: bool,
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self {
            title: title.into(),
            x,
            y,
            x_title: String::new(),
            tall: false,
            series: Vec::new(),
            marks: Vec::new(),
            limits: Vec::new(),
            bands: Vec::new(),
            dots: Vec::new(),
            tips: Vec::new(),
        }
    }

    fn across(&self, x: f64) -> String {
        format!("{}%", self.x.percent(x))
    }

    fn down(&self, y: f64) -> String {
        format!("{:.2}%", 100.0 - self.y.percent(y))
    }

    fn path(&self, series: &ChartSeries) -> String {
        let mut path = String::new();
        for line in &series.lines {
            for (index, &(x, y)) in line.iter().enumerate() {
                let command = if index == 0 { 'M' } else { ' ' };
                let _ =
                    write!(path, "{command}{:.0} {:.0}", self.x.percent(x) * 20.0, 1000.0 - self.y.percent(y) * 10.0);
            }
            // With round caps, a line of no length is a dot.
            path += if line.len() == 1 { "h0" } else { "" };
        }
        path
    }

    /// Each label has its own row and points away from the taller lines, so none is crossed or covered.
    fn marks(&self) -> Markup {
        let mut marks: Vec<_> = self.marks.iter().collect();
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        let on_the_right = marks.iter().map(|mark| self.x.percent(mark.at) - 40.0).sum::<f64>() > 0.0;
        if !on_the_right {
            marks.reverse();
        }
        let (anchor, gap) = if on_the_right { ("end", -6) } else { ("start", 6) };
        html! {
            @for (row, mark) in (1..).zip(marks) {
                g.mark.(class(mark.tone)) {
                    line x1=(self.across(mark.at)) x2=(self.across(mark.at)) y1=(-17 * row) y2="100%" {}
                    text x=(self.across(mark.at)) dx=(gap) y=(10 - 17 * row) text-anchor=(anchor) { (mark.label) }
                }
            }
        }
    }

    /// Side-by-side strips, each reaching halfway to its neighbours, that show their text on hover or touch.
    fn tips(&self) -> Markup {
        let mut tips: Vec<_> = self.tips.iter().map(|(x, text)| (self.x.percent(*x), text)).collect();
        tips.sort_by(|a, b| a.0.total_cmp(&b.0));
        let edge = |index: usize| match index {
            0 => 0.0,
            _ => tips.get(index).map_or(100.0, |(x, _)| f64::midpoint(tips[index - 1].0, *x)),
        };
        html! {
            div.tips {
                @for (index, (x, text)) in tips.iter().enumerate() {
                    i.flip[*x > 50.0] style=(format!("--x:{x}%;flex:{:.3}", edge(index + 1) - edge(index))) data-tip=(text) {}
                }
            }
        }
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        html! {
            figure.chart.tall[self.tall] {
                figcaption {
                    b { (self.title) }
                    @for series in self.series.iter().filter(|series| !series.name.is_empty()) {
                        span.key.(series.stroke.class()) { (series.name) }
                    }
                }
                div.plot style=(format!("--rows:{}", self.marks.len())) {
                    svg role="img" aria-label=(self.title) {
                        @for band in &self.bands {
                            @let width = (self.x.percent(band.to) - self.x.percent(band.from)).max(0.0);
                            rect.band.(class(band.tone)) x=(self.across(band.from)) width=(format!("{width:.2}%")) height="100%" {}
                        }
                        @for (value, label) in &self.y.ticks {
                            line.grid x2="100%" y1=(self.down(*value)) y2=(self.down(*value)) {}
                            text x="-8" y=(self.down(*value)) dy="4" text-anchor="end" { (label) }
                        }
                        @for (value, label) in &self.x.ticks {
                            text x=(self.across(*value)) y="100%" dy="17" text-anchor="middle" { (label) }
                        }
                        (self.marks())
                        svg viewBox="0 0 2000 1000" preserveAspectRatio="none" {
                            @for series in &self.series { path.(series.stroke.class()) d=(self.path(series)) {} }
                        }
                        // After the lines, so that none crosses a label.
                        @for limit in &self.limits {
                            g.mark.(class(limit.tone)) {
                                line x2="100%" y1=(self.down(limit.at)) y2=(self.down(limit.at)) {}
                                text x="4" y=(self.down(limit.at)) dy="-5" { (limit.label) }
                            }
                        }
                        @for dot in &self.dots {
                            circle.(dot.stroke.class()).hollow[dot.hollow] cx=(self.across(dot.x)) cy=(self.down(dot.y)) r="3.5" {}
                        }
                    }
                    (self.tips())
                }
                @if !self.x_title.is_empty() { p.x-title { (self.x_title) } }
            }
        }
    }
}

impl From<Chart> for Block {
    fn from(chart: Chart) -> Self {
        Self::Figure(chart.render())
    }
}
