//! Generates the network's kernels.

fn main() -> Result<(), kernelgen::Error> {
    kernelgen::build("kernels.toml")
}
