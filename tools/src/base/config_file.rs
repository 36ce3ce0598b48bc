//! From a config file to a plan.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use shardbridge_core::compile::{self, Inputs, Loaded};
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::Settings;
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::{self, Diagnostic, Severity};
use tracing::Level;

use super::failure::Usage;
use super::{logging, nearby, text};

/// The config file that a router was started from.
pub(crate) struct Origin {
    pub file: PathBuf,
    /// What it said when it was last applied.
    pub bytes: Vec<u8>,
    /// Its settings, before any flag or default of the host.
    pub settings: Settings,
}

/// A config without errors.
pub(crate) struct Config {
    pub plan: Plan,
    /// Its warnings and notices, which are not printed yet.
    pub remarks: Vec<Diagnostic>,
    /// What a reload starts from.
    pub origin: Origin,
}

/// Reads and compiles `file`. If it has errors, prints every problem. `data_dir` overrides its own.
pub(crate) fn load(file: &Path, data_dir: Option<&Path>) -> Result<Config, Usage> {
    let name = file.display();
    let bytes =
        read(file).map_err(|error| Usage(format!("cannot read the config {name}: {error}")))?;
    let mut config = compile(file, &bytes, &built_in())?;
    if let Some(data_dir) = data_dir {
        config.plan.settings.data_dir = data_dir.to_owned();
    }
    Ok(config)
}

/// Settings that lead to a running router. Given its `data_dir`, the config is not read.
pub(crate) fn locate_router(
    file: Option<&Path>,
    data_dir: Option<&Path>,
) -> Result<Settings, Usage> {
    let data_dir = match (data_dir, file) {
        (Some(data_dir), _) => data_dir.to_owned(),
        (None, Some(file)) => return Ok(load(file, None)?.plan.settings),
        (None, None) => nearby::running_router()?,
    };
    Ok(Settings {
        data_dir,
        ..Settings::default()
    })
}

/// What the command lets a config name.
pub(crate) fn built_in() -> Extensions {
    Extensions {
        etcd: shardbridge_transports::ETCD,
        postgres: shardbridge_transports::POSTGRES,
        ..Extensions::with_transports(shardbridge_transports::built_in())
    }
}

/// Compiles the text of a config. If it has errors, prints every problem.
pub(crate) fn compile(file: &Path, bytes: &[u8], extensions: &Extensions) -> Result<Config, Usage> {
    let loaded = evaluate(
        file,
        bytes,
        extensions,
        Inputs {
            read: &read,
            retiring: &[],
            included: None,
        },
    );
    let Some(plan) = loaded.plan else {
        print(&loaded.diagnostics);
        let errors = text::counted(count(&loaded.diagnostics, Severity::Error), "error");
        return Err(Usage(format!("{} has {errors}", file.display())));
    };
    Ok(Config {
        origin: Origin {
            file: file.to_owned(),
            bytes: bytes.to_vec(),
            settings: plan.settings.clone(),
        },
        plan,
        remarks: loaded.diagnostics,
    })
}

/// Compiles the text of a config with the environment's variables, and prints nothing.
pub(crate) fn evaluate(
    file: &Path,
    bytes: &[u8],
    extensions: &Extensions,
    bridges: Inputs<'_>,
) -> Loaded {
    compile::load_with(
        file,
        bytes,
        extensions,
        &|name| std::env::var(name).ok(),
        bridges,
    )
}

/// Prints problems on standard error, one a line.
pub(crate) fn print(diagnostics: &[Diagnostic]) {
    logging::remark(diagnostics.iter().map(|diagnostic| {
        let level = match diagnostic.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARN,
            Severity::Notice => Level::INFO,
        };
        (level, text::escape(&diagnostic.to_string()))
    }));
}

/// How many problems are of this severity.
pub(crate) fn count(diagnostics: &[Diagnostic], severity: Severity) -> usize {
    diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == severity)
        .count()
}

/// Reads no more than it takes to refuse a file as too large, as the path may be that of a device.
pub(crate) fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?
        .take(syntax::FILE_BYTES_MAX as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
