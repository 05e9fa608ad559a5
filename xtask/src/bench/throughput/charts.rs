//! Figures against the number of connections, as SVG, with a panel for each workload.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use plotters::{coord::Shift, prelude::*};

use super::record::Row;
use super::results::Series;
use crate::bench::contender::Contender;

/// Each contender's points, by rising connection count.
type Curves = BTreeMap<Contender, Vec<(f64, f64)>>;

const PANEL: (u32, u32) = (420, 290);
const TITLE_HEIGHT: u32 = 30;
const FONT: &str = "sans-serif";

#[derive(Clone, Copy)]
enum Measure {
    Throughput,
    P99,
}

impl Measure {
    /// The height on the chart. Latencies span decades, so theirs is a logarithm.
    fn height(self, figure: f64) -> f64 {
        match self {
            Self::Throughput => figure,
            Self::P99 => figure.max(0.001).log10(),
        }
    }

    fn axis(self, heights: impl Iterator<Item = f64> + Clone) -> std::ops::Range<f64> {
        let top = heights.clone().fold(f64::MIN, f64::max);
        match self {
            Self::Throughput => 0.0..top * 1.1,
            Self::P99 => heights.fold(f64::MAX, f64::min).floor()..top.floor() + 1.0,
        }
    }

    fn label(self, height: f64) -> String {
        match self {
            Self::Throughput => format!("{height:.0}"),
            Self::P99 if height.fract() == 0.0 => 10f64.powf(height).to_string(),
            Self::P99 => String::new(),
        }
    }
}

/// Colours that stay apart for colour-blind readers.
fn style_of(contender: Contender) -> (&'static str, RGBColor) {
    const BUILDS: [RGBColor; 3] = [
        RGBColor(0, 114, 178),
        RGBColor(0, 158, 115),
        RGBColor(204, 121, 167),
    ];
    match contender {
        Contender::Threads => ("thread per connection", RGBColor(130, 130, 130)),
        Contender::Vendor => ("the server's own pool", RGBColor(230, 159, 0)),
        Contender::SLUICE => ("Sluice", BUILDS[0]),
        Contender::Sluice { place, name } => (name, BUILDS[place % BUILDS.len()]),
    }
}

pub fn draw_series(series: &Series, dir: &Path) -> Result<()> {
    let Series {
        server, pinning, ..
    } = series;
    for (measure, name, unit) in [
        (
            Measure::Throughput,
            "throughput",
            "statements a second; sysbench's transactions",
        ),
        (Measure::P99, "p99", "a transaction's p99 in ms"),
    ] {
        let mut panels = BTreeMap::<_, Curves>::new();
        for cell in &series.cells {
            let curves = panels.entry(cell.workload.to_string()).or_default();
            for (&who, summary) in &cell.contenders {
                let figure = match measure {
                    Measure::Throughput => summary.per_second,
                    Measure::P99 => summary.transaction_p99_ms,
                };
                let point = (cell.connections as f64, measure.height(figure.median));
                curves.entry(who).or_default().push(point);
            }
        }
        let path = dir.join(format!("{server}-{pinning}-{name}.svg"));
        draw(
            &path,
            &format!("{server}, {pinning}: {unit}"),
            panels,
            measure,
        )?;
    }
    Ok(())
}

/// The chart in the README.
pub fn draw_curve(rows: &[Row], path: &Path) -> Result<()> {
    let mut panels = BTreeMap::<_, Curves>::new();
    for row in rows.iter().filter(|row| row.workload.is_sysbench()) {
        let caption = format!("{}, {}", row.server, row.workload);
        let curves = panels.entry(caption).or_default();
        let contenders = [Contender::Threads, Contender::Vendor, Contender::SLUICE];
        for (who, rate) in contenders.into_iter().zip(row.per_second) {
            if let Some(rate) = rate {
                curves
                    .entry(who)
                    .or_default()
                    .push((row.connections as f64, rate));
            }
        }
    }
    draw(
        path,
        "sysbench: transactions a second",
        panels,
        Measure::Throughput,
    )
}

/// Draws the panels that have more than one connection count, if there are any.
fn draw(
    path: &Path,
    title: &str,
    mut panels: BTreeMap<String, Curves>,
    measure: Measure,
) -> Result<()> {
    panels.retain(|_, curves| curves.values().any(|points| points.len() > 1));
    if panels.is_empty() {
        return Ok(());
    }
    let rows = panels.len().div_ceil(2);
    let size = (PANEL.0 * 2, PANEL.1 * rows as u32 + TITLE_HEIGHT);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.titled(title, (FONT, 20))?.split_evenly((rows, 2));
    for (index, (area, (caption, curves))) in areas.iter().zip(&panels).enumerate() {
        draw_panel(area, caption, curves, measure, index == 0)?;
    }
    Ok(page.present()?)
}

fn draw_panel(
    panel: &DrawingArea<SVGBackend<'_>, Shift>,
    caption: &str,
    curves: &Curves,
    measure: Measure,
    with_legend: bool,
) -> Result<()> {
    let first = curves.values().take(1).flatten();
    let counts: Vec<f64> = first.map(|&(count, _)| count).collect();
    let heights = curves.values().flatten().map(|&(_, height)| height);
    let across = (counts[0] / 1.3..counts[counts.len() - 1] * 1.3)
        .log_scale()
        .with_key_points(counts);
    let mut chart = ChartBuilder::on(panel)
        .caption(caption, (FONT, 17))
        .margin(10)
        .x_label_area_size(38)
        .y_label_area_size(52)
        .build_cartesian_2d(across, measure.axis(heights))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 14))
        .x_desc("connections")
        .x_label_formatter(&|count| format!("{count:.0}"))
        .y_labels(8)
        .y_label_formatter(&|&height| measure.label(height))
        .draw()?;
    for (&contender, points) in curves {
        let (name, colour) = style_of(contender);
        let line = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.clone(), line).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
    }
    if with_legend {
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerLeft)
            .label_font((FONT, 14))
            .draw()?;
    }
    Ok(())
}
