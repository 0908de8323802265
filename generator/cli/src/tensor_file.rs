//! Reads and writes safetensors files, one tensor at a time.
//!
//! A file is the length of its header in eight bytes, the header in JSON, and the tensors' bytes
//! without gaps. Only the header and the tensors that are asked for are ever in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use kernelgen::problem::DType;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use serde::Serialize;

/// Parsing can take seventy times as much.
pub const HEADER_BYTES: u64 = 32 << 20;
/// The most bytes of unwanted tensors in a pipe, which must be read to get past them.
const SKIPPED_BYTES: u64 = 4 << 30;
const FOREIGN: &str = "it is not a safetensors file";

/// A file whose header has been read.
pub struct Reader {
    file: File,
    header: Metadata,
    is_regular: bool,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let mut length = [0; 8];
        fill(&mut file, &mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(
            length <= HEADER_BYTES,
            "{FOREIGN}, or its header exceeds the limit of {} MiB",
            HEADER_BYTES >> 20
        );
        let mut json = vec![0; length as usize];
        fill(&mut file, &mut json)?;
        let header: Metadata = serde_json::from_slice(&json).context(FOREIGN)?;
        let metadata = file.metadata()?;
        let (size, stated) = (metadata.len(), u128::from(8 + length) + header.data_len() as u128);
        ensure!(
            !metadata.is_file() || u128::from(size) == stated,
            "{FOREIGN}: it has {size} bytes, where its header calls for {stated}"
        );
        Ok(Self { file, header, is_regular: metadata.is_file() })
    }

    pub fn header(&self) -> &Metadata {
        &self.header
    }

    /// Fills each buffer with the tensor of its name, which must be there and be of its length.
    pub fn read(mut self, buffers: Vec<(String, &mut [u8])>) -> Result<()> {
        let place = |(name, buffer): (String, _)| {
            (self.header.info(&name).expect("the caller found it").data_offsets, buffer)
        };
        let mut placed: Vec<(_, &mut [u8])> = buffers.into_iter().map(place).collect();
        placed.sort_by_key(|&(offsets, _)| offsets);
        let total = self.header.data_len();
        let skipped = total - placed.iter().map(|(_, buffer)| buffer.len()).sum::<usize>();
        ensure!(
            self.is_regular || skipped as u64 <= SKIPPED_BYTES,
            "its other tensors exceed the limit of {} GiB for a pipe",
            SKIPPED_BYTES >> 30
        );
        let mut position = 0;
        for ((start, end), buffer) in placed {
            self.skip((start - position) as u64)?;
            fill(&mut self.file, buffer)?;
            position = end;
        }
        self.skip((total - position) as u64)?;
        ensure!(self.file.read(&mut [0])? == 0, "{FOREIGN}: it goes on after its last tensor");
        Ok(())
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        if self.is_regular {
            return Ok(self.file.seek_relative(bytes.try_into()?)?);
        }
        let skipped = io::copy(&mut (&self.file).take(bytes), &mut io::sink())?;
        ensure!(skipped == bytes, "{FOREIGN}: it ends early");
        Ok(())
    }
}

fn fill(file: &mut File, buffer: &mut [u8]) -> Result<()> {
    file.read_exact(buffer).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("{FOREIGN}: it ends early"),
        _ => error.into(),
    })
}

#[derive(Serialize)]
struct Header<'a> {
    #[serde(rename = "__metadata__", skip_serializing_if = "BTreeMap::is_empty")]
    metadata: &'a BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    tensors: BTreeMap<&'a str, TensorInfo>,
}

/// The header starts with `metadata`, in the order of its keys, which the library would leave to chance.
pub fn write(
    file: &mut impl Write,
    metadata: &BTreeMap<&str, &str>,
    mut tensors: Vec<(&str, TensorView)>,
) -> io::Result<()> {
    // With the widest elements first, each tensor is aligned.
    tensors.sort_by_key(|(name, view)| (Reverse(view.dtype().bitsize()), *name));
    let mut end = 0;
    let infos = tensors.iter().map(|(name, view)| {
        let data_offsets = (end, end + view.data().len());
        end = data_offsets.1;
        (*name, TensorInfo { dtype: view.dtype(), shape: view.shape().to_vec(), data_offsets })
    });
    let mut json = serde_json::to_vec(&Header { metadata, tensors: infos.collect() })?;
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() as u64 > HEADER_BYTES {
        let limit = HEADER_BYTES >> 20;
        return Err(io::Error::other(format!("its header exceeds the limit of {limit} MiB")));
    }
    file.write_all(&(json.len() as u64).to_le_bytes())?;
    file.write_all(&json)?;
    tensors.iter().try_for_each(|(_, view)| file.write_all(view.data()))
}

pub fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::Bf16 => Dtype::BF16,
        DType::F16 => Dtype::F16,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::I32 => Dtype::I32,
    }
}
