use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=heapline");
    let mut descriptors = protox::compile(["heapline/v1/stream.proto"], ["."])?;
    prost_build::Config::new().compile_fds(descriptors.clone())?;

    // Every recording embeds the schema, so leave the comments out.
    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("stream.bin"), descriptors.encode_to_vec())?;
    Ok(())
}
