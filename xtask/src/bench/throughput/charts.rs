//! Throughput and p99 against the number of connections, as SVG, with a panel for each workload.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use clap::ValueEnum;
use plotters::{coord::Shift, prelude::*};

use super::results::{Series, Summary};
use crate::bench::{contender::Contender, workload::Workload};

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
    fn height(self, summary: &Summary) -> f64 {
        match self {
            Self::Throughput => summary.per_second.median,
            Self::P99 => summary.p99_ms.median.max(0.001).log10(),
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

/// Draws the workloads that were run at more than one connection count, if there are any.
pub fn draw(series: &Series, dir: &Path) -> Result<()> {
    let has_curve = |workload: &&Workload| {
        series
            .cells
            .iter()
            .filter(|cell| cell.workload == **workload)
            .count()
            > 1
    };
    let workloads: Vec<_> = Workload::value_variants()
        .iter()
        .filter(has_curve)
        .collect();
    if workloads.is_empty() {
        return Ok(());
    }
    let columns = workloads.len().min(2);
    let rows = workloads.len().div_ceil(columns);
    let size = (
        PANEL.0 * columns as u32,
        PANEL.1 * rows as u32 + TITLE_HEIGHT,
    );
    let Series {
        server, pinning, ..
    } = series;
    for (measure, name, unit) in [
        (Measure::Throughput, "throughput", "statements a second"),
        (Measure::P99, "p99", "p99 in ms"),
    ] {
        let path = dir.join(format!("{server}-{pinning}-{name}.svg"));
        let page = SVGBackend::new(&path, size).into_drawing_area();
        page.fill(&WHITE)?;
        let body = page.titled(&format!("{server}, {pinning}: {unit}"), (FONT, 20))?;
        for (index, (panel, &&workload)) in body
            .split_evenly((rows, columns))
            .iter()
            .zip(&workloads)
            .enumerate()
        {
            draw_panel(panel, series, workload, measure, index == 0)?;
        }
        page.present()?;
    }
    Ok(())
}

fn draw_panel(
    panel: &DrawingArea<SVGBackend<'_>, Shift>,
    series: &Series,
    workload: Workload,
    measure: Measure,
    with_legend: bool,
) -> Result<()> {
    let cells = || series.cells.iter().filter(|cell| cell.workload == workload);
    let counts: Vec<f64> = cells().map(|cell| cell.connections as f64).collect();
    let heights = cells()
        .flat_map(|cell| cell.contenders.values())
        .map(|summary| measure.height(summary));
    let across = (counts[0] / 1.3..counts[counts.len() - 1] * 1.3)
        .log_scale()
        .with_key_points(counts);
    let mut chart = ChartBuilder::on(panel)
        .caption(workload.to_string(), (FONT, 17))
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
    let contenders: BTreeSet<_> = cells().flat_map(|cell| cell.contenders.keys()).collect();
    for &contender in contenders {
        let (name, colour) = style_of(contender);
        let line = colour.filled().stroke_width(2);
        let points = series
            .curve(workload, contender)
            .map(|(count, summary)| (count as f64, measure.height(summary)));
        chart
            .draw_series(LineSeries::new(points, line).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
    }
    if with_legend {
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 14))
            .draw()?;
    }
    Ok(())
}
