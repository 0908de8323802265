//! Reads a TOML spec and checks it, once, into problems that cannot be invalid.
//!
//! `settings` reads each key by itself, and `kernel` applies the rules of `problem` that join
//! several, and gives their faults a span. A check is skipped only if a value that it needs is
//! faulty, so that one run finds all faults.

mod axes;
mod blocking;
mod census;
mod chain;
mod document;
mod error;
mod faults;
mod form;
mod hints;
mod kernel;
pub mod limits;
mod model;
mod module;
mod names;
mod node;
mod operator;
mod post_ops;
mod print;
mod settings;
mod shape;
mod text;
mod types;

pub use blocking::{BlockingValue, blocking_entries};
pub use document::{Bodies, Spec, VERSION, form};
pub use error::SpecError;
pub use form::{Form, Key};
pub use kernel::KernelSpec;
pub use model::{ModelSpec, Weights};
pub use module::ModuleSpec;
pub use names::is_kernel_name;
pub use print::table;
pub use text::read_text;
