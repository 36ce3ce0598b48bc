//! The arguments that say which queue is meant, and which of its entries.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::store::EntryId;

use crate::base::failure::Usage;
use crate::base::{config_file, unix_ms};
use crate::control::dlq::{Id, Selection};

/// They travel in one request, whose size is bounded.
const IDS_MAX: usize = 2000;

#[derive(Args)]
pub(super) struct Place {
    /// The config file; --data-dir alone will do if the queue is in its default place
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Place {
    pub fn settings(&self, data_dir: Option<&Path>) -> Result<Settings, Usage> {
        Ok(self.load(data_dir)?.0)
    }

    /// The settings, and the plan if a config was given.
    pub fn load(&self, data_dir: Option<&Path>) -> Result<(Settings, Option<Plan>), Usage> {
        match (&self.config, data_dir) {
            (Some(file), _) => {
                let plan = config_file::load(file, data_dir)?.plan;
                Ok((plan.settings.clone(), Some(plan)))
            }
            (None, _) => Ok((config_file::locate_router(None, data_dir)?, None)),
        }
    }
}

#[derive(Args)]
pub(super) struct Entries {
    /// The entries, as `dlq list` names them
    #[arg(value_name = "ID", conflicts_with_all = ["all", "Filters"])]
    ids: Vec<EntryId>,

    /// Every entry, or every one that the filters select
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    filters: Filters,
}

impl Entries {
    /// What the arguments select, which they must say.
    pub fn stated(self) -> Result<Selection, Usage> {
        let all = self.all;
        let selection = self.or_all()?;
        if selection.is_everything() && !all {
            return Err(Usage(
                "say which dead letters are meant: by id, with a filter such as --route, or with --all"
                    .into(),
            ));
        }
        Ok(selection)
    }

    /// What the arguments select, which is everything if there are none.
    pub fn or_all(mut self) -> Result<Selection, Usage> {
        self.ids.sort_unstable();
        self.ids.dedup();
        if self.ids.len() > IDS_MAX {
            return Err(Usage(format!(
                "one command takes up to {IDS_MAX} ids; use filters, or `xargs -n {IDS_MAX}`"
            )));
        }
        Ok(Selection {
            ids: self.ids.into_iter().map(Id).collect(),
            ..self.filters.into()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct Filters {
    /// Only those of this route
    #[arg(long, value_name = "ID")]
    route: Option<String>,

    /// Only those for this binding
    #[arg(long, value_name = "ID")]
    binding: Option<String>,

    /// Only those with this reason code, such as template_error, or with this text in their reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Only those from this time on: an age such as 90m, or UTC such as 2030-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,

    /// Only those before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,
}

impl From<Filters> for Selection {
    fn from(filters: Filters) -> Self {
        Self {
            route: filters.route,
            binding: filters.binding,
            reason: filters.reason,
            since_unix_ms: filters.since,
            until_unix_ms: filters.until,
            ..Self::default()
        }
    }
}

/// Milliseconds since 1970, from an age, a date or a date and time.
fn parse_time(text: &str) -> Result<u64, &'static str> {
    let time = match humantime::parse_duration(text) {
        Ok(age) => (SystemTime::now().checked_sub(age)).unwrap_or(SystemTime::UNIX_EPOCH),
        Err(_) => humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
            .map_err(
                |_| "give an age such as 90m, or a time in UTC such as 2030-01-31T08:00:00Z",
            )?,
    };
    Ok(unix_ms(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_date_or_a_timestamp() {
        assert_eq!(parse_time("1970-01-02"), Ok(86_400_000));
        assert_eq!(parse_time("1970-01-01T00:00:01.250Z"), Ok(1250));
        assert_eq!(parse_time("1970-01-01 00:01:00"), Ok(60_000));
        assert_eq!(parse_time("500000000000years"), Ok(0));
        let hour_ago = || unix_ms(SystemTime::now()) - 3_600_000;
        let (before, parsed, after) = (hour_ago(), parse_time("1h").unwrap(), hour_ago());
        assert!((before..=after).contains(&parsed));
    }

    #[test]
    fn a_time_that_could_be_misread_is_refused() {
        for text in [
            "",
            "15",
            "yesterday",
            "2030-01-31T08:00:00+02:00",
            "2030-02-30",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
