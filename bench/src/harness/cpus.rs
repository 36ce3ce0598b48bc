//! Lists of CPUs, and pinning the calling thread.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// CPU numbers, written as `0,2-3`. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuList(Vec<usize>);

impl CpuList {
    /// The length of the list.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Keeps the calling thread on the first CPU of the list.
    pub fn pin_to_first(&self) -> Result<()> {
        let mut set = CpuSet::new();
        set.set(self.0[0]);
        sched_setaffinity(None, &set)
            .with_context(|| format!("cannot run on CPU {}; choose another with --pin", self.0[0]))
    }

    /// Keeps the calling thread off the listed CPUs, unless that leaves it none.
    pub fn avoid(&self) -> Result<()> {
        let mut set = sched_getaffinity(None)?;
        self.0.iter().for_each(|&cpu| set.unset(cpu));
        if set.count() > 0 {
            sched_setaffinity(None, &set)?;
        }
        Ok(())
    }
}

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cpu = |number: &str| {
            number
                .parse::<usize>()
                .ok()
                .filter(|&cpu| cpu < CpuSet::MAX_CPU)
        };
        let mut cpus = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (cpu(first), cpu(last)) {
                (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
                _ => {
                    return Err(format!(
                        "{part:?} is no CPU or range; write a list like 0,2-3"
                    ));
                }
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<String> = self.0.iter().map(usize::to_string).collect();
        formatter.write_str(&numbers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_numbers_and_ranges() {
        assert_eq!("0,2-4".parse::<CpuList>().unwrap().to_string(), "0,2,3,4");
        for bad in ["", "a", "3-1", "1,", "0-99999999"] {
            assert!(bad.parse::<CpuList>().is_err(), "{bad:?}");
        }
    }
}
