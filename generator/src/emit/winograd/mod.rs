//! Winograd's algorithm: transform the inputs, multiply at each point, and transform back.

mod audit;
mod fallback;
mod filter;
mod gains;
mod gradient;
mod inputs;
mod moments;
mod outputs;
mod points;
mod products;
mod room;
mod rounds;
mod screen;
mod sheet;
mod strips;
mod verdicts;
mod weights;

pub use filter::{stages as filter_stages, strip as filter_strip};
pub use gradient::stages as gradient_stages;
pub use weights::PackedWeights;
