//! Which thread is the busiest, and what to change if that is the limit.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Shard;

/// From this share of a core, a thread is the limit.
const SATURATED: f64 = 0.85;
/// The shortest and the longest span over which threads are compared.
const SPAN_MIN: Duration = Duration::from_millis(100);
const SPAN_MAX: Duration = Duration::from_secs(15);

/// The thread that has lately used the most CPU time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Busiest {
    pub thread: String,
    /// 1 is a whole core.
    pub cpu_share: f64,
    /// What to change, if it is the limit.
    pub remedy: Option<String>,
}

/// The name of each thread and its CPU time in nanoseconds, by its id.
type Times = BTreeMap<std::ffi::OsString, (String, u64)>;

#[derive(Default)]
pub(super) struct ThreadWatch {
    last: Option<(Instant, Times)>,
    shares: Vec<(String, f64)>,
}

impl ThreadWatch {
    /// Compares with the last call. If that was long ago, this one takes a moment.
    pub fn busiest(&mut self, shards: &[Shard]) -> Option<Busiest> {
        if (self.last.as_ref()).is_none_or(|(then, _)| then.elapsed() > SPAN_MAX) {
            self.last = Some((Instant::now(), read_times()));
            std::thread::sleep(SPAN_MIN);
        }
        if let Some((then, before)) = self.last.take_if(|(then, _)| then.elapsed() >= SPAN_MIN) {
            let (span_ns, times) = (then.elapsed().as_nanos() as f64, read_times());
            let shares = times.iter().filter_map(|(id, (name, time_ns))| {
                Some((
                    name.clone(),
                    time_ns.checked_sub(before.get(id)?.1)? as f64 / span_ns,
                ))
            });
            self.shares = shares.collect();
            self.last = Some((Instant::now(), times));
        }
        judge(&self.shares, shards)
    }
}

fn read_times() -> Times {
    let threads = fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten();
    let times = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        let time_ns = read("schedstat")?.split(' ').next()?.parse().ok()?;
        Some((
            thread.file_name(),
            (read("comm")?.trim_end().to_owned(), time_ns),
        ))
    });
    times.collect()
}

fn judge(shares: &[(String, f64)], shards: &[Shard]) -> Option<Busiest> {
    let (thread, cpu_share) = (shares
        .iter()
        .max_by(|(_, one), (_, other)| one.total_cmp(other)))?
    .clone();
    let are_all_busy = (shares.iter())
        .all(|(name, share)| !name.starts_with("shard-") || *share >= SATURATED * 0.8);
    let shard = (thread.strip_prefix("shard-"))
        .and_then(|number| shards.get(number.parse::<usize>().ok()?));
    let remedy = match shard {
        _ if cpu_share < SATURATED => None,
        Some(_) if are_all_busy && shards.len() > 1 => {
            Some("every shard is busy: add shards and cores, or replicas")
        }
        Some(_) if shards.len() == 1 => {
            Some("raise `--shards`, and for a cheap route also the session's `receive_connections`")
        }
        Some(shard) if shard.received >= shard.delivered / 2 => Some(
            "it reads a busy source: raise that session's `receive_connections`, or split its topics among sessions",
        ),
        Some(_) => Some("it writes to a busy target: set `connections: per_shard` on that session"),
        None if thread == "edge" => Some(
            "it runs client libraries: raise `--shards`, and split the traffic among receivers and senders",
        ),
        None if thread.starts_with("writer") => Some(
            "it writes an outbox: spread the bindings over more sessions, as each shard has its own",
        ),
        None => None,
    };
    Some(Busiest {
        thread,
        cpu_share,
        remedy: remedy.map(String::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_follows_from_which_threads_are_busy_and_what_they_do() {
        let shards = [(100, 0), (0, 100)].map(|(received, delivered)| Shard {
            cpu_seconds: 0.0,
            received,
            routed: 0,
            delivered,
        });
        for (shares, thread, remedy) in [
            ([0.5, 0.2, 0.1], "shard-0", None),
            ([0.95, 0.2, 0.1], "shard-0", Some("receive_connections")),
            ([0.2, 0.95, 0.1], "shard-1", Some("per_shard")),
            ([0.9, 0.95, 0.1], "shard-1", Some("add shards")),
            ([0.2, 0.2, 0.9], "edge", Some("client libraries")),
        ] {
            let names = ["shard-0", "shard-1", "edge"].map(String::from);
            let busiest = judge(&Vec::from_iter(names.into_iter().zip(shares)), &shards).unwrap();
            assert_eq!(
                (&*busiest.thread, busiest.remedy.is_some()),
                (thread, remedy.is_some())
            );
            assert!(
                busiest
                    .remedy
                    .unwrap_or_default()
                    .contains(remedy.unwrap_or_default())
            );
        }
    }
}
