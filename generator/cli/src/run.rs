//! `kernelgen run`: one kernel, chain or model, from a safetensors file to another.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::problem::{Chain, Field, Role};
use kernelgen::spec::ModuleSpec;
use kernelgen::tensor::{Placement, Tensor, Tensors, ensure_room};
use kernelgen::zero_points;
use kernelgen_runtime::internal;
use safetensors::Dtype;
use safetensors::tensor::{TensorInfo, TensorView};

use crate::output::remark;
use crate::save::{self, OutputFile};
use crate::tensor_file::{self, Reader};
use crate::{model, select};

#[derive(clap::Args)]
pub struct RunCommand {
    /// The TOML file, or an ONNX model
    spec: PathBuf,
    /// The name of the kernel or chain
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The name of the model, which a spec with only one can leave out
    #[arg(long, value_name = "NAME", conflicts_with_all = ["kernel", "params"])]
    model: Option<String>,
    /// A safetensors file with the fields of `Params` and the inputs among `Args`
    #[arg(long, value_name = "IN")]
    input: PathBuf,
    /// The parameters that `import` wrote, for the fields that IN lacks
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,
    /// The safetensors file to write the outputs to
    #[arg(long, value_name = "OUT")]
    output: PathBuf,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = select::threads())]
    threads: usize,
    /// Feed a model's stream this many positions at a time, and write the joined outputs
    #[arg(long, value_name = "N", conflicts_with = "kernel")]
    block: Option<NonZeroUsize>,
}

impl RunCommand {
    pub fn execute(self) -> Result<()> {
        let sources = [&self.spec, &self.input].into_iter().chain(&self.params);
        save::spare(&self.output, sources.map(PathBuf::as_path))?;
        let Some(kernel) = &self.kernel else {
            let spec = select::model(&self.spec, self.model.as_deref())?;
            return model::run(&spec, &self.input, &self.output, self.threads, self.block);
        };
        let ModuleSpec { name, chain, isas, tuning } = select::named(&self.spec, kernel)?;
        let mut files = vec![TensorSource::open(&self.input, String::new())?];
        if let Some(params) = &self.params {
            // The fields of a chain have the names of their kernels in front already.
            let prefix = chain.as_kernel().map(|_| format!("{name}."));
            files.push(TensorSource {
                is_shared: true,
                ..TensorSource::open(params, prefix.unwrap_or_default())?
            });
        }
        let call = fit(&name, &chain, &files).with_context(|| unusable(&self.input))?;
        // The guarded copies.
        ensure_room(&call, 4)?;
        let inputs = read(&call, files)?;
        let faults = inputs.0.iter().filter_map(|tensor| bad_value(&call, tensor));
        refuse(&name, faults).with_context(|| unusable(&self.input))?;
        let mut body = Body::of_chain(&chain, &tuning, execute::best_isa(&isas)?)?;
        body.resize(&call);
        let options = CallOptions { threads: self.threads, ..CallOptions::default() };
        let outputs = execute::run(&body, &inputs, options)?;
        write(&self.output, &outputs)
    }
}

/// A file of tensors, in which a field's name follows `prefix`.
struct TensorSource<'a> {
    path: &'a Path,
    prefix: String,
    /// Whether it also holds the parameters of other kernels.
    is_shared: bool,
    reader: Reader,
}

impl<'a> TensorSource<'a> {
    fn open(path: &'a Path, prefix: String) -> Result<Self> {
        Ok(Self {
            path,
            prefix,
            is_shared: false,
            reader: Reader::open(path).with_context(|| unusable(path))?,
        })
    }

    fn info(&self, field: &str) -> Option<&TensorInfo> {
        self.reader.header().info(&format!("{}{field}", self.prefix))
    }

    /// The fields that it has for a kernel or a chain.
    fn fields(&self, chain: &Chain) -> Vec<String> {
        let names = self.reader.header().offset_keys().into_iter();
        let fields = names.filter_map(|name| Some(name.strip_prefix(&self.prefix)?.to_owned()));
        let is_own =
            |field: &String| chain.kernels().any(|it| field.starts_with(&it.param_name("")));
        fields.filter(|field| !self.is_shared || is_own(field)).collect()
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use {}", path.display())
}

/// A field's tensor in the first file that has one.
fn find<'a>(files: &'a [TensorSource], field: &Field) -> Option<&'a TensorInfo> {
    files.iter().find_map(|file| file.info(&field.name))
}

fn input_fields(chain: &Chain) -> Vec<Field> {
    let mut fields = [chain.params(), chain.args()].concat();
    fields.retain(|field| field.role != Role::Output);
    fields
}

/// The kernel or chain at the sizes of the files' tensors, if they have each input's type and shape.
fn fit(kernel: &str, chain: &Chain, files: &[TensorSource]) -> Result<Chain> {
    let chain = sized(kernel, chain, files)?;
    let fields = input_fields(&chain);
    let mut unused = Vec::from_iter(files.iter().flat_map(|file| file.fields(&chain)));
    unused.retain(|name| fields.iter().all(|field| field.name != *name));
    unused.sort_unstable();
    unused.dedup();
    if !unused.is_empty() {
        remark(format_args!("warning: `{kernel}` does not read the tensors {unused:?}"));
    }
    refuse(kernel, fields.iter().filter_map(|field| misfit(field, find(files, field))))?;
    Ok(chain)
}

/// The same with the `dynamic` sizes of the first tensor of `Args`. If that lacks them, `misfit` says so.
fn sized(kernel: &str, chain: &Chain, files: &[TensorSource]) -> Result<Chain> {
    let (field, first) = (chain.args().swap_remove(0), chain.first());
    let info = find(files, &field).filter(|info| info.shape.len() == field.shape.len());
    let size = |is_dynamic: bool, axis: Option<usize>, planned: i64| match (info, axis) {
        (Some(info), Some(axis)) if is_dynamic => info.shape[axis],
        _ => planned as usize,
    };
    let batch = size(first.dynamic_batch, Some(0), first.batch);
    let length = size(first.dynamic_length, first.length_axis(&field), first.axes[0].input);
    chain
        .resized(batch, length)
        .with_context(|| format!("`{}` does not fit `{kernel}`", field.name))
}

/// Why a tensor cannot be a field's.
fn misfit(field: &Field, info: Option<&TensorInfo>) -> Option<String> {
    let (name, (dtype, shape)) = (&field.name, stored(field));
    let found = match info {
        Some(info) if info.dtype == dtype && info.shape == shape => return None,
        Some(info) => format!("{} {:?}", info.dtype, info.shape),
        None => "missing".to_owned(),
    };
    let reason = if field.role == Role::Updated { ", which `sum` reads" } else { "" };
    Some(format!("`{name}` is {found}, expected {dtype} {shape:?}{reason}"))
}

/// The inputs of a call that the files fit.
fn read(chain: &Chain, files: Vec<TensorSource>) -> Result<Tensors> {
    let tensors = input_fields(chain).into_iter().map(|it| Tensor::zeros(it, Placement::Start));
    let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
    let mut unread = Vec::from_iter(&mut tensors);
    for file in files {
        let own = unread.extract_if(.., |tensor| file.info(&tensor.field().name).is_some());
        let buffers = own.map(|it| (format!("{}{}", file.prefix, it.field().name), it.bytes_mut()));
        let buffers = buffers.collect();
        file.reader.read(buffers).with_context(|| unusable(file.path))?;
    }
    Ok(Tensors(tensors))
}

/// Why a kernel would refuse a tensor's values.
fn bad_value(chain: &Chain, tensor: &Tensor) -> Option<String> {
    let (field, words) = (tensor.field(), tensor.bytes().as_chunks().0.iter().copied());
    if field.is_divisor() {
        let values = Vec::from_iter(words.map(f32::from_le_bytes));
        let checked = internal::divisors("dst_scale", &values, values.len());
        return checked.err().map(|error| error.to_string().replacen("dst_scale", &field.name, 1));
    }
    let (name, valid) = (&field.name, zero_points::in_chain(chain, field)?);
    let mut values = words.map(i32::from_le_bytes).enumerate();
    let (index, value) = values.find(|(_, value)| !valid.contains(value))?;
    let (least, greatest) = valid.into_inner();
    Some(format!(
        "`{name}[{index}]` is {value}, but its tensor's type holds only {least} to {greatest}"
    ))
}

fn refuse(kernel: &str, faults: impl Iterator<Item = String>) -> Result<()> {
    let faults = Vec::from_iter(faults);
    if !faults.is_empty() {
        bail!("its tensors do not fit `{kernel}`:\n  {}", faults.join("\n  "));
    }
    Ok(())
}

/// Replaces the file in one step, so that a failure leaves what was there.
fn write(path: &Path, tensors: &Tensors) -> Result<()> {
    let views = tensors.0.iter().map(|tensor| {
        let (dtype, shape) = stored(tensor.field());
        Ok((&*tensor.field().name, TensorView::new(dtype, shape, tensor.bytes())?))
    });
    let views = views.collect::<Result<_>>()?;
    OutputFile::with(path, |file| tensor_file::write(file, &BTreeMap::new(), views))?.replace()
}

fn stored(field: &Field) -> (Dtype, Vec<usize>) {
    let dtype = tensor_file::stored_type(field.dtype);
    (dtype, field.shape.iter().map(|&extent| extent as usize).collect())
}
