//! Source: the figures of each line, and which files may be read.

use crate::process::{Server, heapline, run_path};
use crate::queries::run_of;
use crate::recordings::recording_of;
use crate::script::Script;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Lane, Samples, Scope, SourceQuery};
use heapline_server::query;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

/// Records a script in which each function has the file that `file_of` gives, and its rank as its line.
fn record(folder: &Path, text: &str, file_of: impl Fn(&str) -> String) {
    let mut script = Script::new(1, text);
    for record in &mut script.records {
        if let Some(Kind::Symbols(symbols)) = &mut record.kind {
            let frames = symbols
                .symbols
                .iter_mut()
                .flat_map(|symbol| &mut symbol.frames);
            frames.for_each(|frame| frame.file = file_of(&frame.function));
        }
    }
    fs::write(folder.join("run"), recording_of(&script)).unwrap();
}

fn ask(server: &Server, question: &str) -> Value {
    server.get(&format!("{}/source?{question}", run_path(1)))
}

#[test]
fn lines_count_each_stack_once_and_blame_the_innermost() {
    let folder = tempfile::tempdir().unwrap();
    let script = "alloc a 100 main>walk>walk>walk; alloc b 20 main>game::leaf>alloc::grow tag=ui; alloc c 3 main; end";
    record(folder.path(), script, |function| {
        if function == "alloc::grow" {
            "vec.rs"
        } else {
            "game.rs"
        }
        .into()
    });
    fs::write(
        folder.path().join("game.rs"),
        b"\xef\xbb\xbfmain\r\nwalk\r\nleaf \xe9\r\nrest\r\n",
    )
    .unwrap();
    let server = Server::start(heapline().current_dir(&folder).args(["open", "run"]));
    let lines = |source: &Value| {
        let lines = source["lines"].as_array().unwrap().iter();
        lines
            .map(|line| json!([line["line"], line["value"], line["self_value"]]))
            .collect::<Value>()
    };

    let source = ask(&server, "function=walk&context=1");
    assert_eq!(
        lines(&source),
        json!([[1, 123, 3], [2, 100, 100], [3, 20, 20]])
    );
    assert_eq!(
        (&source["line"], &source["text"]),
        (&json!(2), &json!(["main", "walk", "leaf \u{fffd}"]))
    );
    assert_eq!(
        source["path"],
        folder
            .path()
            .canonicalize()
            .unwrap()
            .join("game.rs")
            .to_str()
            .unwrap()
    );
    assert_eq!(
        lines(&ask(&server, "file=game.rs&tag=ui&metric=allocations")),
        json!([[1, 1, 0], [3, 1, 1]])
    );
    assert!(
        ask(&server, "file=game.rs&line=900")["note"]
            .as_str()
            .unwrap()
            .contains("no line 900")
    );

    let report = heapline()
        .current_dir(&folder)
        .args(["report", "run", "--source", "leaf"])
        .output()
        .unwrap();
    let report = String::from_utf8(report.stdout).unwrap();
    let has_row = |line: &str| {
        line.split_whitespace()
            .eq(["100", "B", "100", "B", "2", "walk"])
    };
    assert!(
        report.contains("Source at game.rs:3") && report.lines().any(has_row),
        "{report}"
    );
}

#[test]
fn cpu_samples_are_those_of_the_thread_and_none_under_another_filter() {
    let mut script = Script::new(1, "alloc a 64 main thread=io; alloc b 8 main tag=ui; end");
    // The one stack, and the first name.
    let lane = |id, name, samples| Lane {
        id,
        name,
        samples: Some(Samples {
            stack: vec![heapline_proto::FIRST_STACK; samples],
            ..Samples::default()
        }),
        ..Lane::default()
    };
    for record in &mut script.records {
        if let Some(Kind::Snapshot(snapshot)) = &mut record.kind {
            snapshot.lanes = vec![lane(1, 0, 1), lane(2, 1, 10), lane(3, 1, 100)];
        }
    }
    let run = run_of(&script.records);
    let main = SourceQuery {
        function: "main".into(),
        ..SourceQuery::default()
    };
    let figures = |thread: Option<&str>, tag: Option<&str>| {
        let [thread, tag] = [thread, tag].map(|name| name.map(String::from));
        let scope = Scope {
            thread,
            tag,
            ..Scope::default()
        };
        let source = query::heap::source(&run.read(), &scope, &main, &Default::default()).unwrap();
        (source.lines[0].value, source.lines[0].cpu_samples)
    };
    assert_eq!(figures(None, None), (72, 111));
    assert_eq!(figures(Some("io"), None), (64, 110));
    assert_eq!(figures(Some(""), None), (8, 1));
    assert_eq!(figures(None, Some("ui")), (8, 0));
}

#[cfg(unix)]
#[test]
fn only_named_source_files_under_the_roots_are_read() {
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    for name in [
        "app/src/ok.rs",
        "app/unnamed.rs",
        "app/.hidden/a.rs",
        "app/key.pem",
        "app2/a.rs",
        "cargo/registry/src/dep.rs",
    ] {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        fs::write(at(name), "text").unwrap();
    }
    fs::create_dir(at("app/folder.rs")).unwrap();
    for (link, target) in [
        ("app/out.rs", "app2/a.rs"),
        ("app/door", "app2"),
        ("app/in.rs", "app/src/ok.rs"),
        ("app/key.rs", "app/key.pem"),
    ] {
        std::os::unix::fs::symlink(at(target), at(link)).unwrap();
    }
    let allowed = [
        "app/src/ok.rs",
        "app/in.rs",
        "app/src/../src/ok.rs",
        "cargo/registry/src/dep.rs",
    ];
    let refused = [
        "app2/a.rs",
        "app/../app2/a.rs",
        "app/out.rs",
        "app/door/a.rs",
        "app/.hidden/a.rs",
        "app/key.pem",
        "app/key.rs",
        "app/folder.rs",
    ];
    let mut names: Vec<String> = allowed
        .iter()
        .chain(&refused)
        .map(|name| at(name).display().to_string())
        .collect();
    names.push("../app2/a.rs".into());
    let script: String = (0..names.len())
        .map(|index| format!("alloc b{index} 8 f{index};"))
        .collect();
    record(top.path(), &(script + "end"), |function| {
        names[function[1..].parse::<usize>().unwrap()].clone()
    });

    let readable = |options: &[&str]| {
        let mut open = heapline();
        let server = Server::start(
            open.current_dir(at("app"))
                .env("CARGO_HOME", at("cargo"))
                .args(["open", "../run"])
                .args(options),
        );
        assert!(
            ask(&server, "file=unnamed.rs")["error"]
                .as_str()
                .unwrap()
                .contains("no stack")
        );
        let is_read =
            |index: &usize| ask(&server, &format!("function=f{index}"))["text"] == json!(["text"]);
        (0..names.len()).filter(is_read).collect::<Vec<_>>()
    };
    assert_eq!(readable(&[]), [0, 1, 2, 3]);
    assert_eq!(readable(&["--source-root", "../app2"]), [4, 5, 6, 7, 12]);
}
