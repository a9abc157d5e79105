//! What the SDK knows goes only where it was sent, and holds no more of the program's data than it must.

use heapline_tests::{
    Recording,
    process::{host, output_of},
};
use std::{
    fs,
    io::ErrorKind,
    net::TcpListener,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    process::Command,
    thread,
};
use tempfile::TempDir;

#[test]
fn a_dump_is_its_owners_alone_and_has_no_plain_secrets() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("run.heapline");
    fs::write(&path, "older").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    let arguments = [
        "--password=hunter2",
        "postgres://ann:hunter2@db/shop",
        "--level=3",
    ];
    output_of(host("known").args(arguments).env("HEAPLINE_FILE", &path));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    // The server blanks what it reads, so only the file's own bytes show what the SDK wrote.
    let bytes = fs::read(&path).unwrap();
    let (length, rest) = bytes[heapline_proto::wire::DUMP_MAGIC.len()..]
        .split_first_chunk()
        .unwrap();
    let first = &rest[..u32::from_le_bytes(*length) as usize];
    let run = format!(
        "{:?}",
        heapline_proto::wire::unpack(first).unwrap().records[0]
    );
    assert!(
        run.contains("--level=3") && !run.contains("hunter2"),
        "{run}"
    );
}

#[test]
fn a_dump_goes_into_a_pipe_and_does_not_replace_it() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("pipe");
    output_of(Command::new("mkfifo").arg(&path));
    let reader = thread::spawn({
        let path = path.clone();
        move || fs::read(path).unwrap()
    });
    output_of(host("known").env("HEAPLINE_FILE", &path));
    assert!(path.metadata().unwrap().file_type().is_fifo());
    assert_eq!(
        Recording::from_bytes(&reader.join().unwrap()).heap("allocations"),
        1114
    );
}

#[test]
fn no_other_server_stands_in_for_one_that_is_unusable() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    for (url, token, complaint) in [
        (format!("http://{address}"), "letmein", "not connecting"),
        (format!("{address}"), "letmein", "not connecting"),
        (
            format!("ws://{address}?token=letmein"),
            "letmein",
            "not connecting",
        ),
        (
            format!("ws://ann:letmein@{address}"),
            "other",
            "not connecting",
        ),
        (" ".to_owned(), "letmein", "not connecting"),
        (
            format!("ws://{address}"),
            "letmein\u{e9}",
            "printable ASCII",
        ),
    ] {
        let mut program = host("builder-url");
        program
            .arg(format!("ws://{address}"))
            .envs([("HEAPLINE_URL", &*url), ("HEAPLINE_TOKEN", token)]);
        let output = program.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && stderr.contains(complaint) && !stderr.contains("letmein"),
            "{url}: {stderr}"
        );
        assert_eq!(
            listener.accept().unwrap_err().kind(),
            ErrorKind::WouldBlock,
            "{url}"
        );
    }
}

#[test]
fn the_fields_of_a_span_are_not_stored() {
    let report = Recording::of(&host("logins")).report();
    let zones = report["zones"].as_array().unwrap().iter();
    let mut zones: Vec<_> = zones
        .map(|zone| {
            (
                zone["name"].as_str().unwrap(),
                zone["count"].as_u64().unwrap(),
            )
        })
        .collect();
    zones.sort_unstable();
    assert_eq!(
        zones,
        [
            ("login", 50),
            ("schedule", 50),
            ("schedule Update", 50),
            ("system", 50)
        ]
    );
}
