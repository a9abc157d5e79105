//! Tokens, TLS, a path prefix, and names for programs on other machines. All traffic stays on loopback.

use heapline_proto::wire;
use heapline_tests::{
    Recording,
    deployment::Deployment,
    eventually,
    process::{Running, build_folder, heapline, output_of, program},
};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::Message;

const TOKEN: &str = "token-for-reading-and-sending";
const INGEST_TOKEN: &str = "token-for-sending-only";

/// Runs a puppet that leaks 4,096 bytes, and returns its warnings.
fn leak(puppet: &mut Command) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut running = Running::spawn(puppet.stderr(log.reopen().unwrap()));
    running.ask("leak 4096 planted");
    assert!(running.finish().0.success());
    fs::read_to_string(log.path()).unwrap()
}

/// Likewise, but it stays until the server has the leak by name.
fn leak_by_name(server: &Deployment, puppet: &mut Command) {
    let mut running = Running::spawn(puppet);
    running.ask("leak 4096 planted");
    eventually("the leak by name", || {
        (server.live_bytes_in("plant_leak") == 4096).then_some(())
    });
    assert!(running.finish().0.success());
}

fn shell(folder: &Path, script: &str) -> String {
    output_of(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

#[test]
fn beyond_loopback_a_token_is_made_and_printed_but_never_logged() {
    let mut server = Deployment::start(&["--listen", "0.0.0.0:0"]);
    let token = server
        .process
        .read_line()
        .unwrap()
        .strip_prefix("Token: ")
        .unwrap()
        .to_owned();
    assert!(token.len() >= 32);
    assert_eq!(server.request("GET", "/api/runs", &[]).status(), 401);
    assert!(leak(&mut server.puppet()).contains("401"));

    server.token = Some(token.clone());
    assert_eq!(server.get("/api/runs"), serde_json::json!([]));
    assert_eq!(leak(server.puppet().arg(format!("--token={token}"))), "");
    assert_eq!(server.save().report()["heap"]["live_bytes"], 4096);
    assert_eq!(server.ask("")["run"]["command"][1], "--token=***");
    assert!(
        server.log().contains("unencrypted") && !server.log().contains(&token),
        "{}",
        server.log()
    );
}

#[test]
fn each_route_takes_only_its_token() {
    let mut server = Deployment::start(&["--token", TOKEN, "--ingest-token", INGEST_TOKEN]);
    assert_eq!(
        leak(
            server
                .puppet()
                .env("HEAPLINE_TOKEN", format!("{INGEST_TOKEN}\n"))
        ),
        ""
    );
    let run = server.run_path();
    let refusal = leak(server.puppet().env("HEAPLINE_TOKEN", "a-wrong-guess"));
    assert!(
        refusal.lines().count() == 1 && !refusal.contains("a-wrong-guess"),
        "{refusal}"
    );

    let status = |method: &str, path: &str, token: &str| {
        server
            .request(
                method,
                path,
                &[("authorization", &format!("Bearer {token}"))],
            )
            .status()
            .as_u16()
    };
    let of_run =
        ["", "/recording", "/sites", "/export?format=folded"].map(|rest| format!("{run}{rest}"));
    let reads = ["/api/runs", "/metrics", "/session"]
        .into_iter()
        .chain(of_run.iter().map(String::as_str));
    for path in reads {
        let statuses = [&TOKEN[1..], &format!("{TOKEN}x"), INGEST_TOKEN, TOKEN]
            .map(|token| status("GET", path, token));
        assert_eq!(statuses, [401, 401, 403, 200], "{path}");
        assert_eq!(server.request("GET", path, &[]).status(), 401, "{path}");
    }
    for (method, path) in [
        ("DELETE", run.as_str()),
        ("POST", "/api/imports"),
        ("POST", "/session"),
        ("GET", "/api/fleet"),
    ] {
        assert_eq!(
            [
                status(method, path, "wrong"),
                status(method, path, INGEST_TOKEN)
            ],
            [401, 403],
            "{path}"
        );
    }
    for path in ["/", "/app.js", "/health"] {
        let response = server.request("GET", path, &[("host", "profiler.example")]);
        assert_eq!(response.status(), 200, "{path}");
        assert!(
            response.headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none'")
        );
    }
    assert_eq!(server.get("/api/runs").as_array().unwrap().len(), 1);
    assert!(server.connect("/view").is_ok());
    server.token = Some(INGEST_TOKEN.into());
    assert_eq!(server.connect("/view").unwrap_err().0, 403);
    assert!(!server.log().contains("token-for") && !server.log().contains("a-wrong-guess"));
}

#[test]
fn a_cookie_stands_in_for_the_token_on_our_own_page_only() {
    let server = Deployment::start(&[
        "--token",
        TOKEN,
        "--public-url",
        "https://Example.com:443/tools/heapline",
    ]);
    let from_page = ("origin", "https://example.com");
    let signed_in = server.request(
        "POST",
        "/session",
        &[("authorization", &format!("Bearer {TOKEN}")), from_page],
    );
    let (cookie, attributes) = signed_in.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split_once(';')
        .unwrap();
    assert!(
        !cookie.contains(TOKEN) && attributes.contains("HttpOnly; SameSite=Strict; Secure"),
        "{attributes}"
    );

    let cookies = format!("other=1; {cookie}");
    let status = |path, cookies, origin| {
        server
            .request("GET", path, &[("cookie", cookies), origin])
            .status()
    };
    // A proxy may keep the prefix or take it off.
    assert_eq!(status("/api/runs", &cookies, from_page), 200);
    assert_eq!(status("/tools/heapline/api/runs", &cookies, from_page), 200);
    assert_eq!(
        status(
            "/tools/heapline/api/runs",
            &cookies[..cookies.len() - 1],
            from_page
        ),
        401
    );
    assert_eq!(
        status(
            "/api/runs",
            &cookies,
            ("origin", "https://example.com.elsewhere.example")
        ),
        403
    );
    assert_eq!(
        server.request("GET", "/tools/heapline", &[]).headers()["location"],
        "/tools/heapline/"
    );

    let url = format!("ws://{}/tools/heapline/", server.address);
    assert_eq!(leak(server.puppet().env("HEAPLINE_URL", url)), "");
    assert_eq!(server.ask("")["run"]["live_bytes"], 4096);
}

#[test]
fn tls_works_with_a_custom_authority_and_with_no_other() {
    let folder = TempDir::new().unwrap();
    shell(
        folder.path(),
        "new() { openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \"$@\"; }
         new -subj /CN=ours -keyout ca.key -out ca.pem
         new -subj /CN=theirs -keyout other.key -out other.pem
         new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let file = |name: &str| folder.path().join(name).display().to_string();
    let server = Deployment::start(&[
        "--token",
        TOKEN,
        "--tls-cert",
        &file("server.pem"),
        "--tls-key",
        &file("server.key"),
    ]);
    let trusting = |host: &str, authority: &str| {
        let url = format!("wss://{}", server.address.replace("127.0.0.1", host));
        leak(
            server
                .puppet()
                .env("HEAPLINE_URL", url)
                .env("HEAPLINE_CA_FILE", file(authority)),
        )
    };
    assert!(trusting("127.0.0.1", "other.pem").contains("UnknownIssuer"));
    assert!(trusting("localhost", "ca.pem").contains("not valid for name"));
    assert!(trusting("127.0.0.1", "missing.pem").contains("cannot read HEAPLINE_CA_FILE"));
    assert_eq!(trusting("127.0.0.1", "ca.pem"), "");

    let curl = format!(
        "curl -sS --noproxy '*' --cacert ca.pem --oauth2-bearer {TOKEN} https://{}/api/runs",
        server.address
    );
    let runs: serde_json::Value = serde_json::from_str(&shell(folder.path(), &curl)).unwrap();
    assert_eq!(
        (runs.as_array().unwrap().len(), &runs[0]["live_bytes"]),
        (1, &4096.into())
    );

    let mismatched = heapline()
        .args([
            "serve",
            "--tls-cert",
            &file("server.pem"),
            "--tls-key",
            &file("other.key"),
        ])
        .output();
    assert!(
        String::from_utf8(mismatched.unwrap().stderr)
            .unwrap()
            .contains("other.key")
    );
}

#[test]
fn a_remote_program_gives_its_own_names() {
    let server = Deployment::start(&["--token", TOKEN]);
    leak_by_name(&server, &mut server.puppet());
    assert_eq!(
        server
            .save()
            .folded("live-bytes")
            .under(&["puppet::main", "puppet::plant_leak"]),
        4096
    );
}

#[test]
fn giving_names_leaves_no_false_leak_in_the_programs_backtrace_cache() {
    let server = Deployment::start(&["--token", TOKEN]);
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("backtrace");
    puppet.ask("leak 4096");
    eventually("the leak's name", || {
        (server.live_bytes_in("plant_leak") == 4096).then_some(())
    });
    eventually("the cache to be freed", || {
        let heap = server.ask("")["pools"][0].clone();
        let [live, peak] =
            ["live_bytes", "peak_bytes"].map(|figure| heap[figure].as_u64().unwrap());
        (live < peak / 10).then_some(())
    });
}

#[test]
fn a_stripped_build_is_named_by_its_build_id_and_never_by_a_namesake() {
    let folder = TempDir::new().unwrap();
    let built = build_folder().display().to_string();
    shell(
        folder.path(),
        &format!(
            "mkdir right wrong; strip -o puppet '{built}/puppet'
             cp '{built}/puppet' right/any-name; cp '{built}/hosts' wrong/puppet"
        ),
    );
    let start = |symbols: &str| {
        Deployment::start(&[
            "--token",
            TOKEN,
            "--symbols",
            folder.path().join(symbols).to_str().unwrap(),
        ])
    };
    let server = start("right");
    leak_by_name(
        &server,
        server.aim(&mut Command::new(folder.path().join("puppet"))),
    );

    let server = start("wrong");
    let mut puppet = Running::spawn(server.aim(&mut Command::new(folder.path().join("puppet"))));
    puppet.ask("leak 4096 planted");
    eventually("a warning", || {
        server.ask("")["warnings"]
            .to_string()
            .contains("puppet")
            .then_some(())
    });
    assert!(puppet.finish().0.success());
    let stacks = server.save().folded("live-bytes");
    assert_eq!(
        (stacks.under(&["puppet+0x"]), stacks.under(&["::"])),
        (4096, 0),
        "{stacks:?}"
    );
}

/// The stream names a binary that is on this machine, and its sender answers no question about names.
#[test]
fn a_path_from_a_remote_peer_is_not_opened_even_after_a_restart() {
    let dump = Recording::from_bytes(&[]);
    leak(
        program("puppet")
            .env("HEAPLINE_FILE", dump.path())
            .env("HEAPLINE_APP", "../../escaped"),
    );
    let dump = fs::read(dump.path()).unwrap();
    let replay = |server: &Deployment| {
        let (mut socket, mut rest) = (
            server.connect("/ingest").unwrap(),
            &dump[wire::DUMP_MAGIC.len()..],
        );
        while let Some((length, after)) = rest.split_first_chunk() {
            let message;
            (message, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            socket.send(Message::binary(message.to_vec())).unwrap();
        }
        eventually("the whole run", || {
            (server.ask("")["run"]["complete"] == true).then_some(())
        });
    };
    let local = Deployment::start(&[]);
    replay(&local);
    eventually("names from the file", || {
        (local.live_bytes_in("plant_leak") == 4096).then_some(())
    });

    let remote = Deployment::start(&["--token", TOKEN]);
    replay(&remote);
    eventually("the recording to close", || {
        (remote.metric("programs") == 0).then_some(())
    });
    let remote = remote.restart_with(&[]);
    assert_eq!(
        (
            remote.live_bytes_in("puppet%2B0x"),
            remote.live_bytes_in("plant_leak")
        ),
        (4096, 0)
    );
    let folders: Vec<_> = fs::read_dir(remote.data())
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .filter(|name| name != ".heapline")
        .collect();
    assert_eq!(folders, [remote.run_path().rsplit('/').next().unwrap()]);
}
