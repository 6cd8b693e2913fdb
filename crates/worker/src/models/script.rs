//! Loads a user's TorchScript file for training.

use std::path::Path;

use anyhow::Result;
use orchestrate_protocol::status::Cause;
use tch::{TrainableCModule, nn};

use crate::failure::Failure;

pub fn load(vars: &nn::Path, path: &Path) -> Result<TrainableCModule> {
    if !path.is_file() {
        Err(Failure::config(
            format!(
                "model `{}` is neither a built-in model nor a file",
                path.display()
            ),
            "use convnet, resnet18, resnet50, gpt, none, or the path of a TorchScript file",
        ))?;
    }
    // Run the operations as written. The optimising executor would recompile during the first steps, and
    // has rules of its own for autocast.
    tch::jit::f_set_graph_executor_optimize(false)?;
    let mut module = TrainableCModule::load(path, vars.clone()).map_err(|error| {
        let failure = Failure::from(anyhow::Error::from(error));
        if failure.cause != Cause::Crash {
            return failure;
        }
        Failure::config(
            format!("cannot load {} as TorchScript: {failure}", path.display()),
            "save the model with torch.jit.script(model).save(path); a state dict is not enough",
        )
    })?;
    module.f_set_train()?;
    Ok(module)
}
