//! A report as one HTML page, with no script and no outside asset. All text is escaped here.

use std::fmt::Display;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::escape;
use super::plot::{self, Series};

/// The heading and the notes come first, then tables and plots as they were added, then latencies.
pub struct Page {
    title: String,
    facts: String,
    notes: Vec<String>,
    /// As HTML.
    sections: String,
    latencies: Vec<Latency>,
}

/// The latencies of one case.
pub struct Latency {
    /// Names its curve, and its tag in a log.
    pub name: String,
    /// The length of each trial, and its latencies in nanoseconds.
    pub trials: Vec<(Duration, Histogram<u64>)>,
}

impl Page {
    /// A page that begins with `facts`: lines on the host, the load and the method.
    pub fn new(title: &str, facts: impl Display, notes: &[String]) -> Self {
        Self {
            title: title.to_owned(),
            facts: facts.to_string(),
            notes: notes.to_vec(),
            sections: String::new(),
            latencies: Vec::new(),
        }
    }

    /// Adds a table, from the same arguments as [`crate::harness::table::render`].
    pub fn table<const COLUMNS: usize>(
        &mut self,
        title: &str,
        header: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) {
        let header = header.map(|cell| element("th", cell)).concat();
        let mut table = format!("<table>\n<tr>{header}</tr>\n");
        for row in rows {
            table += &format!(
                "<tr>{}</tr>\n",
                row.map(|cell| element("td", &cell)).concat()
            );
        }
        self.sections += &section(title, &(table + "</table>"));
    }

    /// Adds a line plot, whose x axis is logarithmic. Points that it cannot place are left out.
    pub fn plot(&mut self, title: &str, x_label: &str, y_label: &str, series: &[Series]) {
        if let Some(plot) = plot::scaling(x_label, y_label, series) {
            self.sections += &section(title, &plot);
        }
    }

    /// Adds a plot of nanoseconds by seconds.
    pub fn over_time(&mut self, title: &str, series: &[Series]) {
        if let Some(plot) = plot::over_time(series) {
            self.sections += &section(title, &plot);
        }
    }

    /// Adds a case to the percentile plot and the log: each trial's length and its nanoseconds.
    pub fn latency<'a>(
        &mut self,
        name: &str,
        trials: impl IntoIterator<Item = (Duration, &'a Histogram<u64>)>,
    ) {
        let trials = (trials.into_iter())
            .filter(|(_, histogram)| !histogram.is_empty())
            .map(|(length, histogram)| (length, histogram.clone()))
            .collect();
        let name = name.to_owned();
        self.latencies.push(Latency { name, trials });
    }

    pub(super) fn latencies(&self) -> &[Latency] {
        &self.latencies
    }

    /// The whole document.
    pub fn to_html(&self) -> String {
        let mut body = element("h1", &self.title) + &element("pre", self.facts.trim_end());
        if !self.notes.is_empty() {
            let notes: String = self.notes.iter().map(|note| element("li", note)).collect();
            body += &format!("\n<ul class=\"notes\">{notes}</ul>\n");
        }
        body += &self.sections;
        let curves: Vec<_> = self.latencies.iter().map(Latency::curve).collect();
        if let Some(plot) = plot::percentiles(&curves) {
            body += &section("Latency by percentile", &plot);
        }
        format!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{}
<style>
{}</style>
</head>
<body>
{body}</body>
</html>
"#,
            element("title", &self.title),
            include_str!("page.css")
        )
    }
}

impl Latency {
    /// For each x, the latency that one message in x exceeds, as far as there are messages.
    pub(super) fn curve(&self) -> Series {
        const POINTS_PER_DECADE: f64 = 16.0;
        let mut merged = Histogram::<u64>::new(3).expect("a valid precision");
        for (_, histogram) in &self.trials {
            merged += histogram;
        }
        let points = (0..)
            .map(|step| 10_f64.powf(f64::from(step) / POINTS_PER_DECADE))
            .take_while(|&one_in| one_in <= merged.len() as f64)
            .map(|one_in| (one_in, merged.value_at_quantile(1.0 - 1.0 / one_in) as f64))
            .collect();
        let name = self.name.clone();
        Series { name, points }
    }
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

fn section(title: &str, html: &str) -> String {
    format!("<section>{}\n{html}</section>\n", element("h2", title))
}
