//! Streams a WAV file through a small WaveNet in blocks of 64 samples, as an audio plug-in would,
//! and prints the worst block time.

mod model {
    kernelgen_runtime::include_kernels!("model");
}

use std::error::Error;
use std::f32::consts::TAU;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use model::runtime::{self, Context};
use model::wavenet::{Args, Model, Stream};

const BLOCK: usize = 64;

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
    let mut times = process(&mut sound.samples, BLOCK)?;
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

/// Replaces the samples by the network's, and gives the time of each block.
fn process(samples: &mut [f32], longest: usize) -> Result<Vec<Duration>, runtime::Error> {
    let (model, mut stream) = (Model::new()?, Stream::new(longest)?);
    let mut context = Context::serial().flush_subnormals(true);
    context.reserve(stream.most().scratch)?;
    let mut wet = vec![0.0; stream.most().wet_len];
    let mut times = Vec::with_capacity(samples.len().div_ceil(longest));

    // Nothing in this loop allocates. No layer looks ahead, so each block gives as much as it takes.
    for block in samples.chunks_mut(longest) {
        let start = Instant::now();
        let args = Args { length: block.len(), dry: block, wet: &mut wet };
        let written = stream.run(&model, &mut context, args)?;
        block.copy_from_slice(&wet[..written.wet_len]);
        times.push(start.elapsed());
    }
    Ok(times)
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
    let [whole, ragged] = [9000, 23].map(|block| {
        let mut samples = tone().samples[..9000].to_vec();
        process(&mut samples, block).unwrap();
        samples
    });
    let (lowest, highest) = whole.iter().fold((1.0, -1.0), |(a, b), &x| (x.min(a), x.max(b)));
    assert!(highest - lowest > 0.1, "the output is nearly silent");
    assert!(whole.iter().zip(ragged).all(|(a, b)| (a - b).abs() < 1e-3));
}
