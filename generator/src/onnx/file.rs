//! A model's file, and the numbers of its tensors, from there or from other files in its folder.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost::bytes::Bytes;

use super::census;
use super::proto::{self, Graph, Model, Tensor};
use super::types::{DOUBLE, Element, FLOAT};
use crate::graph::Data;
use crate::import::{check_parameter_bytes, checksum, folder_of, quoted};

/// What protocol buffers can hold. Larger weights are external data.
const FILE_BYTES: u64 = 2 << 30;
const OLDEST_OPSET: i64 = 7;
/// Operators whose first version still holds in that set, so that any earlier one serves too.
const UNCHANGED: &[&str] = &[
    "Constant",
    "Conv",
    "ConvTranspose",
    "Flatten",
    "Gather",
    "Identity",
    "MatMul",
    "MaxPool",
    "Not",
    "Transpose",
];
const EXTERNAL: i32 = 1;

/// A parsed model.
pub struct ModelFile {
    pub(crate) graph: Graph,
    pub(crate) functions: Vec<proto::Function>,
    /// The version of the standard operators.
    pub(crate) opset: i64,
    bytes: Bytes,
    folder: PathBuf,
    opened: RefCell<BTreeSet<PathBuf>>,
    /// Of each piece of external data that was read.
    checksums: RefCell<BTreeSet<u64>>,
    external_bytes: Cell<usize>,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let too_large = "it exceeds the limit of 2 GiB; save its weights as external data";
        ensure!(file.metadata()?.len() <= FILE_BYTES, too_large);
        file.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES, too_large);
        Self::parse(bytes, path)
    }

    /// `path` is the model's, beside which its external data lies.
    pub fn parse(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        let file = Self::parse_any_opset(bytes, path)?;
        let Self { opset, graph, .. } = &file;
        ensure!(
            *opset >= OLDEST_OPSET || graph.nodes.iter().all(|it| UNCHANGED.contains(&&*it.op)),
            "its opset is {opset}; convert it to {OLDEST_OPSET} or later"
        );
        Ok(file)
    }

    /// The same for a reader that computes only constants.
    pub(crate) fn parse_any_opset(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        const DAMAGED: &str = "it is truncated, damaged or not an ONNX model";
        census::check(&bytes)?;
        let bytes = Bytes::from(bytes);
        let Model { graph, opsets, functions } = Model::decode(bytes.clone()).context(DAMAGED)?;
        let graph = graph.context("it has no graph").context(DAMAGED)?;
        // The operator sets follow the graph, so this also finds a file that is cut between fields.
        let opset = proto::standard_version(&opsets);
        let opset =
            opset.context("it names no version of the standard operators").context(DAMAGED)?;
        let (folder, external_bytes) = (folder_of(path).to_owned(), Cell::new(0));
        let (opened, checksums) = Default::default();
        Ok(Self { graph, functions, opset, bytes, folder, opened, checksums, external_bytes })
    }

    /// The files of external data that were read.
    pub fn external_files(&self) -> Vec<PathBuf> {
        self.opened.borrow().iter().cloned().collect()
    }

    /// Of the model's bytes, and of the external data that was read.
    pub fn checksum(&self) -> u64 {
        let external = self.checksums.borrow();
        let parts = [checksum(&self.bytes)].into_iter().chain(external.iter().copied());
        checksum(&Vec::from_iter(parts.flat_map(u64::to_le_bytes)))
    }

    /// The elements of a tensor, with its shape and its type. `stored` hears their bytes first.
    pub(super) fn numbers(
        &self,
        tensor: &Tensor,
        stored: &mut usize,
    ) -> Result<(Data, Vec<usize>, Element)> {
        let (element, dims) = (Element::of_code(tensor.code.into())?, &tensor.dims);
        let shape: Option<Vec<usize>> = dims.iter().map(|&extent| extent.try_into().ok()).collect();
        let count =
            shape.as_ref().and_then(|all| all.iter().try_fold(1_usize, |n, &it| n.checked_mul(it)));
        let (shape, count) = shape
            .zip(count)
            .with_context(|| format!("its shape is {:?}", &dims[..dims.len().min(16)]))?;
        let length = count.saturating_mul(element.bits).div_ceil(8);
        check_parameter_bytes(length)?;

        // Each type of up to 32 bits has its bytes at the low end of a word.
        let (size, word) = (element.bits.div_ceil(8), |bytes: [u8; 8]| {
            bytes.into_iter().take(element.bits.div_ceil(8))
        });
        let bytes: Bytes = match &tensor.raw {
            _ if tensor.location == EXTERNAL => {
                self.external_bytes.set(self.external_bytes.get().saturating_add(length));
                check_parameter_bytes(self.external_bytes.get() / 2)?;
                self.external(tensor, length)?.into()
            }
            Some(bytes) => bytes.clone(),
            None if element == FLOAT => {
                tensor.floats.iter().flat_map(|x| x.to_le_bytes()).collect()
            }
            None if element == DOUBLE => {
                tensor.doubles.iter().flat_map(|x| x.to_le_bytes()).collect()
            }
            None => {
                let signed = tensor
                    .words
                    .iter()
                    .map(|&it| i64::from(it))
                    .chain(tensor.longs.iter().copied());
                signed
                    .map(i64::cast_unsigned)
                    .chain(tensor.unsigned.iter().copied())
                    .flat_map(|it| word(it.to_le_bytes()))
                    .collect()
            }
        };
        let found = bytes.len() * 8 / element.bits;
        ensure!(bytes.len() == length, "it has {found} elements, but its shape is {shape:?}");
        *stored += length;

        let bits = |index: usize| {
            let (first, mut word) = (index * element.bits, [0; 8]);
            word[..size].copy_from_slice(&bytes[first / 8..][..size]);
            u64::from_le_bytes(word) >> (first % 8) & u64::MAX >> (64 - element.bits)
        };
        let data = match element.bits {
            _ if element == FLOAT => {
                Data::F32(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
            }
            _ if element == DOUBLE => {
                Data::F64((0..count).map(|it| element.real(bits(it))).collect())
            }
            ..=16 => Data::F32((0..count).map(|it| element.real(bits(it)) as f32).collect()),
            _ => Data::I64((0..count).map(|it| element.integer(bits(it))).collect()),
        };
        Ok((data, shape, element))
    }

    fn external(&self, tensor: &Tensor, length: usize) -> Result<Vec<u8>> {
        let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key);
        let number = |key, default: u64| {
            let parsed = entry(key).map_or(Ok(default), |entry| entry.value.parse());
            parsed.with_context(|| format!("the `{key}` of its external data is not a number"))
        };
        let location = &entry("location").context("its external data has no `location`")?.value;
        let (offset, stated) = (number("offset", 0)?, number("length", length as u64)?);
        ensure!(stated == length as u64, "it has {stated} bytes, but its shape needs {length}");

        let read = || {
            // Resolving both follows every link and `..`.
            let path = fs::canonicalize(self.folder.join(location))?;
            if !path.starts_with(fs::canonicalize(&self.folder)?) {
                bail!("it lies outside the model's folder; put a copy, not a link, within it");
            }
            let metadata = fs::metadata(&path)?;
            ensure!(metadata.is_file(), "it is not a regular file");
            let (size, end) = (metadata.len(), offset.saturating_add(stated));
            ensure!(end <= size, "it is truncated: it has {size} bytes, not {end}");
            let mut file = File::open(&path)?;
            file.seek(SeekFrom::Start(offset))?;
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes)?;
            self.opened.borrow_mut().insert(path);
            self.checksums.borrow_mut().insert(checksum(&bytes));
            Ok(bytes)
        };
        read().with_context(|| format!("cannot use the external data {}", quoted(location)))
    }
}
