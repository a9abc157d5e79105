//! The commands and routes that the first release's manual gave still work, on that release's recording.

use super::fixture;
use heapline_tests::{Server, process::heapline};

/// Each with its exit status, and a part of its output. `F` is the recording, whose program leaks 20 blocks of 1,000.
const COMMANDS: [(&str, i32, &str); 22] = [
    ("report F", 0, "everything::play"),
    (
        "report F --metric live-bytes --to 12s --stacks",
        0,
        "everything::play",
    ),
    (
        "report F --metric growth-bytes --from 1ms --to 60s --tag level --tree --inverted",
        0,
        "19.5 KiB",
    ),
    (
        "report F --metric retained-bytes --from 0s --live-at end --thread main --limit 3 --offset 0",
        0,
        "19.5 KiB",
    ),
    (
        "report F --metric churned-bytes --last 5s --search play --zone update",
        0,
        "everything::play",
    ),
    (
        "report F --metric peak-bytes --crate hosts",
        0,
        "everything::play",
    ),
    (
        "report F --metric live-bytes --pool scripts --type Table",
        0,
        "800 B",
    ),
    (
        "report F --blocks=oldest --tag level",
        0,
        "20 with 19.5 KiB",
    ),
    ("report F F --statistics --gprofng", 0, "everything::play"),
    ("report F --time", 0, "draw calls"),
    (
        "report F --cpu-shape bottom-up --cpu-split thread --cpu-filter *play --cpu-min-percent 0 --cpu-runtime",
        0,
        "play",
    ),
    (
        "export F --format folded --metric allocated-bytes",
        0,
        "everything::play",
    ),
    (
        "export F --format folded --metric cpu-samples",
        0,
        "everything::play",
    ),
    ("export F --format chrome", 0, "\"update\""),
    ("export F --format csv", 0, "draw calls"),
    (
        "diff F F --metric allocations --group site --limit 3 --stacks --tree",
        0,
        "No change",
    ),
    ("diff F F --json", 0, "\"changes\""),
    (
        "check F --max-peak 64MiB --max-allocations 100000 --max-frame-time 16s --json",
        0,
        "\"passed\": true",
    ),
    (
        "check F --warm-up 10frames --max-leak 0 --max-allocations-per-frame 200 --allow-incomplete",
        1,
        "everything::play",
    ),
    (
        "check F --baseline F --tolerance 10% --compare peak,leak,frame-time --allow-incomplete --json",
        0,
        "\"baseline\"",
    ),
    (
        "check F --max-frame-time 1ms --limit 1 --stacks",
        1,
        "frame",
    ),
    ("serve --no-open --help", 0, "--listen"),
];

const ROUTES: [&str; 13] = [
    "timeline?points=50",
    "sites?metric=growth-bytes&last_ns=30000000000&group=function&limit=3",
    "sites?by_name=true&reversed=true&nonzero=true&stacks=true&offset=1&tag=&crate_name=hosts",
    "flame?metric=live-bytes&inverted=true&runtime=true&min_share=0.01",
    "stack?site=1",
    "peak",
    "blocks?order=oldest&offset=0&limit=5",
    "statistics?gprofng=true&metric=allocations&limit=3",
    "findings?limit=3",
    "zones",
    "frames",
    "counters",
    "cpu?shape=flat",
];

#[test]
fn the_first_releases_commands_and_routes_work() {
    let file = fixture("v1", "recording.heapline");
    for (line, status, part) in COMMANDS {
        let words = line.split(' ').map(|word| match word {
            "F" => file.as_os_str(),
            _ => word.as_ref(),
        });
        let output = heapline().args(words).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.code() == Some(status) && text.contains(part),
            "{line}: {}\n{text}{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
    }
    let server = Server::open(&file);
    for route in ROUTES {
        let answer = server.ask(&format!("/{route}"));
        assert!(
            answer.is_object() && answer["error"].is_null(),
            "{route}: {answer}"
        );
    }
}
