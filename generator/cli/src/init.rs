//! `kernelgen init`: a first spec.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernelgen::import::folder_of;

use crate::output::print;
use crate::save::{self, OutputFile};

const STARTER: &str = include_str!("starter.toml");
const MODEL_STARTER: &str = include_str!("model_starter.toml");

#[derive(clap::Args)]
pub struct Init {
    /// The TOML file to create
    #[arg(default_value = "kernels.toml")]
    spec: PathBuf,
    /// Describe this ONNX model, in place of two kernels and their chain
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
}

impl Init {
    pub fn execute(self) -> Result<()> {
        let spec = self.spec.display();
        ensure!(!save::is_taken(&self.spec), "{spec} exists already; name another file");
        let text = match &self.model {
            Some(model) => {
                let file = as_seen_from(&self.spec, model)
                    .with_context(|| format!("cannot name {} in {spec}", model.display()))?;
                MODEL_STARTER.replace("FILE", &toml_edit::Value::from(file).to_string())
            }
            None => STARTER.to_owned(),
        };
        OutputFile::new(&self.spec, text.as_bytes())?.create()?;
        print(format_args!("{spec}: edit it, then run `kernelgen generate {spec} --out DIR`"))
    }
}

/// The path of a model, relative to a spec.
fn as_seen_from(spec: &Path, model: &Path) -> Result<String> {
    let name = model.file_name().filter(|_| model.is_file()).context("there is no such file")?;
    let model = folder_of(model).canonicalize()?.join(name);
    let path = pathdiff::diff_paths(&model, folder_of(spec).canonicalize()?).unwrap_or(model);
    Ok(path.to_str().context("its path is not UTF-8")?.to_owned())
}
