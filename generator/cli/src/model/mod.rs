//! What the commands do with a whole model.

mod balance;
mod bench;
mod body;
mod explain;
mod inputs;
mod picture;
mod run;
mod steps;

pub use bench::ModelTimes;
pub use body::{mapped, planned_symbols};
pub use explain::ModelReport;
pub use inputs::{Floats, random_inputs, values};
pub use picture::Picture;
pub use run::run;
