//! Builds `hosts/native.c`.

use heapline_tests::process::output_of;
use std::process::Command;
use tempfile::TempDir;

/// A folder with `first.so` and `second.so`, which have the same layout but other names and frames.
pub fn libraries() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (library, function, frame) in [("first", "plugin_aaaa", 200), ("second", "plugin_bbbb", 600)] {
        let mut build = Command::new("cc");
        build.args(["-shared", "-fPIC", "-O2", "-g", concat!(env!("CARGO_MANIFEST_DIR"), "/hosts/native.c")]);
        build.args([format!("-DPLUGIN_NAME={function}"), format!("-DPLUGIN_FRAME={frame}")]);
        output_of(build.arg("-o").arg(folder.path().join(format!("{library}.so"))));
    }
    folder
}
