//! The dashboard's files, built from `web/` and carried inside the binary.

pub static STYLE: &str = include_str!("../web-dist/app.css");
pub static SCRIPT: &str = include_str!("../web-dist/app.js");
pub static DECODER: &str = include_str!("../web-dist/decoder.js");
pub static ICON: &str = include_str!("../web-dist/icon.svg");
pub static PAGE: &str = include_str!("../web-dist/index.html");
