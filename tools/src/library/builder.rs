//! From a config and its extensions to a running router.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use shardbridge_core::compile::Inputs;
use shardbridge_core::plan::Plan;
use shardbridge_core::routing::extension::{Extensions, Inspection, Processor};
use shardbridge_core::syntax::Diagnostic;
use shardbridge_shards::{Driver, EngineOptions, SHARDS_MAX};
use shardbridge_transports::embedded::{self, Sink, Transport};

use super::app::{self, App};
use super::{Config, Error, Router};
use crate::base::config_file;
use crate::base::data_dir::DataDir;

pub(super) enum Source {
    File(PathBuf),
    Yaml(String),
    Code(Config),
}

/// A router that has not started yet.
#[must_use]
pub struct Builder {
    source: Source,
    extensions: Extensions,
    sinks: HashMap<String, Box<dyn Sink>>,
    data_dir: Option<PathBuf>,
    shards: Option<usize>,
}

impl Builder {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            extensions: config_file::built_in(),
            sinks: HashMap::new(),
            data_dir: None,
            shards: None,
        }
    }

    /// Overrides `bridge.data_dir`.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: Some(directory.into()),
            ..self
        }
    }

    /// Overrides `bridge.shards`.
    pub fn shards(self, count: usize) -> Self {
        Self {
            shards: Some(count),
            ..self
        }
    }

    /// Names a function for `resolver: {type: custom, function: NAME}`.
    ///
    /// It is given a message and the id of each of the route's bindings in turn. The first for which
    /// it returns true is selected, or under `fan_out` each. It runs on the shards, and must not block.
    pub fn match_function(
        mut self,
        name: &str,
        function: impl Fn(&mut Inspection<'_, '_>, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.extensions
            .match_functions
            .insert(name.into(), Arc::new(function));
        self
    }

    /// Names a processor for `type: NAME`. It runs on the shards, and must not block.
    pub fn processor(mut self, name: &str, processor: impl Processor + 'static) -> Self {
        self.extensions
            .processors
            .insert(name.into(), Arc::new(processor));
        self
    }

    /// Names a transport for `transport: NAME`, in place of any other of that name.
    pub fn transport(mut self, name: &'static str, transport: impl Transport + 'static) -> Self {
        self.extensions
            .transports
            .retain(|known| known.name() != name);
        self.extensions
            .transports
            .push(embedded::adapt(name, Arc::new(transport)));
        self
    }

    /// Takes the messages of the sender with this id, which has `transport: app`.
    pub fn sink(mut self, sender_id: &str, sink: impl Sink + 'static) -> Self {
        self.sinks.insert(sender_id.into(), Box::new(sink));
        self
    }

    /// Checks the config, locks the data directory and starts the shards. Returns without waiting
    /// for any broker. The config's warnings, and all logs, go to [`tracing`].
    pub fn start(mut self) -> Result<Router, Error> {
        let (inlets, opened_inlets) = crossbeam_channel::unbounded();
        let app = App {
            sinks: std::mem::take(&mut self.sinks).into(),
            inlets,
        };
        let Self {
            source,
            extensions,
            data_dir,
            shards,
            ..
        } = self.transport(app::NAME, app);

        let mut plan = compile(source, &extensions)?;
        plan.settings.data_dir = data_dir.unwrap_or(plan.settings.data_dir);
        let cores = || {
            std::thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(SHARDS_MAX)
        };
        let shards = shards.or(plan.settings.shards).unwrap_or_else(cores);
        let options = EngineOptions {
            shards,
            pin: Vec::new(),
            driver: Driver::Auto,
            redrive_only: false,
        };
        let data_dir = DataDir::claim(&plan.settings.data_dir, "library").map_err(Error::failed)?;
        let running = crate::daemon::router::Router::start(plan, options, data_dir, None)
            .map_err(Error::failed)?;
        Router::opened(running, &opened_inlets)
    }
}

fn compile(source: Source, extensions: &Extensions) -> Result<Plan, Error> {
    let is_code = matches!(source, Source::Code(_));
    let (file, bytes) = match source {
        Source::File(file) => {
            let unreadable = |error| {
                Error::Failed(format!(
                    "cannot read the config {}: {error}",
                    file.display()
                ))
            };
            let bytes = config_file::read(&file).map_err(unreadable)?;
            (file, bytes)
        }
        Source::Yaml(text) => ("config".into(), text.into_bytes()),
        Source::Code(config) => ("config".into(), config.into_text().into_bytes()),
    };
    // Lines and columns of text that the user never saw would only mislead.
    let describe = |diagnostic: &Diagnostic| match is_code && diagnostic.file == file {
        true => diagnostic.message.clone(),
        false => diagnostic.to_string(),
    };
    let bridges = Inputs {
        read: &config_file::read,
        retiring: &[],
        included: None,
    };
    let loaded = config_file::evaluate(&file, &bytes, extensions, bridges);
    let plan = loaded
        .plan
        .ok_or_else(|| Error::config(&loaded.diagnostics, describe))?;
    loaded
        .diagnostics
        .iter()
        .for_each(|remark| tracing::warn!("{}", describe(remark)));
    Ok(plan)
}
