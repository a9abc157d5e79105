//! A server without a token belongs to its owner.

use heapline_tests::{
    Recording,
    deployment::Deployment,
    process::{Running, build_folder, heapline, launching, output_of},
    stranger::{STRANGER, Stranger},
};
use serde_json::{Value, json};
use std::{fs, fs::Permissions, os::unix::fs::PermissionsExt, process::Command};
use tempfile::TempDir;

const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/v1/recording.heapline"
);

/// Prints the body, and then the status.
fn curl(arguments: &[&str]) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sSg", "--noproxy", "*", "-w", "%{http_code}"])
        .args(arguments);
    curl
}

#[track_caller]
fn assert_refused(stranger: &Stranger, arguments: &[&str]) {
    let answer = output_of(&mut stranger.runs(&curl(arguments)));
    let names_cause =
        answer.contains(&format!("from uid {STRANGER}")) && answer.contains("HEAPLINE_TOKEN");
    assert!(
        answer.ends_with("403") && names_cause,
        "{arguments:?}: {answer}"
    );
}

/// A folder with a copy of the puppet that anyone may run.
fn public_puppet() -> (TempDir, Command) {
    let folder = TempDir::new().unwrap();
    let puppet = folder.path().join("puppet");
    // A file that we wrote ourselves could still be open in another test's fork.
    output_of(
        Command::new("install")
            .arg(build_folder().join("puppet"))
            .arg(&puppet),
    );
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    (folder, Command::new(puppet))
}

fn leak(command: &mut Command) {
    let mut running = Running::spawn(command);
    running.ask("leak 4096 planted");
    assert!(running.finish().0.success());
}

#[test]
fn another_user_gets_nothing_until_there_is_a_token() {
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let (folder, mut puppet) = public_puppet();
    let server = Deployment::start(&[]);
    leak(server.aim(&mut puppet));
    let url = |path: &str| format!("http://{}{path}", server.address);
    let run = server.run_path();
    for path in [
        "/",
        "/api/runs",
        "/view",
        "/metrics",
        &run,
        &format!("{run}/source?function=main"),
    ] {
        assert_refused(&stranger, &[&url(path)]);
    }
    assert_refused(&stranger, &["-X", "DELETE", &url(&run)]);
    let log = folder.path().join("log");
    leak(
        stranger
            .runs(&puppet)
            .stderr(fs::File::create(&log).unwrap()),
    );
    assert!(fs::read_to_string(log).unwrap().contains("HEAPLINE_TOKEN"));
    assert_eq!(server.get("/api/runs").as_array().unwrap().len(), 1);
    assert!(server.log().contains(&format!("uid {STRANGER}")));

    let server = Deployment::start(&["--token", "a-token"]);
    leak(&mut stranger.runs(server.aim(&mut puppet)));
    assert_eq!(server.ask("")["run"]["live_bytes"], 4096);
}

#[test]
fn a_program_that_names_no_server_sends_nothing_to_another_users() {
    // In a network of its own, this listens at the default port as one user, and runs a program as another.
    const LISTEN: &str = "import fcntl, os, socket, struct, subprocess, sys\n\
        fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))\n\
        _, host, listening, running, *command = sys.argv\n\
        os.seteuid(int(listening)); listener = socket.create_server((host, 7117)); os.seteuid(0)\n\
        program = subprocess.Popen(command, user=int(running), stdin=subprocess.DEVNULL, stderr=sys.stdout)\n\
        listener.settimeout(60); print(listener.accept()[0].recv(11), flush=True); listener.close(); program.wait()";
    let as_root = [&["unshare", "-n"][..], &["sudo", "-n", "unshare", "-n"]]
        .into_iter()
        .find(|way| {
            let tried = Command::new(way[0]).args(&way[1..]).arg("true").output();
            tried.is_ok_and(|tried| tried.status.success())
        });
    let Some(as_root) = as_root else {
        return prerequisites::skip("a network namespace needs root or sudo");
    };
    let (_folder, puppet) = public_puppet();
    for (host, listening, running, variable, is_sent) in [
        ("127.0.0.1", "1500", "1600", "A=", false),
        ("0.0.0.0", "1500", "0", "A=", false),
        ("127.0.0.1", "1500", "1500", "A=", true),
        ("127.0.0.1", "0", "1600", "A=", true),
        ("127.0.0.1", "1500", "0", "SUDO_UID=1500", true),
        ("127.0.0.1", "1500", "1600", "HEAPLINE_TOKEN=t", true),
        (
            "127.0.0.1",
            "1500",
            "1600",
            "HEAPLINE_URL=ws://127.0.0.1:7117",
            true,
        ),
    ] {
        let mut command = Command::new(as_root[0]);
        command
            .args(&as_root[1..])
            .args(["python3", "-c", LISTEN, host, listening, running]);
        let said = output_of(launching(command.args(["env", "-i", variable]), &puppet));
        assert_eq!(
            (
                said.contains("GET /ingest"),
                said.contains("another user, uid 1500")
            ),
            (is_sent, !is_sent),
            "{host} {listening} {running} {variable}: {said}"
        );
    }
}

#[test]
fn the_owner_is_known_in_each_family_of_addresses() {
    let Some(stranger) = Stranger::find() else {
        return;
    };
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return prerequisites::skip("there is no IPv6 on loopback");
    }
    for (listens, dials) in [
        ("127.0.0.1", "127.0.0.1"),
        ("[::1]", "[::1]"),
        ("127.0.0.1", "[::ffff:127.0.0.1]"),
    ] {
        let mut server = Running::spawn(heapline().args([
            "open",
            RECORDING,
            "--listen",
            &format!("{listens}:0"),
        ]));
        let greeting = server.read_line().unwrap();
        let url = format!(
            "http://{dials}:{}api/runs",
            greeting.rsplit(':').next().unwrap()
        );
        let request = ["-H", "Host: localhost", &url];
        assert!(output_of(&mut curl(&request)).ends_with("200"), "{url}");
        assert_refused(&stranger, &request);
    }
}

#[test]
fn a_proxy_is_refused_without_a_token() {
    let (open, guarded) = (
        Deployment::start(&[]),
        Deployment::start(&["--token", "a-token"]),
    );
    for header in [
        "X-Forwarded-For",
        "x-forwarded-proto",
        "Forwarded",
        "Via",
        "X-Real-IP",
    ] {
        let headers = [(header, "127.0.0.1"), ("authorization", "Bearer a-token")];
        let refusal = open.request("GET", "/api/runs", &headers);
        assert_eq!(refusal.status(), 403, "{header}");
        assert!(String::from_utf8_lossy(refusal.body()).contains("--public-url"));
        assert_eq!(guarded.request("GET", "/api/runs", &headers).status(), 200);
    }
}

#[test]
fn another_user_cannot_send_as_a_haxe_game() {
    const SEND: &str = "import socket, sys\n\
        game = socket.create_connection(('127.0.0.1', int(sys.argv[1])))\n\
        try: game.sendall(sys.stdin.buffer.read()); game.shutdown(socket.SHUT_WR); game.recv(1)\n\
        except OSError: pass";
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let mut server = Deployment::start(&["--hxtelemetry", "127.0.0.1:0"]);
    let line = server.process.read_line().unwrap();
    let mut game = Command::new("python3");
    game.args(["-c", SEND, line.rsplit(':').next().unwrap()]);
    let stream = || {
        fs::File::open(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../server/tests/fixtures/hxtelemetry-neko.hxt"
        ))
        .unwrap()
    };
    output_of(stranger.runs(&game).stdin(stream()));
    assert_eq!(server.get("/api/runs"), json!([]));
    assert!(server.log().contains(&format!("uid {STRANGER}")));
    output_of(game.stdin(stream()));
    server.run_path();
}

#[test]
fn a_launched_program_that_becomes_another_user_is_recorded() {
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let (folder, puppet) = public_puppet();
    let output = folder.path().join("run.heapline");
    let mut record = heapline();
    record
        .args(["record", "--follow", "-o"])
        .arg(&output)
        .arg("--");
    leak(launching(&mut record, &stranger.runs(&puppet)));
    let files = fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().path());
    let reports: Vec<Value> = files
        .filter(|file| file.extension().is_some())
        .map(|file| Recording::from_bytes(&fs::read(file).unwrap()).report())
        .filter(|report| report["app"] == "puppet")
        .collect();
    assert_eq!(
        (reports.len(), &reports[0]["heap"]["live_bytes"]),
        (1, &json!(4096))
    );
}

#[test]
fn a_launched_program_gets_a_token_that_only_sends_and_none_of_ours() {
    const TELL: &str = "echo ${HEAPLINE_URL#ws://} $HEAPLINE_TOKEN; env | grep -c ours; read line";
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let run = ["run", "--listen", "127.0.0.1:0", "--data", "data"];
    for (options, has_tokens) in [
        (&run[..], false),
        (&run, true),
        (&["record", "-o", "out"], true),
    ] {
        let mut launcher = heapline();
        launcher
            .args(options)
            .args(["--", "sh", "-c", TELL])
            .current_dir(&folder);
        launcher.env_clear().env("TMPDIR", folder.path());
        if has_tokens {
            launcher.envs([
                ("HEAPLINE_TOKEN", "ours-main"),
                ("HEAPLINE_INGEST_TOKEN", "ours-ingest"),
            ]);
        }
        let mut launcher = Running::spawn(&mut launcher);
        let told = launcher.read_line().unwrap();
        let (address, token) = told.split_once(' ').unwrap();
        assert_eq!(launcher.read_line().unwrap(), "0");
        let (ingest, runs) = (
            format!("http://{address}/ingest"),
            format!("http://{address}/api/runs"),
        );
        assert_refused(&stranger, &[&ingest]);
        assert_refused(&stranger, &["--oauth2-bearer", "ours-main", &ingest]);
        assert_refused(&stranger, &["--oauth2-bearer", token, &runs]);
        // These get as far as lacking a websocket's headers.
        for mut admitted in [
            curl(&[&ingest]),
            stranger.runs(&curl(&["--oauth2-bearer", token, &ingest])),
        ] {
            assert!(output_of(&mut admitted).ends_with("400"));
        }
    }
}

#[test]
fn a_server_that_is_being_profiled_does_not_take_its_launchers_token_for_its_own() {
    let folder = TempDir::new().unwrap();
    let mut record = heapline();
    record
        .args(["record", "-o"])
        .arg(folder.path().join("server.heapline"))
        .arg("--");
    launching(&mut record, heapline().arg("--profile-self"));
    let server = Deployment::start_as(record, &[]);
    let status = server.request("GET", "/api/runs", &[]).status();
    server.stop();
    assert_eq!(status, 200);
}

#[test]
fn a_sign_in_outlasts_a_restart_and_a_sign_out_does_too() {
    let server = Deployment::start(&["--token", "a-token"]);
    let [kept, ended] = [(); 2].map(|()| {
        let signed_in = server.request("POST", "/session", &[("authorization", "Bearer a-token")]);
        let line = signed_in.headers()["set-cookie"].to_str().unwrap();
        line.split(';').next().unwrap().to_owned()
    });
    assert_eq!(
        server
            .request("DELETE", "/session", &[("cookie", &ended)])
            .status(),
        204
    );
    let server = server.restart();
    let status = |cookie: &str| {
        server
            .request("GET", "/api/runs", &[("cookie", cookie)])
            .status()
    };
    assert_eq!([status(&kept), status(&ended)], [200, 401]);
}
