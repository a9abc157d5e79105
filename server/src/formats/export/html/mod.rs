//! One page that needs no server: the dashboard's script, and the answers that it shows.
//!
//! The answers are gzipped and in base 64, so no name is ever markup. They are pairs of a `View` and its `Answer`,
//! each after its length, which `web/src/saved/answers.ts` reads.

mod answers;
mod size;

use super::ExportOptions;
use super::markup::{abridged, escaped};
use crate::bundle::{ICON, SCRIPT, STYLE};
use crate::run::RunState;
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use heapline_proto::v1::View;
use heapline_proto::v1::answer::Kind;
use std::io::Write;

/// No page is larger.
const MOST_BYTES: usize = 2_000_000;

struct Exchange {
    view: View,
    answer: Kind,
}

/// Returns notes on what the page lacks, which it shows too.
pub(super) fn write(
    run: &RunState,
    options: &ExportOptions,
    output: &mut dyn Write,
) -> Result<Vec<String>> {
    let [head, tail] = frame(&abridged(&run.model.info.app, 80));
    let room = MOST_BYTES.saturating_sub(head.len() + tail.len()) / 4 * 3;
    let (exchanges, mut notes) = answers::gather(run, options)?;
    let packed = size::pack(exchanges, &mut notes, room)?;
    write!(output, "{head}{}{tail}", BASE64.encode(packed))?;
    Ok(notes)
}

/// What comes before and after the answers. Its policy lets the page run its own script, and load nothing.
fn frame(app: &str) -> [String; 2] {
    let hash =
        |text: &str| BASE64.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
    let (script_hash, style_hash) = (hash(SCRIPT), hash(STYLE));
    let (app, icon) = (escaped(app), BASE64.encode(ICON));
    let head = format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="dark light">
<title>{app} · Heapline</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{STYLE}</style>
<script type="application/octet-stream" id="answers">"#
    );
    let tail = format!(
        r#"</script>
<script type="module">{SCRIPT}</script>
</head>
<body><noscript>This page needs JavaScript. Save it, and open it in a browser.</noscript></body>
</html>
"#
    );
    [head, tail]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A parser would end the element at these, or change the text that the policy has the hash of.
    #[test]
    fn the_bundle_can_stand_inside_a_page() {
        for text in [SCRIPT, STYLE].map(str::to_lowercase) {
            for fault in ["</script", "</style", "<!--", "\r", "\0"] {
                assert!(!text.contains(fault), "{fault:?}");
            }
        }
    }
}
