//! Calls the compiled samples/mlp.pt2 on two rows of features, and prints their probabilities.
//!
//!     rustc --edition 2021 predict.rs -C link-args="$(aotc config --libs)"

mod aotc;

use std::{env, path::Path, process::ExitCode};

fn predict(path: &Path) -> Result<(), String> {
    let model = aotc::Model::load(path)?;
    let features: Vec<f32> = (0..32).map(|i| i as f32 / 16.0 - 1.0).collect();
    let output = model.run(&features, &[2, 16])?;

    print!("probabilities:");
    for value in output.values()? {
        print!(" {value}");
    }
    println!();
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    if arguments.len() != 2 {
        eprintln!("usage: predict MODEL.so");
        return ExitCode::from(2);
    }
    match predict(Path::new(&arguments[1])) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}
