use prost::Message;
use protox::prost_reflect::prost_types::{
    FieldDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};
use std::{env, error::Error, fs, path::PathBuf};

const STREAM: &str = "heapline/v1/stream.proto";
const RECORDING: &str = "heapline/v1/recording.proto";
const TIME_SUMMARY: &str = "heapline/v1/time_summary.proto";
const VIEW: &str = "heapline/v1/view.proto";

fn main() -> Result<(), Box<dyn Error>> {
    // Tells the server's build script where to find these sources.
    println!("cargo::metadata=root={}", env::var("CARGO_MANIFEST_DIR")?);
    let mut config = prost_build::Config::new();
    config.btree_map(["."]);
    if env::var_os("CARGO_FEATURE_SERVER").is_none() {
        println!("cargo::rerun-if-changed={STREAM}");
        return Ok(config.compile_fds(protox::compile([STREAM], ["."])?)?);
    }
    println!("cargo::rerun-if-changed=heapline");
    derive_json(&mut config, &protox::compile([VIEW], ["."])?);
    config.compile_fds(protox::compile(
        [STREAM, RECORDING, TIME_SUMMARY, VIEW],
        ["."],
    )?)?;

    // Every recording embeds its schema, so leave out the comments, and the JSON names that readers derive.
    let mut schema = protox::compile([RECORDING], ["."])?;
    for file in &mut schema.file {
        file.source_code_info = None;
        let fields = file
            .message_type
            .iter_mut()
            .flat_map(|message| &mut message.field);
        fields.for_each(|field| field.json_name = None);
    }
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("recording.bin"),
        schema.encode_to_vec(),
    )?;
    Ok(())
}

/// Gives the messages and enums of these files their JSON form.
fn derive_json(config: &mut prost_build::Config, files: &FileDescriptorSet) {
    const DERIVE: &str = "#[derive(serde::Serialize, serde::Deserialize)]";
    for file in &files.file {
        for enumeration in &file.enum_type {
            let path = format!(".heapline.v1.{}", enumeration.name());
            config.enum_attribute(
                path,
                format!("{DERIVE} #[serde(rename_all = \"kebab-case\")]"),
            );
        }
        for message in &file.message_type {
            let path = format!(".heapline.v1.{}", message.name());
            config.message_attribute(
                &path,
                format!("{DERIVE} #[serde(default, deny_unknown_fields)]"),
            );
            // As JSON, a oneof is just the value that it holds.
            config.enum_attribute(&path, format!("{DERIVE} #[serde(untagged)]"));
            for field in &message.field {
                if let Some(attribute) = json_attribute(field) {
                    config.field_attribute(format!("{path}.{}", field.name()), attribute);
                }
            }
        }
    }
}

fn json_attribute(field: &FieldDescriptorProto) -> Option<String> {
    let in_oneof = field.oneof_index.is_some() && !field.proto3_optional();
    let repeated = field.label() == Label::Repeated;
    if in_oneof {
        None
    } else if field.r#type() == Type::Enum {
        let adapter = if repeated { "Names" } else { "Name" };
        let enumeration = field.type_name().rsplit('.').next()?;
        Some(format!(
            "#[serde(with = \"crate::json::{adapter}::<{enumeration}>\")]"
        ))
    } else if field.proto3_optional() || (field.r#type() == Type::Message && !repeated) {
        Some("#[serde(skip_serializing_if = \"Option::is_none\")]".into())
    } else {
        None
    }
}
