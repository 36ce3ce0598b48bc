//! The router's usual flags, but with a list for `--shards`.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use crate::harness::subject::RouterOptions;

const FLAG: &str = "shards";

/// A router for each count of shards, by rising count. Never empty.
pub struct Routers(pub Vec<RouterOptions>);

impl Args for Routers {
    fn augment_args(command: Command) -> Command {
        RouterOptions::augment_args(command).mut_arg(FLAG, |flag| {
            flag.value_name("LIST")
                .value_delimiter(',')
                .hide_default_value(true)
                .help("The counts of shards [default: 1, 2, 4 and so on, up to the count of CPUs]")
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Routers {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let router = RouterOptions::from_arg_matches(matches)?;
        let counts = if matches.value_source(FLAG) == Some(ValueSource::DefaultValue) {
            let available = || std::thread::available_parallelism().map_or(1, usize::from);
            counts_for(
                router
                    .pin
                    .as_ref()
                    .map_or_else(available, |cpus| cpus.count()),
            )
        } else {
            super::rising(matches.get_many(FLAG).into_iter().flatten().copied())
        };
        let with = |shards| router.with_shards(shards);
        Ok(Self(counts.into_iter().map(with).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The powers of two below the count of CPUs, and that count, which is the router's default.
fn counts_for(cpu_count: usize) -> Vec<u16> {
    const SHARDS_MAX: usize = 256;
    let most = cpu_count.min(SHARDS_MAX) as u16;
    let powers = (0..).map(|exponent| 1 << exponent);
    powers
        .take_while(|&count| count < most)
        .chain([most])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counts_follow_the_flag_or_else_the_cpus() {
        let counts = |flags: &str| -> Vec<u16> {
            let matches =
                Routers::augment_args(Command::new("sweep")).get_matches_from(flags.split(' '));
            let Routers(routers) = Routers::from_arg_matches(&matches).unwrap();
            routers.iter().map(|router| router.shards).collect()
        };
        assert_eq!(counts("sweep --shards 4,1,4,3"), [1, 3, 4]);
        assert_eq!(counts("sweep --pin 0-5"), [1, 2, 4, 6]);
        assert_eq!(counts("sweep --pin 3"), [1]);
        assert_eq!(counts_for(1000).last(), Some(&256));
    }
}
