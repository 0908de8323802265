//! `kernelgen run`: one kernel, from a safetensors file to another.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kernelgen::execute::{self, Body, Options, Placement, Tensor, Tensors};
use kernelgen::problem::{DType, Field, Problem, Role};
use kernelgen::zero_points;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::output::remark;
use crate::save::Staged;
use crate::select;

#[derive(clap::Args)]
pub struct Run {
    /// The TOML file
    spec: PathBuf,
    /// The kernel's name
    #[arg(long, value_name = "NAME")]
    kernel: String,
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
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let problem = select::named(&self.spec, &self.kernel)?;
        let (call, inputs) = read(&self.input, self.params.as_deref(), &problem)
            .with_context(|| format!("cannot use {}", self.input.display()))?;
        // The guarded copies, and the file's bytes.
        execute::ensure_room(&call, 4)?;
        let mut body = Body::new(&problem, execute::best_isa(&problem)?)?;
        body.resize(&call);
        let options = Options { threads: self.threads, ..Options::default() };
        let outputs = execute::run(&body, &inputs, options)?;
        write(&self.output, &outputs)
    }
}

/// The problem at the sizes of the file's tensors, and those.
fn read(path: &Path, params: Option<&Path>, problem: &Problem) -> Result<(Problem, Tensors)> {
    let bytes = crate::import::params::supplement(fs::read(path)?, params, &problem.name)?;
    let file = SafeTensors::deserialize(&bytes).context("it is not a safetensors file")?;
    let problem = sized(problem, &file)?;
    let mut fields = [problem.params(), problem.args()].concat();
    fields.retain(|field| field.role != Role::Output);

    let mut unused = file.names();
    unused.retain(|&name| fields.iter().all(|field| field.name != name));
    unused.sort_unstable();
    if !unused.is_empty() {
        remark(format_args!("warning: `{}` does not read the tensors {unused:?}", problem.name));
    }
    let faults: Vec<_> = fields.iter().filter_map(|field| fault(&problem, field, &file)).collect();
    if !faults.is_empty() {
        bail!("its tensors do not fit `{}`:\n  {}", problem.name, faults.join("\n  "));
    }

    let copy = |field: Field| {
        let view = file.tensor(&field.name)?;
        let mut tensor = Tensor::zeros(field, Placement::Start)?;
        tensor.bytes_mut().copy_from_slice(view.data());
        Ok(tensor)
    };
    let tensors = fields.into_iter().map(copy).collect::<Result<_>>()?;
    Ok((problem, Tensors(tensors)))
}

/// The problem with the `dynamic` sizes of the first tensor of `Args`. If that lacks them, `fault` says so.
fn sized(problem: &Problem, file: &SafeTensors) -> Result<Problem> {
    let field = problem.args().swap_remove(0);
    let view = file.tensor(&field.name).ok().filter(|view| view.shape().len() == field.shape.len());
    let size = |is_dynamic: bool, axis: Option<usize>, planned: i64| match (&view, axis) {
        (Some(view), Some(axis)) if is_dynamic => view.shape()[axis],
        _ => planned as usize,
    };
    let batch = size(problem.dynamic_batch, Some(0), problem.batch);
    let length = size(problem.dynamic_length, problem.length_axis(&field), problem.axes[0].input);
    problem
        .resized(batch, length)
        .with_context(|| format!("`{}` does not fit `{}`", field.name, problem.name))
}

/// Why the file has no valid tensor for a field.
fn fault(problem: &Problem, field: &Field, file: &SafeTensors) -> Option<String> {
    let (name, (dtype, shape)) = (&field.name, stored(field));
    let found = match file.tensor(name) {
        Ok(view) if view.dtype() == dtype && view.shape() == shape => {
            let valid = zero_points::range(problem, field)?;
            let values = view.data().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
            let (index, value) = values.enumerate().find(|(_, value)| !valid.contains(value))?;
            let (least, greatest) = valid.into_inner();
            return Some(format!(
                "`{name}[{index}]` is {value}, but its tensor's type holds only {least} to {greatest}"
            ));
        }
        Ok(view) => format!("{} {:?}", view.dtype(), view.shape()),
        Err(_) => "missing".to_owned(),
    };
    let reason = if field.role == Role::Updated { ", which `sum` reads" } else { "" };
    Some(format!("`{name}` is {found}, expected {dtype} {shape:?}{reason}"))
}

/// Replaces the file in one step, so that a failure leaves what was there.
fn write(path: &Path, tensors: &Tensors) -> Result<()> {
    let views = tensors.0.iter().map(|tensor| {
        let (dtype, shape) = stored(tensor.field());
        Ok((&tensor.field().name, TensorView::new(dtype, shape, tensor.bytes())?))
    });
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;
    Staged::new(path, &bytes)?.replace()
}

fn stored(field: &Field) -> (Dtype, Vec<usize>) {
    let dtype = match field.dtype {
        DType::F32 => Dtype::F32,
        DType::Bf16 => Dtype::BF16,
        DType::F16 => Dtype::F16,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::I32 => Dtype::I32,
    };
    (dtype, field.shape.iter().map(|&extent| extent as usize).collect())
}
