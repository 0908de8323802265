//! The numbers of a stored tensor, from the model's file or from another in its folder.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use onnx_rs::ast::{AttributeType, DataLocation, DataType, Node, TensorProto};

use crate::import::{check_parameter_bytes, checksum, folder_of, quoted};

/// Reads the tensors of one model.
pub struct Storage {
    folder: PathBuf,
    opened: RefCell<BTreeSet<PathBuf>>,
    /// Of each piece of external data that was read.
    checksums: RefCell<BTreeSet<u64>>,
}

/// The size of an element, and how its bytes give its value.
type ElementEncoding = (usize, fn(&[u8]) -> f64);

impl Storage {
    pub fn new(model: &Path) -> Self {
        let folder = folder_of(model).to_owned();
        Self { folder, opened: RefCell::default(), checksums: RefCell::default() }
    }

    /// The files of external data that were read.
    pub fn opened(&self) -> Vec<PathBuf> {
        self.opened.borrow().iter().cloned().collect()
    }

    /// The checksum of a model's bytes, and of the external data that was read.
    pub fn checksum(&self, model: &[u8]) -> u64 {
        let external = self.checksums.borrow();
        let parts = [checksum(model)].into_iter().chain(external.iter().copied());
        checksum(&Vec::from_iter(parts.flat_map(u64::to_le_bytes)))
    }

    /// The elements, last axis fastest.
    pub fn numbers(&self, tensor: &TensorProto) -> Result<Vec<f64>> {
        let dtype = tensor.data_type();
        let (size, decode) = encoding(dtype).with_context(|| format!("its type is {dtype:?}"))?;
        let dims = tensor.dims();
        let count = elements(dims).with_context(|| format!("its shape is {dims:?}"))?;
        check_parameter_bytes(count.saturating_mul(size))?;

        let from_bytes = |bytes: &[u8]| bytes.chunks_exact(size).map(decode).collect();
        // Every narrow type has its bits in the low bytes of an `int32`.
        let from_word = |word: &i32| decode(&word.to_le_bytes()[..size.min(4)]);
        let numbers: Vec<_> = match (tensor.data_location(), tensor.as_raw(), dtype) {
            (DataLocation::External, ..) => from_bytes(&self.external(tensor, count * size)?),
            (_, Some(bytes), _) => from_bytes(bytes),
            (.., DataType::Float) => {
                tensor.as_f32().unwrap_or_default().iter().map(|&x| x.into()).collect()
            }
            (.., DataType::Double) => tensor.as_f64().unwrap_or_default().into_owned(),
            (.., DataType::Int64) => {
                tensor.as_i64().unwrap_or_default().iter().map(|&x| x as f64).collect()
            }
            _ => tensor.as_i32().unwrap_or_default().iter().map(from_word).collect(),
        };
        let found = numbers.len();
        ensure!(found == count, "it has {found} elements, but its shape is {dims:?}");
        Ok(numbers)
    }

    fn external(&self, tensor: &TensorProto, length: usize) -> Result<Vec<u8>> {
        let entry = |key| tensor.external_data().iter().find(|entry| entry.key == key);
        let number = |key, default: u64| {
            let parsed = entry(key).map_or(Ok(default), |entry| entry.value.parse());
            parsed.with_context(|| format!("the `{key}` of its external data is not a number"))
        };
        let location = entry("location").context("its external data has no `location`")?.value;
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

/// `None` if an extent is negative or the product overflows.
pub fn elements(dims: &[i64]) -> Option<usize> {
    dims.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.try_into().ok()?))
}

pub fn is_readable(dtype: DataType) -> bool {
    encoding(dtype).is_some()
}

/// The tensor that a `Constant` node gives, in any of its numeric forms.
pub fn of_constant<'a>(node: &Node<'a>) -> Option<TensorProto<'a>> {
    let value = node.attribute.first()?;
    let [floats, ints] = [value.floats.len(), value.ints.len()].map(|length| vec![length as i64]);
    match value.r#type {
        AttributeType::Float => Some(TensorProto::from_f32("", vec![], vec![value.f])),
        AttributeType::Floats => Some(TensorProto::from_f32("", floats, value.floats.clone())),
        AttributeType::Int => Some(TensorProto::from_i64("", vec![], vec![value.i])),
        AttributeType::Ints => Some(TensorProto::from_i64("", ints, value.ints.clone())),
        _ => value.t.clone(),
    }
}

fn encoding(dtype: DataType) -> Option<ElementEncoding> {
    fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
        bytes.try_into().expect("the caller passes one element")
    }
    Some(match dtype {
        DataType::Float => (4, |bytes| f32::from_le_bytes(array(bytes)).into()),
        DataType::Double => (8, |bytes| f64::from_le_bytes(array(bytes))),
        DataType::Float16 => (2, |bytes| f16::from_le_bytes(array(bytes)).into()),
        DataType::Bfloat16 => (2, |bytes| bf16::from_le_bytes(array(bytes)).into()),
        DataType::Int64 => (8, |bytes| i64::from_le_bytes(array(bytes)) as f64),
        DataType::Int32 => (4, |bytes| i32::from_le_bytes(array(bytes)).into()),
        DataType::Int8 => (1, |bytes| (bytes[0] as i8).into()),
        DataType::Uint8 | DataType::Bool => (1, |bytes| bytes[0].into()),
        _ => return None,
    })
}
