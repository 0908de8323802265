//! Runs the links of a chain one by one, as kernels, for a result that the chain's must equal.

use super::body::Body;
use super::error::RunError;
use super::guarded::{CallOptions, run};
use crate::problem::{Chain, Role};
use crate::reference::in_layout_of;
use crate::tensor::{Placement, Tensor, Tensors};

/// The outputs of `call` on `inputs`, where `bodies` holds one for each link. They may take the
/// values in between in other layouts than the spec's.
pub fn run_links(bodies: &mut [Body], call: &Chain, inputs: &Tensors) -> Result<Tensors, RunError> {
    let mut outputs = Tensors::default();
    for (body, link) in bodies.iter_mut().zip(call.links()) {
        let given = &link.problem;
        let problem =
            body.chain.first().resized(given.batch as usize, given.axes[0].input as usize)?;
        body.resize(&problem);
        let mut own =
            Tensors(Vec::from_iter(outputs.0.pop().map(|it| it.renamed("src".to_owned()))));
        let params =
            problem.params().into_iter().map(|field| (link.param_name(&field.name), field));
        let args = problem.args().into_iter().skip(own.0.len()).map(|it| (it.name.clone(), it));
        for (name, field) in params.chain(args).filter(|(_, field)| field.role != Role::Output) {
            let has_pixels = name != "src"
                && given.args().iter().any(|it| it.name == name && it.shape.len() > 1);
            let mut tensor = Tensor::zeros(field, Placement::Start)?;
            match has_pixels && given.dst_layout != problem.dst_layout {
                true => in_layout_of((given, &inputs[&name]), (&problem, &mut tensor)),
                false => tensor.bytes_mut().copy_from_slice(inputs[&name].bytes()),
            }
            own.0.push(tensor);
        }
        outputs = run(body, &own, CallOptions::default())?;
    }
    Ok(outputs)
}
