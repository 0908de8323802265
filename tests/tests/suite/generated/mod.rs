//! Generated code as its users meet it: written to disk, compiled by Cargo, and run.

mod build_script;
#[cfg(unix)]
mod c_api;
mod chains;
#[cfg(target_os = "linux")]
mod confined;
mod directives;
mod golden;
mod model_streams;
mod models;
mod package;
mod platform;
mod project;
mod regeneration;
mod sample;
mod sizes;
#[cfg(target_arch = "x86_64")]
mod spelling;
