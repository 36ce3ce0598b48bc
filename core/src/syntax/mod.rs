//! Reading YAML into sections and settings, with every problem reported at once and at its position.

pub(crate) mod as_json;
pub(crate) mod budget;
mod keys;
mod node;
pub(crate) mod report;
mod section;
mod value_file;
mod yaml;

pub use keys::{COMPILED_KEY, Key, Shape, TLS_KEYS};
pub use node::{Content, Node, Position, Scalar};
pub use report::{Diagnostic, Report, Severity, closest};
pub use section::Section;
pub use section::setting::Setting;
pub use value_file::ValueFile;
pub use yaml::{FILE_BYTES_MAX, parse_yaml, parse_yaml_as_written};
