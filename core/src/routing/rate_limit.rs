//! A sender's `rate_limit`, which all of its bindings and shards share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::syntax::Setting;
use crate::time::Moment;

/// How far sends may run ahead, since a shard does not wake for each.
const SLACK: Duration = Duration::from_millis(5);
const PERIOD_MAX: Duration = Duration::from_secs(366 * 24 * 3600);

/// Spaces sends evenly.
#[derive(Debug)]
pub struct RateLimit {
    interval_ns: u64,
    /// When the next send is due.
    due_ns: AtomicU64,
}

impl RateLimit {
    pub(crate) fn read(setting: &Setting<'_>) -> Option<Self> {
        let limit = Self::parse(setting.text()?);
        if limit.is_none() {
            setting.error(format!("`rate_limit` is {}, but must be a count and a time, such as `100/s`, `600/m` or `5/10s`", setting.shown()));
        }
        limit
    }

    fn parse(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let count = count
            .trim()
            .parse()
            .ok()
            .filter(|count: &f64| (0.001..=1e9).contains(count))?;
        let period = humantime::parse_duration(period.trim())
            .or_else(|_| humantime::parse_duration(&format!("1{}", period.trim())));
        let interval = period
            .ok()
            .filter(|period| !period.is_zero() && *period <= PERIOD_MAX)?
            .div_f64(count);
        Some(Self {
            interval_ns: interval.min(PERIOD_MAX).as_nanos() as u64,
            due_ns: AtomicU64::new(0),
        })
    }

    /// When a send may go, unless one may at `now`. None may before then.
    #[inline]
    pub fn wait_until(&self, now: Moment) -> Option<Moment> {
        let earliest_ns = self
            .due_ns
            .load(Relaxed)
            .saturating_sub(SLACK.as_nanos() as u64);
        Some(Moment::from_nanos(earliest_ns)).filter(|earliest| *earliest > now)
    }

    /// Counts a send.
    pub fn spend(&self, now: Moment) {
        self.due_ns.fetch_max(now.as_nanos(), Relaxed);
        self.due_ns.fetch_add(self.interval_ns, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        let interval_ms = |text| RateLimit::parse(text).map(|limit| limit.interval_ns / 1_000_000);
        for (text, expected) in [
            ("100/s", 10),
            ("100 / second", 10),
            ("600/min", 100),
            ("5/10s", 2000),
            ("0.5/s", 2000),
            ("3600/h", 1000),
        ] {
            assert_eq!(interval_ms(text), Some(expected), "{text}");
        }
        for text in [
            "100", "0/s", "-1/s", "1/0s", "1,000/s", "NaN/s", "1/", "1/99999y",
        ] {
            assert_eq!(interval_ms(text), None, "{text}");
        }
    }

    #[test]
    fn an_idle_time_earns_no_burst() {
        let limit = RateLimit::parse("100/s").unwrap();
        let sends = (5000..6000)
            .map(|ms| Moment::from_nanos(ms * 1_000_000))
            .flat_map(|now| {
                let limit = &limit;
                std::iter::from_fn(move || {
                    limit.wait_until(now).is_none().then(|| limit.spend(now))
                })
            });
        assert_eq!(sends.count(), 101);
    }
}
