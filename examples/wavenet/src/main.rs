//! Streams a WAV file through a small WaveNet in blocks of 64 samples, as an audio plug-in would,
//! and prints the worst block time. The weights are random, so the sound is that of a broken amplifier.
//!
//! `cargo run --release -p kernelgen-example-wavenet -- [IN.wav [OUT.wav]]`; without a file it plays
//! a fading tone. The kernels are in `kernels.toml`.

mod kernels {
    kernelgen_runtime::include_kernels!("kernels");
}
mod network;

use std::error::Error;
use std::f32::consts::TAU;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use network::{BLOCK, Network};

/// One channel.
struct Sound {
    samples: Vec<f32>,
    rate: u32,
}

fn main() -> ExitCode {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    match run(paths.first().map(Path::new), paths.get(1).map(Path::new)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(input: Option<&Path>, output: Option<&Path>) -> Result<(), Box<dyn Error>> {
    let mut sound = match input {
        Some(path) => {
            read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?
        }
        None => tone(),
    };
    let mut network = Network::new()?;
    let mut times = Vec::with_capacity(sound.samples.len().div_ceil(BLOCK));
    for block in sound.samples.chunks_mut(BLOCK) {
        let start = Instant::now();
        network.process(block)?;
        times.push(start.elapsed());
    }

    times.sort_unstable();
    let worst = times.last().ok_or("the file has no samples")?;
    let budget =
        Duration::from_secs(BLOCK as u64).checked_div(sound.rate).ok_or("the sample rate is 0")?;
    println!("{} blocks of {BLOCK} samples, each of which lasts {budget:.1?}", times.len());
    println!("median block time: {:.1?}", times[times.len() / 2]);
    println!("worst block time:  {worst:.1?}");
    output.map_or(Ok(()), |path| {
        write(path, &sound)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()).into())
    })
}

fn tone() -> Sound {
    let rate = 48_000;
    let sample = |index| {
        let seconds = index as f32 / rate as f32;
        (TAU * 110.0 * seconds).sin() * (-seconds).exp()
    };
    Sound { samples: (0..5 * rate).map(sample).collect(), rate }
}

/// The mean of the file's channels.
fn read(path: &Path) -> hound::Result<Sound> {
    let mut reader = WavReader::open(path)?;
    let WavSpec { channels, sample_rate: rate, bits_per_sample, sample_format } = reader.spec();
    let full_scale = 2_f32.powi(i32::from(bits_per_sample) - 1);
    let samples: Vec<f32> = match sample_format {
        SampleFormat::Float => reader.samples().collect::<hound::Result<_>>(),
        SampleFormat::Int => {
            reader.samples::<i32>().map(|sample| Ok(sample? as f32 / full_scale)).collect()
        }
    }?;
    let mean = |frame: &[f32]| frame.iter().sum::<f32>() / f32::from(channels);
    Ok(Sound { samples: samples.chunks(channels.into()).map(mean).collect(), rate })
}

fn write(path: &Path, sound: &Sound) -> hound::Result<()> {
    let format = SampleFormat::Float;
    let spec = WavSpec {
        channels: 1,
        sample_rate: sound.rate,
        bits_per_sample: 32,
        sample_format: format,
    };
    let mut writer = WavWriter::create(path, spec)?;
    sound.samples.iter().try_for_each(|&sample| writer.write_sample(sample))?;
    writer.finalize()
}

#[test]
fn the_sound_does_not_depend_on_the_blocks() {
    let [whole, ragged] = [BLOCK, 23].map(|block| {
        let (mut network, mut samples) = (Network::new().unwrap(), tone().samples[..9000].to_vec());
        samples.chunks_mut(block).for_each(|block| network.process(block).unwrap());
        samples
    });
    let (lowest, highest) = whole.iter().fold((1.0, -1.0), |(a, b), &x| (x.min(a), x.max(b)));
    assert!(highest - lowest > 0.1, "the output is nearly silent");
    assert!(whole.iter().zip(ragged).all(|(a, b)| (a - b).abs() < 1e-3));
}
