//! Generates the network.

fn main() -> Result<(), kernelgen::Error> {
    kernelgen::build("model.toml")
}
