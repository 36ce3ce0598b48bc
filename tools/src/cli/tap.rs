//! `shardbridge tap`.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use clap::Args;
use shardbridge_core::ports::settings::Settings;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::remote::{self, Remote};
use crate::base::failure::{Output, Usage};
use crate::base::logging;
use crate::base::text::{escape, excerpt, grouped};
use crate::control::tap::{Line, RATE_DEFAULT, STOPPED, TapRequest};
use crate::control::{Access, Request};

const MESSAGE_CHARACTERS_MAX: usize = 1000;

#[derive(Args)]
pub(super) struct TapCommand {
    #[command(flatten)]
    remote: Remote,

    /// The route, where the router has several
    #[arg(long, value_name = "ID")]
    route: Option<String>,

    /// Show only the messages that this selects, such as "region = 'eu' AND qty > 3"
    #[arg(long, value_name = "EXPR")]
    selector: Option<String>,

    /// The most messages to show a second, up to 1000
    #[arg(long, value_name = "N", default_value_t = RATE_DEFAULT)]
    rate: u32,

    /// End after this many messages
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,

    /// Print one JSON object a message, with the whole message
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Totals {
    shown: AtomicU64,
    skipped: AtomicU64,
}

impl TapCommand {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let mut request = TapRequest {
            route: String::new(),
            selector: self.selector.clone(),
            rate: self.rate,
        };
        request.check().map_err(Usage)?;
        let settings = self.remote.locate(data_dir)?;
        let status = remote::status(Access::open(&settings, "tap")?)?;
        request.route = remote::choose_route(&status, self.route.as_deref())?;

        // The stream has a thread of its own, so that Ctrl-C works while it waits or is held up.
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
        let (handle, totals) = (signals.handle(), Arc::new(Totals::default()));
        let counted = totals.clone();
        let stream = std::thread::Builder::new().spawn(move || {
            let result = self.follow(&settings, request, &counted);
            handle.close();
            result
        })?;
        let result = match signals.forever().next() {
            Some(_) => Ok(()),
            None => (stream.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        };
        let [shown, skipped] = [&totals.shown, &totals.skipped].map(|total| total.load(Relaxed));
        if result.is_ok() || shown + skipped > 0 {
            logging::print(format!(
                "{} shown, {} skipped\n",
                grouped(shown),
                grouped(skipped)
            ));
        }
        result
    }

    fn follow(
        &self,
        settings: &Settings,
        request: TapRequest,
        totals: &Totals,
    ) -> anyhow::Result<()> {
        let mut opening = Some(format!(
            "Tapping route {:?}, up to {} a second. Ctrl-C ends.\n",
            request.route, request.rate
        ));
        let is_complete =
            || (self.count).is_some_and(|count| totals.shown.load(Relaxed) >= count.get());
        let each = |line: Line| {
            if let Some(opening) = opening.take() {
                logging::print(opening);
            }
            let newly_skipped = line
                .skipped
                .saturating_sub(totals.skipped.swap(line.skipped, Relaxed));
            let out = &mut io::stdout();
            if !self.json {
                out.write_all(describe(&line, newly_skipped).as_bytes())?;
            } else if line.message.is_some() {
                line.write(out)?;
            }
            totals
                .shown
                .fetch_add(line.message.is_some().into(), Relaxed);
            if is_complete() {
                return Err(io::Error::other("the count is reached"));
            }
            Ok(())
        };
        let result =
            Access::open(settings, "tap")?.ask_each(&Request::Tap(request), &|| false, each);
        match result {
            _ if is_complete() => Ok(()),
            // A stop cuts the stream off, with no word of why.
            Err(error) if !error.is::<Output>() && Access::running(settings).is_err() => {
                bail!(STOPPED)
            }
            result => result,
        }
    }
}

/// The text form: what was skipped since the last line, the decision and the message.
fn describe(line: &Line, newly_skipped: u64) -> String {
    let gap = match newly_skipped {
        0 => String::new(),
        count => format!("... {} skipped\n", grouped(count)),
    };
    let (Some(unix_ms), Some(outcome), Some(message)) =
        (line.unix_ms, &line.outcome, &line.message)
    else {
        return gap;
    };
    let time =
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms));
    let deliveries = (line.deliveries.iter().flatten())
        .map(|delivery| format!(" to {} at {:?}", delivery.binding, delivery.address));
    let details = match &line.reason {
        Some(reason) => format!(", {reason}"),
        None => deliveries.collect::<Vec<_>>().join(","),
    };
    let message = excerpt(message.get(), MESSAGE_CHARACTERS_MAX);
    format!("{gap}{time}  {outcome}{}\n  {message}\n", escape(&details))
}
