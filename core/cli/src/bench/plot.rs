//! The results as an SVG: a panel for each test, with log axes and a line for each netmod, above one legend.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use nemra_base::params::Size;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{Report, Row, Section};
use super::test::Unit;
use crate::error::{CommandError, Result};

const PANEL: (u32, u32) = (520, 380);
/// The height of a line of the legend.
const LINE: u32 = 22;
const FONT: &str = "sans-serif";
/// A netmod has the same colour in every plot. People who are colour-blind can tell them apart.
const COLOURS: [(&str, RGBColor); 4] = [
    ("shm", RGBColor(0, 114, 178)),
    ("verbs", RGBColor(0, 158, 115)),
    ("tipc", RGBColor(204, 121, 167)),
    ("tcp", RGBColor(213, 94, 0)),
];
/// For mixed routes, and for any other netmod.
const GREY: RGBColor = RGBColor(70, 70, 70);

/// Finds out before the sweep whether the plot can be saved, and changes nothing.
pub(super) fn check(path: &Path) -> Result<()> {
    if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("svg")) {
        return Err(CommandError::Usage(format!(
            "plots are SVG; name the file {}",
            path.with_extension("svg").display()
        )));
    }
    let is_new = !path.is_symlink() && !path.exists();
    let opened = File::options().append(true).create(true).open(path);
    let tidied = opened.and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) });
    tidied.map_err(|cause| CommandError::Usage(cannot_write(path, cause)))
}

pub(super) fn save(report: &Report, path: &Path) -> Result<()> {
    let svg = draw(report).map_err(|cause| CommandError::Failure(cannot_write(path, cause)))?;
    fs::write(path, svg).map_err(|cause| CommandError::Failure(cannot_write(path, cause)))
}

fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot write the plot {}: {cause}", path.display())
}

type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

fn draw(report: &Report) -> Drawn<String> {
    let (sections, mut svg) = (Vec::from_iter(report.sections()), String::new());
    let (down, across) = (sections.len().div_ceil(2), sections.len().min(2));
    {
        let (width, height) = (PANEL.0 * across as u32, PANEL.1 * down as u32);
        let legend = legend(report, width);
        let page = SVGBackend::with_string(&mut svg, (width, height + LINE * (legend.len() as u32 + 1)));
        let page = page.into_drawing_area();
        page.fill(&WHITE)?;
        let (above, below) = page.split_vertically(height);
        sections
            .iter()
            .zip(above.split_evenly((down, across)))
            .try_for_each(|(section, area)| panel(section, &area))?;
        for (y, (colour, text)) in (4..).step_by(LINE as usize).zip(legend) {
            if let Some(colour) = colour {
                below.draw(&PathElement::new([(20, y + 6), (44, y + 6)], colour.stroke_width(3)))?;
            }
            below.draw(&Text::new(text, (52, y), (FONT, 16)))?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn colour(route: &str) -> RGBColor {
    COLOURS.iter().find(|(name, _)| *name == route).map_or(GREY, |&(_, colour)| colour)
}

/// Lines of text that fit into `width`, some after a sample of a route's colour.
fn legend(report: &Report, width: u32) -> Vec<(Option<RGBColor>, String)> {
    const LETTER_WIDTH: usize = 8;
    let routes = BTreeSet::from_iter(report.results.iter().map(|row| &*row.netmod));
    let routes = routes.into_iter().map(|it| (Some(colour(it)), format!("{it}: {}", report.setup.devices(it))));
    let notes = ["Points are medians. Bands span the middle 80% of samples.".to_owned(), report.setup.caption()];
    let mut lines = Vec::new();
    for (mut colour, text) in routes.chain(notes.map(|note| (None, note))) {
        let wrapped = textwrap::wrap(&text, (width as usize - 56) / LETTER_WIDTH);
        lines.extend(wrapped.into_iter().map(|line| (colour.take(), line.into_owned())));
    }
    lines
}

/// A size, and its figures: the low end of the spread, the median and the high end.
type Point = (f64, [f64; 3]);

/// Empty messages, such as a barrier's, are drawn at one byte's place only if there is nothing else.
fn points(line: &[Row]) -> Vec<Point> {
    // A log axis has no place for a share of zero, so that is drawn at 1%.
    let value = |row: &Row| if row.unit == Unit::Percent { row.value.max(1.0) } else { row.value };
    let drawable = line.iter().filter(|row| value(row) > 0.0 && (row.bytes > 0 || line.len() == 1));
    let point = |row: &Row| {
        let [low, high] = row.spread.unwrap_or([value(row); 2]);
        (row.bytes.max(1) as f64, [low, value(row), high])
    };
    drawable.map(point).collect()
}

fn panel(section: &Section<'_>, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Drawn<()> {
    let all = section.lines.iter().flat_map(|line| points(line));
    let all = Vec::from_iter(all.flat_map(|(bytes, figures)| figures.map(|figure| (bytes, figure))));
    let span = |of: fn(&(f64, f64)) -> f64| {
        let values = || all.iter().map(of);
        (values().reduce(f64::min).unwrap_or(1.0), values().reduce(f64::max).unwrap_or(1.0))
    };
    let ((left, right), (low, high)) = (span(|point| point.0), span(|point| point.1));
    let (first, last) = (left.log2().floor() as i32, right.log2().ceil() as i32);
    let step = [1, 2, 5].into_iter().find(|step| (last - first) / step < 7).unwrap_or(5);
    let step = if step == 5 && last - first < 28 { 4 } else { step };
    let sizes = (first..=last).filter(|power| (last - power) % step == 0).map(|power| 2f64.powi(power));
    let (bottom, top) = (low.log10().floor() as i32, high.log10().floor() as i32 + 1);
    let decades = Vec::from_iter((bottom..=top).map(|power| 10f64.powi(power)));

    let across = (2f64.powi(first) / 1.5..2f64.powi(last) * 1.5).log_scale().with_key_points(sizes.collect());
    let up = (decades[0]..decades[decades.len() - 1]).log_scale();
    let minor = decades[..decades.len() - 1].iter().flat_map(|decade| (2..10).map(move |n| decade * f64::from(n)));
    let up = up.with_key_points(decades.clone()).with_light_points(minor);
    let mut chart = ChartBuilder::on(area)
        .caption(&section.title, (FONT, 22))
        .margin(14)
        .margin_right(26)
        .x_label_area_size(46)
        .y_label_area_size(70)
        .build_cartesian_2d(across, up)?;
    let is_empty = section.lines.iter().copied().flatten().all(|row| row.bytes == 0);
    let better = if section.unit == Unit::Microseconds { "lower" } else { "higher" };
    chart
        .configure_mesh()
        .bold_line_style(RGBColor(205, 205, 205))
        .light_line_style(RGBColor(240, 240, 240))
        .label_style((FONT, 15))
        .x_desc("message size")
        .y_desc(format!("{} ({better} is better)", section.unit))
        .x_label_formatter(&|bytes| Size(if is_empty { 0 } else { *bytes as usize }).to_string())
        .y_label_formatter(&|value| format!("{value:.*}", (-value.log10().round()).max(0.0) as usize))
        .draw()?;
    for line in &section.lines {
        let (colour, points) = (colour(&line[0].netmod), points(line));
        let along = |which: usize| points.iter().map(move |(bytes, figures)| (*bytes, figures[which]));
        chart.draw_series([Polygon::new(Vec::from_iter(along(0).chain(along(2).rev())), colour.mix(0.2))])?;
        // A band of one size has no width.
        chart.draw_series(along(0).zip(along(2)).map(|(low, high)| PathElement::new([low, high], colour)))?;
        chart.draw_series(LineSeries::new(along(1), colour.filled().stroke_width(2)).point_size(2))?;
    }
    Ok(())
}
