//! Tells whether a file of parameters is one that an import may replace unasked.
//!
//! The file starts with a checksum of its origin and of everything after the checksum. So it
//! matches only while the file is unedited, and only for the same model and the same spec.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use fnv::FnvHasher;
use kernelgen::import::PARAMETER_BYTES;

/// The first key of the metadata, and its value until [`apply`].
pub const BLANK: (&str, &str) = ("checksum", "0000000000000000");
/// What lies between the header's length and the digits.
const OPENING: &[u8] = br#"{"__metadata__":{"checksum":""#;
const DIGITS: usize = 8 + OPENING.len();
const REST: usize = DIGITS + BLANK.1.len();

/// What a file of parameters was made from, and for.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    /// `model` is a checksum of the model's bytes.
    pub fn new(model: u64, spec: &Path) -> Self {
        let mut hasher = FnvHasher::with_key(model);
        hasher.write(spec.file_name().unwrap_or_default().as_encoded_bytes());
        Self(hasher.finish())
    }
}

/// Fills in the checksum of a file that was written with [`BLANK`].
pub fn apply(file: &mut [u8], origin: Origin) -> io::Result<()> {
    assert_eq!(&file[8..DIGITS], OPENING, "the checksum is the first key");
    let digits = digits(&file[REST..], origin)?;
    file[DIGITS..REST].copy_from_slice(digits.as_bytes());
    Ok(())
}

/// Whether an import of this origin wrote the regular file at `path`, just as it is.
pub fn is_intact(path: &Path, origin: Origin) -> bool {
    let check = || -> io::Result<bool> {
        let (mut file, mut start) = (BufReader::new(File::open(path)?), [0; REST]);
        file.read_exact(&mut start)?;
        // No import writes as much as this.
        let rest = file.take(2 * PARAMETER_BYTES);
        Ok(&start[8..DIGITS] == OPENING && &start[DIGITS..] == digits(rest, origin)?.as_bytes())
    };
    path.is_file() && check().unwrap_or(false)
}

fn digits(mut rest: impl BufRead, origin: Origin) -> io::Result<String> {
    let mut hasher = FnvHasher::with_key(origin.0);
    while let chunk @ [_, ..] = rest.fill_buf()? {
        hasher.write(chunk);
        let length = chunk.len();
        rest.consume(length);
    }
    Ok(format!("{:016x}", hasher.finish()))
}
