//! `shardbridge run`.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::LogFormat;

use super::engine_flags::EngineFlags;
use crate::base::config_file::{self, Config};
use crate::base::data_dir::DataDir;
use crate::base::logging::{self, LIFECYCLE};
use crate::daemon::router::{Ending, Router, Totals};
use crate::daemon::signals;
use crate::runtime::notify;
use crate::runtime::reload::bridges_file;

#[derive(Args)]
pub(super) struct Run {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Serve health, metrics, the dashboard and the admin API here, as in 127.0.0.1:9090
    #[arg(long, value_name = "ADDR")]
    admin: Option<std::net::SocketAddr>,

    /// The form of the log's lines, in place of the config's `bridge.log_format`
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(["text", "json"]).map(|name| if name == "json" { LogFormat::Json } else { LogFormat::Text }))]
    log_format: Option<LogFormat>,

    #[command(flatten)]
    engine: EngineFlags,
}

impl Run {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        if let Some(format) = self.log_format {
            logging::choose_format(format);
        }
        let (signals, hangups) = signals::watch_with_hangups()?;
        let Config {
            mut plan,
            remarks,
            origin,
        } = config_file::load(&self.config, data_dir)?;
        logging::choose_format(plan.settings.log_format);
        logging::start(plan.settings.log_level)?;
        config_file::print(&remarks);
        let options = self.engine.options(&plan.settings)?;
        let shutdown_timeout = plan.settings.shutdown_timeout;
        let timeout = humantime::format_duration(shutdown_timeout);

        notify::connect();
        let data_dir = DataDir::claim(&plan.settings.data_dir, "run")?;
        // Until the lock was ours, `admin` took the router for stopped and may have edited the file.
        if plan.bridges.as_ref().is_some_and(bridges_file::has_changed) {
            let fresh =
                config_file::compile(&origin.file, &origin.bytes, &config_file::built_in())?;
            plan = Plan {
                settings: plan.settings,
                ..fresh.plan
            };
        }
        plan.settings.http.admin_addr = self.admin.or(plan.settings.http.admin_addr);
        let hdr_log = self.engine.hdr_log.as_deref();
        let router = Router::start_from(Some(origin), plan, options, data_dir, hdr_log)?;
        hangups.reload(router.reloader())?;
        let running = router.running();
        notify::follow(move || Some(running.upgrade()?.reporter.status_without_latency()))?;
        crate::base::heap::trim_regularly()?;
        let ending = router.wait(&signals, || {
            notify::started("ready");
            tracing::info!(target: LIFECYCLE, "shardbridge is ready");
        });
        notify::stopping(shutdown_timeout);
        match &ending {
            Ok(Ending::Signal(name)) => {
                tracing::info!(
                    "{name}: draining for up to {timeout}; a second signal exits at once"
                );
            }
            Ok(Ending::InputEnded) => tracing::info!("the input has ended"),
            Err(error) => tracing::error!("{error}; draining for up to {timeout}"),
        }

        let (stopped, logged) = router.stop();
        if stopped.unsettled > 0 {
            tracing::warn!(
                "the drain ended with messages unsettled, at `bridge.shutdown_timeout` or a second \
                 signal; they were not acknowledged, so a source that redelivers still has them"
            );
        }
        let totals = Totals::of(&stopped.snapshot);
        tracing::info!(
            target: LIFECYCLE,
            received = totals.received,
            delivered = totals.delivered,
            filtered = totals.filtered,
            dead_lettered = totals.dead_lettered,
            unsettled = stopped.unsettled,
            in_outbox = stopped.in_outbox,
            retries = totals.retries,
            "shardbridge has stopped"
        );
        ending.and(logged)
    }
}
