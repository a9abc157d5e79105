//! Go's pprof and a real Prometheus, pointed at a server.

use heapline_tests::process::{Running, host, output_of};
use heapline_tests::{clickhouse::free_port, deployment::Deployment, eventually};
use serde_json::{Value, json};
use std::process::{Command, Stdio};
use std::{fs, thread};
use tempfile::TempDir;

fn pprof(server: &Deployment, profile: &str, options: &[&str]) -> String {
    let url = format!(
        "http://{}{}/debug/pprof/{profile}",
        server.address,
        server.run_path()
    );
    let saved = TempDir::new().unwrap();
    let mut go = Command::new("go");
    output_of(
        go.args(["tool", "pprof"])
            .args(options)
            .arg(url)
            .env("PPROF_TMPDIR", saved.path()),
    )
}

#[test]
fn pprof_fetches_heaps_and_their_changes() {
    if prerequisites::program("go").is_none() {
        return;
    }
    let server = Deployment::start(&[]);
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("churn 500 a");
    puppet.ask("leak 4096 a");
    eventually("the leak", || {
        (server.live_bytes_in("plant_leak") == 4096).then_some(())
    });
    let top = |profile| pprof(&server, profile, &["-top", "-unit=B"]);
    let (heap, allocs) = (top("heap?gc=1"), top("allocs"));
    assert!(
        heap.contains("Type: inuse_space") && heap.contains("of 4096B total"),
        "{heap}"
    );
    assert!(
        allocs.contains("Type: alloc_space") && allocs.contains("puppet::churn"),
        "{allocs}"
    );

    // Blocks of 1,000 bytes keep coming, so a change that held the first leak would not be round.
    let change = thread::scope(|scope| {
        let fetch = scope.spawn(|| top("heap?seconds=1"));
        while !fetch.is_finished() {
            puppet.ask("leak 1000 a");
            thread::sleep(std::time::Duration::from_millis(50));
        }
        fetch.join().unwrap()
    });
    assert!(change.contains("000B total"), "{change}");

    let status = |route: &str| {
        server
            .request(
                "GET",
                &format!("{}/debug/pprof/{route}", server.run_path()),
                &[],
            )
            .status()
    };
    assert_eq!(
        ["goroutine", "profile?seconds=0", "heap?debug=1"].map(status),
        [404, 400, 400]
    );
}

#[test]
fn pprof_fetches_the_coming_second_of_a_threads_work() {
    if prerequisites::program("go").is_none() {
        return;
    }
    let server = Deployment::start(&[]);
    let mut busy = Running::spawn(server.aim(&mut host("driven")));
    busy.ask("1");
    eventually("names", || {
        let sites = server.ask("/sites?search=hosts::main&metric=allocations");
        (sites["total"]["allocations"].as_u64()? > 0).then_some(())
    });
    let traces = thread::scope(|scope| {
        let fetch = scope.spawn(|| pprof(&server, "profile?seconds=1", &["-traces"]));
        while !fetch.is_finished() {
            busy.ask("5");
        }
        fetch.join().unwrap()
    });
    assert!(
        traces.contains("Duration: 1s") && traces.contains("hosts::main"),
        "{traces}"
    );
}

#[test]
fn prometheus_discovers_each_program_and_scrapes_it() {
    let Some(prometheus) = prerequisites::program("prometheus") else {
        return;
    };
    let server = Deployment::start(&["--token", "reading"]);
    let labels = "zone.name=é\"u,__address__=127.0.0.1:1,run=theirs,job=other";
    let mut puppet = Running::spawn(server.puppet().env("HEAPLINE_LABELS", labels));
    puppet.ask("leak 4096 a");
    let path = server.run_path();
    assert_eq!(server.request("GET", "/api/targets", &[]).status(), 401);
    let listed = server.get("/api/targets")[0]["labels"].take();
    assert_eq!(listed["__profile_path_prefix__"], path);
    assert!(listed["job"].is_null() && listed["exported_job"] == "other");

    let (folder, address) = (
        TempDir::new().unwrap(),
        format!("127.0.0.1:{}", free_port()),
    );
    let token = json!({ "type": "Bearer", "credentials": "reading" });
    let discovery =
        json!({ "url": format!("http://{}/api/targets", server.address), "authorization": token });
    let job = json!({ "job_name": "heaps", "scrape_interval": "200ms", "authorization": token, "http_sd_configs": [discovery] });
    fs::write(
        folder.path().join("config"),
        json!({ "scrape_configs": [job] }).to_string(),
    )
    .unwrap();
    let mut command = Command::new(prometheus);
    command.args([
        "--config.file=config",
        "--storage.tsdb.path=data",
        "--scrape.discovery-reload-interval=100ms",
    ]);
    let _prometheus = Running::spawn(
        command
            .args(["--web.listen-address", &address])
            .current_dir(&folder)
            .stderr(Stdio::null()),
    );
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let series = eventually("a sample", || {
        let mut answer = agent
            .get(format!(
                "http://{address}/api/v1/query?query=heapline_live_bytes"
            ))
            .call()
            .ok()?;
        let answer: Value = serde_json::from_reader(answer.body_mut().as_reader()).ok()?;
        Some(answer["data"]["result"][0].clone()).filter(|series| series["value"][1] == "4096")
    });
    let labels =
        ["service_name", "zone_name", "run"].map(|name| series["metric"][name].as_str().unwrap());
    assert_eq!(labels, ["puppet", "é\"u", path.rsplit('/').next().unwrap()]);

    puppet.finish();
    eventually("the target to go", || {
        (server.get("/api/targets") == json!([])).then_some(())
    });
}
