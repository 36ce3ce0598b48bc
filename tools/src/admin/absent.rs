//! What stands for the admin server in a build without the `http` feature.

use std::sync::Arc;

use shardbridge_core::ports::settings::Settings;

use crate::base::failure::Usage;
use crate::control::Running;

pub(crate) enum Admin {}

pub(crate) enum Served {}

impl Admin {
    pub fn bind(settings: &Settings) -> anyhow::Result<Option<Self>> {
        if settings
            .http
            .admin_addr
            .or(settings.http.monitor_addr)
            .is_none()
        {
            return Ok(None);
        }
        let cause = "this build has no admin server; build with the `http` feature, or leave out `--admin`, `http.admin_addr` and `http.monitor_addr`";
        Err(Usage(cause.into()).into())
    }

    pub fn serve(self, _: &Settings, _: Arc<Running>) -> anyhow::Result<Served> {
        match self {}
    }
}
