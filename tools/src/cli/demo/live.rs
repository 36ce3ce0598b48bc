//! The demo's second part: a trickle of events for the dashboard to show, and the user's own from `curl`.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use crossbeam_channel::Receiver;
use shardbridge_core::routing::extension::Extensions;
use shardbridge_transports::http::Reservation;

use super::events::Flow;
use super::transport::DemoTransport;
use crate::base::config_file;
use crate::base::data_dir::DataDir;
use crate::cli::engine_flags::EngineFlags;
use crate::daemon::router::Router;

const CONFIG: &str = include_str!("live.yaml");
const USUAL_PORT: u16 = 8080;
const EVENT: &str = r#"{"subject":"kiln-1","payload":{"celsius":95}}"#;
/// 200 events a second, of which two in 1,000 are faulty until there have been 500 such.
const TRICKLE: Flow = Flow {
    events: u64::MAX,
    stretch: 1000,
    faulty_stretches: 250,
    batch: 10,
    pause: Duration::from_millis(50),
};

#[derive(Args)]
pub(super) struct Live {
    /// Then take events by HTTP on this loopback port instead of 8080, or on any if it is taken
    #[arg(long)]
    port: Option<u16>,

    /// Then serve the dashboard and the admin API here, instead of on any free loopback port
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

impl Live {
    pub fn is_asked_for(&self) -> bool {
        self.port.is_some() || self.admin.is_some()
    }

    /// Serves until a signal comes.
    pub fn serve(
        &self,
        engine: &EngineFlags,
        data_dir: &Path,
        signals: &Receiver<&'static str>,
    ) -> anyhow::Result<()> {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let admin = self.admin.unwrap_or(loopback(0));
        // The dashboard has first call on a port that both want.
        let port = Some(self.port.unwrap_or(USUAL_PORT)).filter(|port| *port != admin.port());
        let reservation = Reservation::bind(loopback(port.unwrap_or(0)))
            .or_else(|_| Reservation::bind(loopback(0)))
            .context("cannot listen on 127.0.0.1; use --messages for a demo without HTTP")?;
        let address = reservation.address();

        let generator = Arc::new(DemoTransport {
            flow: TRICKLE,
            observations: Arc::default(),
        });
        let transports = shardbridge_transports::built_in().into_iter();
        let extensions = Extensions::with_transports(transports.chain([generator as _]));
        let config = format!("{CONFIG}http: {{listen_addr: '{address}'}}");
        let mut plan =
            config_file::compile(Path::new("live.yaml"), config.as_bytes(), &extensions)?.plan;
        plan.settings.data_dir = data_dir.to_owned();
        plan.settings.http.admin_addr = Some(admin);
        let options = engine.options(&plan.settings)?;
        let router = Router::start(plan, options, DataDir::claim(data_dir, "demo")?, None)?;
        let link = (router.admin().context("the admin server has not started")?).sign_in_link();
        // The demo is of use even if nobody reads its output any more.
        let ending = router.wait(signals, || drop(invite(address, &link)));
        let (_, logged) = router.stop();
        ending.and(logged)
    }
}

fn invite(address: SocketAddr, link: &str) -> io::Result<()> {
    let base = format!("http://{address}/transport/http");
    writeln!(
        io::stdout().lock(),
        "
The factory goes on at a gentle pace. This link opens the dashboard and signs you in:

    {link}

Now route your own. Watch the stream in one terminal, and post an event in another:

    curl -N {base}/senders/live/events
    curl {base}/receivers/events/messages -d '{EVENT}'

Above 90 degrees its address is `alerts`, and otherwise `telemetry`.
`shardbridge status`, `top` and `dlq list` find this demo by themselves. Ctrl-C ends it."
    )
}
