//! Limits on connections and silence, the metrics that count them, and a graceful end.

use heapline_tests::{
    deployment::{Deployment, Socket},
    eventually,
    process::Running,
};
use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};
use tokio_tungstenite::tungstenite::Message;

fn close_of(mut socket: Socket) -> (u16, String) {
    loop {
        if let Message::Close(Some(frame)) = socket.read().unwrap() {
            return (frame.code.into(), frame.reason.to_string());
        }
    }
}

/// Sends this and nothing more, and returns all that the server says until it closes.
fn answer_to(server: &Deployment, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(&server.address).unwrap(), String::new());
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_peer_too_many_is_told_why_and_gets_in_once_there_is_room() {
    let server = Deployment::start(&["--max-programs", "2", "--max-viewers", "1"]);
    let mut seated = ["/view", "/ingest", "/ingest"].map(|path| server.connect(path).ok());
    for (path, flag) in [
        ("/ingest", "2 programs (--max-programs)"),
        ("/view", "1 viewers (--max-viewers)"),
    ] {
        let (status, reason) = server.connect(path).unwrap_err();
        assert!(status == 429 && reason.contains(flag), "{status} {reason}");
    }
    let metrics =
        ["programs", "viewers", "refusals_total{reason=\"full\"}"].map(|name| server.metric(name));
    assert_eq!(metrics, [2, 1, 2]);
    assert_eq!(server.get("/health")["status"], "ok");
    let warning = server.puppet().output().unwrap().stderr;
    assert!(
        String::from_utf8(warning)
            .unwrap()
            .contains("--max-programs")
    );
    seated[2] = None;
    eventually("room for a program", || server.connect("/ingest").ok());
}

#[test]
fn connections_that_ask_nothing_are_limited_too() {
    let server = Deployment::start(&[]);
    let silent: Vec<_> = (0..512)
        .map(|_| TcpStream::connect(&server.address).unwrap())
        .collect();
    let answer = answer_to(
        &server,
        "GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
    );
    assert!(
        answer.starts_with("HTTP/1.1 503") && answer.contains("512 HTTP connections"),
        "{answer}"
    );
    drop(silent);
    eventually("room", || {
        (server.request("GET", "/health", &[]).status() == 200).then_some(())
    });
}

#[test]
fn silent_peers_are_closed_and_a_stopped_program_comes_back() {
    let server = Deployment::start(&["--idle-timeout", "1s"]);
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("leak 1000 before");
    server.run_path();
    puppet.signal(libc::SIGSTOP);
    let (program, _viewer) = (
        server.connect("/ingest").unwrap(),
        server.connect("/view").unwrap(),
    );
    assert_eq!(
        close_of(program),
        (1001, "no message came for 1s (--idle-timeout)".into())
    );
    assert!(!answer_to(&server, "GET /health HTTP/1.1\r\n").contains("200"));
    let upload = answer_to(
        &server,
        "POST /api/imports HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\nmain",
    );
    assert!(upload.contains("sent nothing for 1s"), "{upload}");
    eventually("all to be closed", || {
        (server.metric("programs") + server.metric("viewers") == 0).then_some(())
    });
    assert!(server.metric("refusals_total{reason=\"idle\"}") >= 3);

    puppet.signal(libc::SIGCONT);
    puppet.ask("leak 500 after");
    eventually("the whole heap", || {
        (server.live_bytes_in("plant_leak") == 1500).then_some(())
    });
}

#[test]
fn a_stopping_server_tells_its_peers_and_keeps_what_it_has() {
    let server = Deployment::start(&[]);
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("leak 4096 planted");
    eventually("the leak", || {
        (server.ask("")["run"]["live_bytes"] == 4096).then_some(())
    });
    assert!(server.metric("ingest_messages_total") > 0 && server.metric("ingest_bytes_total") > 0);
    let peers = ["/view", "/ingest"].map(|path| server.connect(path).unwrap());
    server.process.signal(libc::SIGTERM);
    for peer in peers {
        assert_eq!(close_of(peer), (1001, "the server is shutting down".into()));
    }
    let mut server = server;
    assert_eq!(server.process.read_line(), None);
    assert_eq!(server.restart().live_bytes_in("plant_leak"), 4096);
    assert!(puppet.finish().0.success());
}
