use std::time::Duration;

use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn histogram(values: impl IntoIterator<Item = u64>) -> Histogram<u64> {
    let mut histogram = Histogram::new(3).unwrap();
    for value in values {
        histogram.record(value).unwrap();
    }
    histogram
}

fn series(name: &str, points: &[(f64, f64)]) -> Series {
    let (name, points) = (name.to_owned(), points.to_vec());
    Series { name, points }
}

#[test]
fn text_stays_text_everywhere_on_a_page() {
    let text = "<script>\"&\u{1b}";
    let mut page = Page::new(text, text, &[text.to_owned()]);
    page.table(text, [text], [[text.to_owned()]]);
    page.plot(text, text, text, &[series(text, &[(1.0, 1.0)])]);
    page.latency(text, [(SECOND, &histogram([5]))]);
    let html = page.to_html();
    assert!(!html.contains("<script"));
    let escaped = "&#60;script&#62;&#34;&#38;\u{fffd}";
    assert_eq!(html.matches(escaped).count(), 14);
}

#[test]
fn a_plot_places_its_points_and_leaves_out_what_has_no_place() {
    let points = [
        (0.0, 1.0),
        (1.0, 0.0),
        (2.0, 50.0),
        (3.0, f64::NAN),
        (4.0, 100.0),
    ];
    let svg = plot::scaling("x", "y", &[series("line", &points)]).unwrap();
    assert!(
        svg.contains(r#"points="90.0,310.0 457.5,162.5 825.0,15.0""#),
        "{svg}"
    );
    let lone = plot::scaling("x", "y", &[series("line", &[(1.0, 0.0)])]).unwrap();
    assert!(lone.contains(r#"points="457.5,310.0""#), "{lone}");
    assert!(plot::scaling("x", "y", &[series("line", &[])]).is_none());
    assert!(plot::percentiles(&[]).is_none());
}

#[test]
fn a_curve_merges_its_trials() {
    let mut page = Page::new("", "", &[]);
    let trials = [histogram(1..=500), histogram(501..=1005)];
    page.latency("case", trials.iter().map(|trial| (SECOND, trial)));
    let points = page.latencies()[0].curve().points;
    assert_eq!(
        [points[0].1, points[16].1, points[32].1],
        [1.0, 905.0, 995.0]
    );
}

#[test]
fn a_log_has_one_tag_for_each_case_and_rising_times() {
    let mut page = Page::new("", "", &[]);
    let (short, long) = (histogram([1_000_000]), histogram([7_000_000]));
    page.latency("a, b\n", [(SECOND, &short), (SECOND, &long)]);
    page.latency("c", [(SECOND, &long), (SECOND, &histogram([]))]);
    let log = hdr_log::render(page.latencies()).unwrap();
    let intervals: Vec<_> = IntervalLogIterator::new(&log)
        .map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => format!(
                "{} {:?} {:.0}",
                interval.tag().unwrap().as_str(),
                interval.start_timestamp(),
                interval.max()
            ),
            other => panic!("{other:?}"),
        })
        .collect();
    assert_eq!(intervals, ["a__b_ 0ns 1", "c 0ns 7", "a__b_ 1s 7"]);
}

#[test]
fn the_check_changes_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| directory.path().join(name));
    fs::write(&old, "kept").unwrap();
    let check = |hdr_log: &Path, html: &Path| {
        let (hdr_log, html) = (Some(hdr_log.to_owned()), Some(html.to_owned()));
        OutputOptions {
            json: false,
            hdr_log,
            html,
        }
        .check()
    };
    check(&old, &new).unwrap();
    assert_eq!(fs::read_to_string(&old).unwrap(), "kept");
    assert!(!new.exists());
    for bad in [&old, directory.path(), &new.join("below")] {
        assert!(check(&old, bad).unwrap_err().to_string().contains("--html"));
    }
}
