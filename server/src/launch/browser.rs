//! Opens the user's browser.

use super::child::without_tokens;
use std::process::Stdio;

/// Tries the system's openers in turn, in the background. The browser outlives us.
pub fn open_browser(url: &str) {
    let openers = open::commands(url);
    tokio::spawn(async move {
        for opener in openers {
            let mut opener = without_tokens(opener.into());
            opener
                .env_remove("HEAPLINE_CLICKHOUSE")
                .env_remove("HEAPLINE_CLICKHOUSE_NODES");
            opener
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            crate::platform::shield_from_terminal(&mut opener);
            if opener.status().await.is_ok_and(|status| status.success()) {
                return;
            }
        }
        tracing::debug!("cannot open a browser");
    });
}
