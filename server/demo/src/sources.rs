//! The game's own source, for a binary that is far from where it was built.

use std::path::Path;

macro_rules! with_texts {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

static FILES: [(&str, &str); 10] = with_texts!(
    "assets.rs",
    "lib.rs",
    "missiles.rs",
    "navigation.rs",
    "physics.rs",
    "render.rs",
    "replay.rs",
    "saves.rs",
    "scripts.rs",
    "world.rs"
);

/// The text of the file that has this path in the game's debug info.
pub fn source_of(path: &Path) -> Option<&'static str> {
    let is_it = |name| path.ends_with(Path::new(file!()).with_file_name(name));
    FILES.iter().find(|file| is_it(file.0)).map(|file| file.1)
}
