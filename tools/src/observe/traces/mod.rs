//! Sends the shards' spans to a collector. No message ever waits for that.

mod otlp;

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::EngineHandle;
use shardbridge_transports::http::Collector;

use crate::base::failure::Usage;

const INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Exports until it is dropped, and then what is left.
pub(crate) struct Exporter(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}

/// An exporter, before there is an engine.
pub(crate) struct Export(Option<(Collector, otlp::Encoder)>);

impl Export {
    pub fn prepare(settings: &Settings) -> anyhow::Result<Self> {
        let collector = settings.telemetry.as_ref().map(Collector::new);
        let collector = collector.transpose().map_err(Usage)?;
        Ok(Self(collector.map(|collector| {
            (collector, otlp::Encoder::new(settings))
        })))
    }

    pub fn start(self, engine: &EngineHandle) -> std::io::Result<Exporter> {
        let Some(((collector, mut encoder), spans)) = self.0.zip(engine.spans()) else {
            return Ok(Exporter(None));
        };
        let (alive, dropped) = crossbeam_channel::bounded::<()>(0);
        let work = move || {
            let (mut lost, mut next_warning, mut is_last) = (0, Instant::now(), false);
            while !is_last {
                is_last = dropped
                    .recv_timeout(INTERVAL)
                    .is_err_and(|error| error.is_disconnected());
                let mut failure = None;
                while failure.is_none()
                    && let Some((count, json)) = encoder.next_request(&spans)
                {
                    failure = collector.post(json.into()).err();
                    lost += failure.as_ref().map_or(0, |_| count);
                }
                let overflow = spans.take_dropped();
                lost += overflow;
                if (failure.is_some() || overflow > 0) && Instant::now() >= next_warning {
                    let cause = failure
                        .unwrap_or("it does not keep up; lower `telemetry.sample_ratio`".into());
                    tracing::warn!(
                        count = std::mem::take(&mut lost),
                        "spans did not reach the collector: {cause}"
                    );
                    next_warning = Instant::now() + WARNING_INTERVAL;
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("traces".into())
            .spawn(work)?;
        Ok(Exporter(Some((alive, thread))))
    }
}
