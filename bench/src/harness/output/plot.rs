//! Line plots as inline SVG.

use super::escape;
use crate::harness::table;

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 360.0;
const LEFT: f64 = 90.0;
const RIGHT: f64 = WIDTH - 35.0;
const TOP: f64 = 15.0;
const BOTTOM: f64 = HEIGHT - 50.0;
/// Closer ticks would print their names over each other.
const TICK_GAP_MIN: f64 = 30.0;
/// Distinct with the common kinds of colour blindness. Further lines differ by their dashes.
const COLOURS: [&str; 6] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#333",
];
const DASHES: [&str; 4] = ["none", "8 4", "2 3", "10 3 2 3"];

/// One line of a plot.
pub struct Series {
    /// Its name in the legend.
    pub name: String,
    /// Pairs of x and y, by rising x.
    pub points: Vec<(f64, f64)>,
}

struct Axis<'a> {
    label: &'a str,
    is_logarithmic: bool,
    /// Rising, and at least one. The first and the last are the ends of the axis.
    ticks: Vec<(f64, String)>,
}

/// A plot with a tick at each x and a y axis from zero. `None` if there is nothing to draw.
pub fn scaling(x_label: &str, y_label: &str, series: &[Series]) -> Option<String> {
    let series = drawable(series, |y| y >= 0.0);
    let mut xs: Vec<f64> = points(&series).map(|(x, _)| x).collect();
    xs.sort_by(f64::total_cmp);
    xs.dedup();
    let x = Axis {
        label: x_label,
        is_logarithmic: true,
        ticks: xs.into_iter().map(|x| (x, x.to_string())).collect(),
    };
    let highest = points(&series).map(|(_, y)| y).reduce(f64::max)?;
    Some(draw(&x, &Axis::from_zero(y_label, highest), &series, true))
}

/// A plot of nanoseconds, where x = 100 is the 99th percentile. `None` if there is nothing to draw.
pub fn percentiles(series: &[Series]) -> Option<String> {
    let series = drawable(series, |y| y > 0.0);
    let x = Axis::decades("percentile", points(&series).map(|(x, _)| x), |one_in| {
        let decimals = (one_in.log10().round() as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 100.0 / one_in)
    })?;
    let y = Axis::decades("latency", points(&series).map(|(_, y)| y), table::time)?;
    Some(draw(&x, &y, &series, false))
}

/// A plot of nanoseconds by seconds. `None` if there is nothing to draw.
pub fn over_time(series: &[Series]) -> Option<String> {
    let series = drawable(series, |y| y > 0.0);
    let x = Axis::from_zero("seconds", points(&series).map(|(x, _)| x).reduce(f64::max)?);
    let y = Axis::decades("latency", points(&series).map(|(_, y)| y), table::time)?;
    let is_sparse = series.iter().any(|line| line.points.len() < 3);
    Some(draw(&x, &y, &series, is_sparse))
}

fn drawable(series: &[Series], has_place: fn(f64) -> bool) -> Vec<Series> {
    let keep = |&(x, y): &(f64, f64)| x.is_finite() && x > 0.0 && y.is_finite() && has_place(y);
    let filtered = series.iter().map(|line| Series {
        name: line.name.clone(),
        points: line.points.iter().copied().filter(keep).collect(),
    });
    filtered.filter(|line| !line.points.is_empty()).collect()
}

fn points(series: &[Series]) -> impl Iterator<Item = (f64, f64)> + Clone {
    series.iter().flat_map(|line| line.points.iter().copied())
}

impl<'a> Axis<'a> {
    fn from_zero(label: &'a str, highest: f64) -> Self {
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let power = 10_f64.powf((highest / 5.0).log10().floor());
        let step = ([1.0, 2.0, 5.0].into_iter().map(|factor| factor * power))
            .find(|step| highest / step <= 6.0)
            .unwrap_or(10.0 * power);
        let decimals = (-step.log10().floor()) as usize;
        let ticks = (0..=(highest / step).ceil() as u32)
            .map(|index| f64::from(index) * step)
            .map(|value| (value, format!("{value:.decimals$}")));
        Self {
            label,
            is_logarithmic: false,
            ticks: ticks.collect(),
        }
    }

    fn decades(
        label: &'a str,
        values: impl Iterator<Item = f64> + Clone,
        name: fn(f64) -> String,
    ) -> Option<Self> {
        let first = values.clone().reduce(f64::min)?.log10().floor() as i32;
        let last = values.reduce(f64::max)?.log10().ceil() as i32;
        let ticks = (first..=last).map(|exponent| 10_f64.powi(exponent));
        Some(Self {
            label,
            is_logarithmic: true,
            ticks: ticks.map(|value| (value, name(value))).collect(),
        })
    }

    /// Where `value` lies, if the axis runs from `start` to `end`.
    fn place(&self, value: f64, start: f64, end: f64) -> f64 {
        let scale = |value: f64| {
            if self.is_logarithmic {
                value.ln()
            } else {
                value
            }
        };
        let low = scale(self.ticks[0].0);
        let span = scale(self.ticks[self.ticks.len() - 1].0) - low;
        let share = if span > 0.0 {
            (scale(value) - low) / span
        } else {
            0.5
        };
        start + share * (end - start)
    }
}

fn draw(x_axis: &Axis<'_>, y_axis: &Axis<'_>, series: &[Series], has_dots: bool) -> String {
    let across = |x| x_axis.place(x, LEFT, RIGHT);
    let up = |y| y_axis.place(y, BOTTOM, TOP);
    let (x_label, y_label) = (escape(x_axis.label), escape(y_axis.label));
    let (x_middle, y_middle) = (LEFT.midpoint(RIGHT), TOP.midpoint(BOTTOM));
    let mut svg = vec![format!(
        r#"<svg class="plot" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{y_label} by {x_label}" text-anchor="middle">
<text x="{x_middle}" y="{HEIGHT}" dy="-10">{x_label}</text>
<text transform="translate(14 {y_middle}) rotate(-90)">{y_label}</text>"#
    )];
    let mut free_from = 0.0;
    for (value, name) in &x_axis.ticks {
        let x = across(*value);
        if x < free_from {
            continue;
        }
        free_from = x + TICK_GAP_MIN;
        svg.push(format!(
            r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#dde1e6"/><text x="{x:.1}" y="{BOTTOM}" dy="18">{name}</text>"##
        ));
    }
    for (value, name) in &y_axis.ticks {
        let y = up(*value);
        svg.push(format!(
            r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#dde1e6"/><text x="{LEFT}" y="{y:.1}" dx="-8" dy="4" text-anchor="end">{name}</text>"##
        ));
    }
    let mut legend = String::new();
    for (index, line) in series.iter().enumerate() {
        let colour = COLOURS[index % COLOURS.len()];
        let dashes = DASHES[index / COLOURS.len() % DASHES.len()];
        let pen = format!(
            r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#
        );
        let mut path = String::new();
        for (x, y) in line.points.iter().map(|&(x, y)| (across(x), up(y))) {
            path += &format!("{x:.1},{y:.1} ");
            if has_dots {
                svg.push(format!(
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#
                ));
            }
        }
        svg.push(format!(r#"<polyline points="{}" {pen}/>"#, path.trim_end()));
        let name = escape(&line.name);
        legend += &format!(
            r#"<li><svg width="28" height="10"><path d="M0 5H28" {pen}/></svg> {name}</li>"#
        );
    }
    format!(
        "{}\n</svg>\n<ul class=\"legend\">{legend}</ul>",
        svg.join("\n")
    )
}
