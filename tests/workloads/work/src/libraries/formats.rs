//! Reading and writing data formats.

use super::inputs::{document, users, word};
use crate::turns::repeat;
use yaml_rust2::{YamlEmitter, YamlLoader};

pub fn json() {
    let text = users(12_000).to_string();
    repeat(12, || {
        serde_json::from_str::<serde_json::Value>(&text).unwrap()
    });
}

/// Edits a manifest and prints it again, as `cargo add` does.
pub fn toml() {
    let text = document(2000, |at, dice| {
        let [name, feature, other] = [(); 3].map(|()| word(dice));
        format!(
            "# The {name} package\n[[package]]\nname = \"{name}\"\nversion = \"1.{at}.0\"\n\
             features = [\"{feature}\", \"{other}\"]\n\n[package.dependencies]\n\
             {feature} = {{ version = \"0.{at}\", optional = true }}\n\n"
        )
    });
    repeat(13, || {
        let mut manifest: toml_edit::DocumentMut = text.parse().unwrap();
        let packages = manifest["package"].as_array_of_tables_mut().unwrap();
        for package in packages.iter_mut() {
            package["edition"] = toml_edit::value("2024");
        }
        manifest.to_string()
    });
}

pub fn yaml() {
    let text = document(1000, |at, dice| {
        let [name, image, key, value] = [(); 4].map(|()| word(dice));
        format!(
            "- kind: Deployment\n  metadata:\n    name: {name}\n    labels: {{app: {name}, tier: \"{at}\"}}\n  \
             containers:\n    - image: {image}:1.{at}\n      ports: [80, 443]\n      \
             env:\n        - name: {key}\n          value: '{value}'\n"
        )
    });
    repeat(24, || {
        let documents = YamlLoader::load_from_str(&text).unwrap();
        let mut printed = String::new();
        YamlEmitter::new(&mut printed).dump(&documents[0]).unwrap();
        printed
    });
}
