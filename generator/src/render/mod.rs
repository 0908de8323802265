//! Turns a spec into the files of a crate, or of a module that a build script includes.
//!
//! The text depends on the spec and the options alone. `folder` then brings the disk up to date.

mod body;
mod c;
mod choice;
mod constants;
mod fields;
mod folder;
mod kernel;
mod linked;
mod model;
mod modules;
mod names;
mod nest;
mod output;
mod package;
mod prose;
mod runtime_source;
mod rust;
mod schedule;
mod sizes;
mod stamp;
mod stream;

pub use folder::Report;
pub use model::{Element, Interface, LoadedModel, LoadedStream, Port};
pub use output::{write_crate, write_module};
pub use package::Options;
pub use runtime_source::Runtime;
