//! Templates of the crates that kernelgen generates.
