//! Whole models, through `run`, `verify`, `explain`, `bench` and `tune`.

mod commands;
mod corners;
mod fusion;
mod golden;
mod halves;
mod integers;
mod manual;
mod matrix_registers;
mod random;
mod random_integers;
mod refusals;
mod reports;
mod streams;
mod threads;
mod tuning;
