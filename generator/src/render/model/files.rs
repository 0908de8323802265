//! The files in a model's folder.

use kernelgen_runtime::Scratch;

use super::api::{self, WEIGHTS_FILE};
use super::interface::LoadedModel;
use super::network;
use crate::problem::Isa;
use crate::render::body::BodyFiles;
use crate::render::folder::Batch;
use crate::spec::Bodies;

/// The files, with a body for each of `isas`.
pub fn files<'a>(model: &'a LoadedModel, isas: Vec<Isa>, form: Bodies) -> [Batch<'a>; 2] {
    let LoadedModel { spec, network, weights, stream, implement, .. } = model;
    let mut paths = vec!["mod.rs".to_owned(), "network.rs".to_owned()];
    paths.extend(stream.as_ref().map(|_| "block.rs".to_owned()));
    paths.extend(isas.iter().flat_map(|&isa| BodyFiles::paths(isa, form)));
    let code = Batch::new(&spec.name, paths, move || {
        let bodies = isas.iter().map(|&isa| BodyFiles::model(implement(isa), &spec.name, form));
        let bodies = Vec::from_iter(bodies);
        let module = api::module(model, &isas, fixed_scratch(model, &bodies));
        let texts = bodies.into_iter().flat_map(|body| body.texts);
        let block = stream.as_ref().map(|it| network::block_module(&it.network, &it.layout));
        [module, network::module(network)].into_iter().chain(block).chain(texts).collect()
    });
    [code, Batch::weights(WEIGHTS_FILE, weights)]
}

/// Enough for any body, if the model has no symbols.
fn fixed_scratch(
    LoadedModel { network, .. }: &LoadedModel,
    bodies: &[BodyFiles],
) -> Option<Scratch> {
    (network.formulas.symbols == 0).then(|| {
        let mut words = vec![0; network.formulas.words()];
        // A model that serves no call needs no scratch.
        let served = network.formulas.evaluate(&[], &mut words).map_or(&[][..], |()| bodies);
        let each = served.iter().map(|body| network.scratch(&body.schedules, &words));
        each.fold(Scratch::default(), Scratch::max)
    })
}
