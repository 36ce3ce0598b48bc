//! What stands for the exporter in a build without the `http` feature.

use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::EngineHandle;

use crate::base::failure::Usage;

pub(crate) struct Export;

pub(crate) struct Exporter;

impl Export {
    pub fn prepare(settings: &Settings) -> anyhow::Result<Self> {
        let cause =
            "this build has no HTTP client; remove `telemetry`, or build with the feature `http`";
        anyhow::ensure!(settings.telemetry.is_none(), Usage(cause.into()));
        Ok(Self)
    }

    pub fn start(self, _: &EngineHandle) -> std::io::Result<Exporter> {
        Ok(Exporter)
    }
}
