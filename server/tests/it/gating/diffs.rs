//! What changed between two runs.

use super::*;
use crate::process::Server;
use serde_json::json;

#[test]
fn a_diff_matches_stacks_by_name() {
    let folder = folder();
    let changes = |line| {
        columns(
            &json_of(&folder, line)["changes"][0]["rows"],
            &["/label", "/before", "/after"],
        )
    };
    assert_eq!(
        changes("diff old new"),
        json!([["fresh", 0, 700], ["gone", 30, 0]])
    );
    assert_eq!(
        changes("diff new old --metric allocated-bytes"),
        json!([["fresh", 700, 0], ["gone", 0, 30], ["ui", 8, 16]])
    );
    assert_eq!(changes("diff old old"), json!([]));
    let (status, text) = run(&folder, "diff old new --tree");
    assert!(
        status == 0 && text.contains("+670 B  +515.4%") && text.contains("Call tree"),
        "{text}"
    );
    assert!(
        run(&folder, "diff cut old")
            .1
            .contains("The base is incomplete")
    );
    assert_eq!(run(&folder, "diff old new --site 99").0, 2);
}

#[test]
fn the_differential_flame_graph_has_the_changes() {
    let folder = folder();
    let server = Server::start(heapline().current_dir(&folder).args(["open", "old", "new"]));
    let [old, new] = ["01", "02"].map(|byte| byte.repeat(16));
    let nodes = |options: &str| {
        let flame = server.get(&format!("/api/runs/{new}/diff-flame?base={old}{options}"));
        let node = |(at, function): (usize, &Value)| {
            json!([
                flame["functions"][function.as_u64().unwrap() as usize]["function"],
                flame["value"][at],
                flame["width"][at]
            ])
        };
        flame["function"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .map(node)
            .collect::<Value>()
    };
    assert_eq!(
        nodes(""),
        json!([
            ["all", 670, 730],
            ["main", 670, 730],
            ["tick", 700, 700],
            ["fresh", 700, 700],
            ["gone", -30, 30]
        ])
    );
    assert_eq!(nodes("&unchanged=true")[4], json!(["load.llvm.42", 0, 200]));
    assert_eq!(
        server.get(&format!("/api/runs/{old}/diff?base={new}&increases=true"))["rows"][0]["change"],
        30
    );
    assert_eq!(
        server.get(&format!("/api/runs/{old}/diff?base={old}"))["row_count"],
        0
    );
    assert_eq!(
        server
            .request("GET", &format!("/api/runs/{old}/diff?base=nothing"), &[])
            .0,
        404
    );
}
