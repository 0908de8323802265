//! Runs the network of `model.mjs` on one image, for `main.rs` and for `run.mjs`.

use kernels::net::{Args, FEATURES_LEN, IMAGE_LEN, Model};
use kernels::runtime::Context;

pub struct Session {
    pub model: Model,
    context: Context,
    image: Vec<f32>,
    features: [f32; FEATURES_LEN],
}

#[unsafe(no_mangle)]
pub extern "C" fn prepare() -> Box<Session> {
    let image = (0..IMAGE_LEN).map(|index| (index * 37 % 101) as f32 / 50.0 - 1.0).collect();
    let (model, context) = (Model::new().unwrap(), Context::serial());
    Box::new(Session { model, context, image, features: [f32::NAN; FEATURES_LEN] })
}

#[unsafe(no_mangle)]
pub extern "C" fn run(session: &mut Session) -> &[f32; FEATURES_LEN] {
    let Session { model, context, image, features } = session;
    model.run(context, Args { image, features }).unwrap();
    features
}
