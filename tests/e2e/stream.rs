//! The stream survives a server that is missing, stalled, cut off or restarted.

use heapline_tests::{
    Proxy, Server, eventually,
    process::{Running, release_host, resident_bytes},
};
use std::time::{Duration, Instant};

fn driven(proxy: &Proxy, stash_bytes: u32) -> Running {
    Running::spawn(
        release_host("driven")
            .env("HEAPLINE_URL", &proxy.url)
            .env("HEAPLINE_STASH_BYTES", stash_bytes.to_string()),
    )
}

/// Waits until the server's totals, sites and blocks all say what the program itself counted.
#[track_caller]
fn assert_catches_up(server: &Server, counted: &str) {
    eventually(counted, || {
        let (sites, blocks) = (
            server.ask("/sites?search=replace_block"),
            server.ask("/blocks"),
        );
        let by_site = format!(
            "{} {} {}",
            sites["total"]["allocations"],
            sites["total"]["live_blocks"],
            sites["total"]["live_bytes"]
        );
        let by_block = format!(
            "{} {} {}",
            server.ask("")["pools"][0]["allocations"],
            blocks["count"],
            blocks["bytes"]
        );
        (by_site == counted && by_block == counted).then_some(())
    });
}

#[test]
fn no_server_then_a_stalled_one_then_one_that_works() {
    let (proxy, server) = (Proxy::start(), Server::start());
    let mut program = driven(&proxy, 1 << 20);
    // Each frame streams about 10 kB, so each phase is many times the stash.
    program.ask("1000");
    let settled = resident_bytes(program.id());
    program.ask("1000");
    proxy.lead_to(&server.address);
    server.run_path();
    proxy.set_stalled(true);
    let counted = program.ask("2500");
    let grown = resident_bytes(program.id()).saturating_sub(settled);
    assert!(
        grown < 14 << 20,
        "grew by {grown} bytes while 35 MB could not be sent"
    );
    proxy.set_stalled(false);
    assert_catches_up(&server, &counted);
    assert!(!server.ask("")["gaps"].as_array().unwrap().is_empty());
}

#[test]
fn a_message_cut_in_half_costs_one_resync_and_counts_nothing_twice() {
    let (proxy, server) = (Proxy::start(), Server::start());
    proxy.lead_to(&server.address);
    let mut program = driven(&proxy, 64 << 20);
    assert_catches_up(&server, &program.ask("20"));
    proxy.cut_next_message_of(4000);
    assert_catches_up(&server, &program.ask("20"));
    assert_eq!((proxy.connections(), server.runs().len()), (2, 1));
    assert!(program.finish().0.success());
    assert_eq!(server.save().report()["frames"], 40);
}

#[test]
fn a_new_server_sees_the_whole_live_heap() {
    let (proxy, first, second) = (Proxy::start(), Server::start(), Server::start());
    proxy.lead_to(&first.address);
    let mut program = driven(&proxy, 64 << 20);
    let counted = program.ask("30");
    assert_catches_up(&first, &counted);
    proxy.lead_to(&second.address);
    drop(first);
    assert_catches_up(&second, &counted);
}

#[test]
fn a_program_exits_although_the_server_is_stalled() {
    let (proxy, server) = (Proxy::start(), Server::start());
    proxy.lead_to(&server.address);
    let mut program = driven(&proxy, 64 << 20);
    server.run_path();
    proxy.set_stalled(true);
    program.ask("1500");
    let asked = Instant::now();
    assert!(program.finish().0.success());
    // The limit is 1.5 s. The margin is for a busy machine: without the limit it would never exit.
    assert!(asked.elapsed() < Duration::from_secs(10));
}
