//! The shards' threads. All of them get an executor of one kind before any opens a link.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use rustix::thread::CpuSet;

use super::EngineError;
use crate::driver::{Driver, Executor, Surroundings};
use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::shard::mail::control::{Event, Milestones};
use crate::shard::mail::writer::WriterThread;
use crate::shard::{Shard, ShardSetup};

/// All that one shard's thread needs.
pub(super) struct Launch {
    pub parts: ShardSetup,
    pub writer: WriterThread,
    pub surroundings: Surroundings,
    pub cpu: Option<usize>,
}

/// Stops the engine if the thread that holds it panics: a router without a shard would only stall.
pub(super) struct PanicAlarm(pub Arc<Milestones>);

impl Drop for PanicAlarm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let thread = std::thread::current();
            self.0.announce(Event::Failed(format!(
                "thread {} panicked",
                thread.name().unwrap_or_default()
            )));
        }
    }
}

/// A thread that has its executor. It runs the shard that it is sent, or ends if there is none.
struct Standby {
    go: Sender<Launch>,
    thread: JoinHandle<ShardSnapshot>,
}

/// Starts every shard, or none. Returns the driver that they got.
pub(super) fn launch_all(
    launches: Vec<Launch>,
    driver: Driver,
) -> Result<(Driver, Vec<JoinHandle<ShardSnapshot>>), EngineError> {
    let prepare_all = |driver| {
        let standbys = launches
            .iter()
            .enumerate()
            .map(|(shard, launch)| prepare(shard, launch.cpu, driver));
        standbys
            .collect::<Result<Vec<_>, _>>()
            .map(|standbys| (driver, standbys))
    };
    let (driver, standbys) = match driver {
        Driver::Auto => match prepare_all(Driver::Uring) {
            Err(EngineError::Uring(cause)) => {
                tracing::warn!("io_uring is not available ({cause}); falling back on epoll");
                prepare_all(Driver::Epoll)
            }
            other => other,
        },
        chosen => prepare_all(chosen),
    }?;
    let threads = standbys.into_iter().zip(launches).map(|(standby, launch)| {
        assert!(
            standby.go.send(launch).is_ok(),
            "a thread that stands by waits for its shard"
        );
        standby.thread
    });
    Ok((driver, threads.collect()))
}

fn prepare(shard: usize, cpu: Option<usize>, driver: Driver) -> Result<Standby, EngineError> {
    let (report, outcome) = crossbeam_channel::bounded(1);
    let (go, launch) = crossbeam_channel::bounded(1);
    let thread = std::thread::Builder::new()
        .name(format!("shard-{shard}"))
        .spawn(move || match executor(cpu, driver) {
            Ok(executor) => {
                let _ = report.send(Ok(()));
                run(executor, &launch)
            }
            Err(error) => {
                let _ = report.send(Err(error));
                ShardSnapshot::default()
            }
        })?;
    outcome.recv().map_err(std::io::Error::other)??;
    Ok(Standby { go, thread })
}

fn executor(cpu: Option<usize>, driver: Driver) -> Result<Executor, EngineError> {
    if let Some(cpu) = cpu {
        if cpu >= CpuSet::MAX_CPU {
            return Err(EngineError::Pin(
                cpu,
                std::io::ErrorKind::InvalidInput.into(),
            ));
        }
        let mut cpus = CpuSet::new();
        cpus.set(cpu);
        rustix::thread::sched_setaffinity(None, &cpus)
            .map_err(|error| EngineError::Pin(cpu, error.into()))?;
    }
    match driver {
        Driver::Epoll => Ok(Executor::epoll()?),
        Driver::Glommio => Executor::glommio().map_err(EngineError::Uring),
        Driver::Auto | Driver::Uring => Executor::uring().map_err(EngineError::Uring),
    }
}

fn run(executor: Executor, launch: &Receiver<Launch>) -> ShardSnapshot {
    let Ok(Launch {
        parts,
        writer,
        surroundings,
        ..
    }) = launch.recv()
    else {
        return ShardSnapshot::default();
    };
    let alarm = PanicAlarm(parts.milestones.clone());
    let mut shard = Shard::new(parts, Box::new(writer));
    if let Err(error) = executor.run(&mut shard, &surroundings) {
        alarm.0.announce(Event::Failed(format!(
            "a shard cannot wait for its sockets: {error}"
        )));
    }
    shard.snapshot(Detail::WithLatency)
}
