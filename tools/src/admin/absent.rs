//! What stands for the admin server in a build without the `http` feature.

use std::net::SocketAddr;
use std::sync::Arc;

use shardbridge_core::ports::settings::Settings;

use crate::base::failure::Usage;
use crate::control::Running;

pub(crate) enum Admin {}

pub(crate) enum Served {}

impl Admin {
    pub fn bind(_: SocketAddr, _: &Settings) -> anyhow::Result<Self> {
        let cause = "this build has no admin server; build with the `http` feature, or leave out `--admin` and `http.admin_addr`";
        Err(Usage(cause.into()).into())
    }

    pub fn serve(self, _: &Settings, _: Arc<Running>) -> anyhow::Result<Served> {
        match self {}
    }
}
