//! Lists of CPUs, as `taskset -c` writes them.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use rustix::thread::{CpuSet, sched_getaffinity};

/// CPU numbers, in the order given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CpuList(pub Vec<usize>);

impl CpuList {
    /// The CPUs that this process may run on.
    pub fn allowed() -> anyhow::Result<Self> {
        let set = sched_getaffinity(None).context("cannot read which CPUs this process may use")?;
        Ok(Self(
            (0..CpuSet::MAX_CPU)
                .filter(|&cpu| set.is_set(cpu))
                .collect(),
        ))
    }
}

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| match text.trim().parse::<usize>() {
            Ok(cpu) if cpu < CpuSet::MAX_CPU => Ok(cpu),
            Ok(cpu) => Err(format!(
                "there is no CPU {cpu}; the highest possible is {}",
                CpuSet::MAX_CPU - 1
            )),
            Err(_) => Err("give CPU numbers and ranges, as in 0,2,4-7".to_owned()),
        };
        let mut cpus = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (number(first)?, number(last)?);
            if first > last {
                return Err(format!("a range goes upwards; write {last}-{first}"));
            }
            cpus.extend(first..=last);
            if cpus.len() > CpuSet::MAX_CPU {
                return Err(format!("list at most {} CPUs", CpuSet::MAX_CPU));
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = (self.0.chunk_by(|left, right| left + 1 == *right))
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            })
            .collect();
        formatter.write_str(&ranges.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_keep_their_order() {
        let list: CpuList = "7, 2-4,5,0".parse().unwrap();
        assert_eq!(list.0, [7, 2, 3, 4, 5, 0]);
        assert_eq!(list.to_string(), "7,2-5,0");
    }

    #[test]
    fn a_bad_list_is_refused_with_the_fix() {
        for (text, fix) in [
            ("", "as in 0,2,4-7"),
            ("1,,2", "as in 0,2,4-7"),
            ("-1", "as in 0,2,4-7"),
            ("3-1", "write 1-3"),
            ("0-99999999999", "no CPU 99999999999"),
            ("0-1000,0-1000", "at most"),
        ] {
            let error = text.parse::<CpuList>().unwrap_err();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }
}
