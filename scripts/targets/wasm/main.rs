//! Prints the body, the median time and the outputs of the network on this CPU, as JSON.

use std::time::Instant;

fn main() {
    let mut session = network::prepare();
    let mut times = [(); 21].map(|()| {
        let start = Instant::now();
        network::run(&mut session);
        start.elapsed()
    });
    times.sort();
    let (isa, ms) = (session.model.isa(), times[10].as_secs_f64() * 1e3);
    println!(r#"{{"isa": "{isa}", "ms": {ms}, "features": {:?}}}"#, network::run(&mut session));
}
