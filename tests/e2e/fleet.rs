//! Servers that write rollups to real ClickHouse engines, and what `heapline fleet` makes of them.

use heapline_tests::{
    clickhouse::{CLUSTER, Node, PASSWORD},
    deployment::Deployment,
    eventually,
    process::{Running, heapline, host, output_of},
};
use serde_json::{Value, json};
use std::{process::Command, thread, time::Duration};

/// As an app's name, a version and a label, all of which must stay text.
const AWKWARD: &str = "o'clock\\\" `x`; -- é\t?";

fn join(node: &Node, flags: &[&str]) -> Deployment {
    Deployment::start(
        &[
            &["--clickhouse", &node.url(), "--rollup-interval", "500ms"],
            flags,
        ]
        .concat(),
    )
}

fn fleet_command(node: &Node, flags: &[&str]) -> Command {
    let mut command = heapline();
    command
        .args(["fleet", "--clickhouse", &node.url()])
        .args(flags);
    command
}

fn ask(node: &Node, app: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&output_of(
        fleet_command(node, flags).args(["--json", "--app", app]),
    ))
    .unwrap()
}

/// Waits until the app has these processes and live bytes.
#[track_caller]
fn settled(node: &Node, app: &str, processes: usize, live_bytes: u64) -> Value {
    let expected = (&json!(processes), &json!(live_bytes));
    eventually(&format!("{expected:?}"), || {
        // Each question takes a process and several queries.
        thread::sleep(Duration::from_millis(200));
        Some(ask(node, app, &[]))
            .filter(|fleet| (&fleet["processes"], &fleet["live_bytes"]) == expected)
    })
}

/// These figures of each site, with its innermost function.
fn sites(sites: &Value, figures: &[&str]) -> Value {
    let row = |site: &Value| {
        [&site["frames"][0]]
            .into_iter()
            .chain(figures.iter().map(|&name| &site[name]))
            .cloned()
            .collect::<Value>()
    };
    sites.as_array().unwrap().iter().map(row).collect()
}

/// Two servers and seven processes in two versions. The one server reads names from the binary, the other asks for them.
fn sum_a_fleet(nodes: &[Node]) {
    let join = |entry: usize, flags: &[&str]| {
        let others = nodes
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != entry);
        let others: Vec<_> = others
            .map(|(_, node)| format!("--clickhouse-node={}", node.url()))
            .collect();
        let others: Vec<_> = others.iter().map(String::as_str).collect();
        join(
            &nodes[entry],
            &[&["--clickhouse-cluster", CLUSTER], flags, &others].concat(),
        )
    };
    let servers = [join(0, &[]), join(nodes.len() - 1, &["--token", "a-token"])];
    // The version, the leak and the cache of each.
    let plan = [
        ("1.0", 1000, 700),
        ("1.0", 1010, 700),
        ("1.0", 990, 700),
        ("1.0", 9000, 700),
        (AWKWARD, 3000, 200),
        (AWKWARD, 3000, 300),
        (AWKWARD, 3000, 400),
    ];
    let mut puppets: Vec<_> = (plan.iter().enumerate())
        .map(|(index, (version, leak, cache))| {
            let mut command = servers[usize::from(index == 3)].puppet();
            command
                .env("HEAPLINE_APP", AWKWARD)
                .env("HEAPLINE_APP_VERSION", version);
            let zone = if index < 2 { AWKWARD } else { "west" };
            let mut puppet =
                Running::spawn(command.env("HEAPLINE_LABELS", format!("role=worker,zone={zone}")));
            puppet.ask(&format!("leak {leak} a"));
            puppet.ask(&format!("cache {cache} b"));
            puppet
        })
        .collect();

    let node = &nodes[0];
    let fleet = settled(node, AWKWARD, 7, 24_700);
    let by_site = json!([
        ["puppet::plant_leak", 7, 21_000, 9000],
        ["puppet::fill_cache", 7, 3700, 700]
    ]);
    let held = |fleet: &Value| {
        json!(
            sites(
                &fleet["sites"],
                &["processes", "live_bytes", "max_live_bytes"]
            )
            .as_array()
            .unwrap()[..2]
        )
    };
    assert_eq!(held(&fleet), by_site);
    let link = format!(
        "http://{}/#v=1&run={}",
        servers[1].address,
        servers[1].ask("")["run"]["id"].as_str().unwrap()
    );
    let [outlier] = fleet["outliers"].as_array().unwrap().as_slice() else {
        panic!("{fleet}")
    };
    assert_eq!(
        (&outlier["link"], &outlier["process_id"]),
        (&json!(link), &json!(puppets[3].id()))
    );
    assert_eq!(
        outlier["labels"],
        json!({ "role": "worker", "zone": "west" })
    );

    let labelled = ask(
        node,
        AWKWARD,
        &[
            "--label",
            &format!("zone={AWKWARD}"),
            "--label",
            "role=worker",
        ],
    );
    assert_eq!(
        (&labelled["processes"], &labelled["live_bytes"]),
        (&json!(2), &json!(3410))
    );
    assert_eq!(labelled["labels"]["zone"], json!([AWKWARD, "west"]));
    assert_eq!(ask(node, "o", &[])["processes"], 0);
    let difference = &ask(node, AWKWARD, &["--base", "1.0", "--version", AWKWARD])["difference"];
    // Both versions leak 3,000 bytes on average.
    let changes = sites(
        &difference["sites"],
        &["base_mean_bytes", "mean_bytes", "change_bytes"],
    );
    assert_eq!(
        changes,
        json!([["puppet::fill_cache", 700.0, 300.0, -400.0]])
    );
    assert!(output_of(&mut fleet_command(node, &["--app", AWKWARD])).contains(&link));

    // A retry is the same rows once more, here with no merge to clear them away.
    nodes
        .iter()
        .for_each(|node| drop(node.query("SYSTEM STOP MERGES")));
    assert!(puppets.pop().unwrap().finish().0.success());
    eventually("a process to end", || {
        (ask(node, AWKWARD, &["--running"])["processes"] == 6).then_some(())
    });
    let apps = servers[1].get("/api/fleet/apps");
    assert_eq!(apps, json!([{ "name": AWKWARD, "processes": 7 }]));
    servers.into_iter().for_each(|server| _ = server.stop());
    let before = ask(node, AWKWARD, &[]);
    for (node, table) in nodes
        .iter()
        .flat_map(|node| ["sites", "processes", "stacks"].map(|table| (node, table)))
    {
        node.query(&format!(
            "INSERT INTO heapline.{table}_local SELECT * FROM heapline.{table}_local"
        ));
    }
    let after = ask(node, AWKWARD, &[]);
    assert_eq!(
        (&after["sites"], &after["live_bytes"]),
        (&before["sites"], &before["live_bytes"])
    );
    assert_eq!(
        (&after["processes"], &after["running"]),
        (&json!(7), &json!(0))
    );
    assert_eq!(
        node.query("SELECT sum(allocations) FROM heapline.sites FINAL"),
        "14"
    );
    nodes
        .iter()
        .for_each(|node| drop(node.query("SYSTEM START MERGES")));
}

/// A server drops old days when it starts, and refuses tables that are newer than itself.
fn keep_the_tables(node: &Node) {
    let url = format!("{}/kept", node.url());
    let start = || Deployment::start(&["--clickhouse", &url, "--rollup-retention", "3d"]);
    let await_answer = |sql: &str, answer: &str| {
        eventually(sql, || node.try_query(sql).ok().filter(|got| got == answer))
    };
    let first = start();
    await_answer("SELECT max(version) FROM kept.schema_versions", "1");
    first.stop();
    node.query("INSERT INTO kept.sites (time, site) SELECT now() - number * 2 * 86400, number FROM system.numbers LIMIT 4");
    let second = start();
    await_answer("SELECT site FROM kept.sites ORDER BY site", "0\n1");
    second.stop();

    node.query("INSERT INTO kept.schema_versions VALUES (2)");
    let third = start();
    eventually("a refusal", || {
        third.get("/api/fleet/status")["error"]
            .as_str()?
            .contains("upgrade")
            .then_some(())
    });
    assert_eq!(
        heapline()
            .args(["fleet", "--clickhouse", &url])
            .output()
            .unwrap()
            .status
            .code(),
        Some(2)
    );
}

/// Processes of one size come and go, and free their heaps as they end.
fn roll_out(nodes: &[Node]) {
    const SIZE: u64 = 12 << 20;
    let node = &nodes[0];
    let others = nodes[1..]
        .iter()
        .map(|node| format!("--clickhouse-node={}", node.url()));
    let flags = Vec::from_iter(others.chain([format!("--clickhouse-cluster={CLUSTER}")]));
    let server = join(node, &Vec::from_iter(flags.iter().map(String::as_str)));
    let start = |version, bytes: u64| {
        let names = [
            ("HEAPLINE_APP", "rolling"),
            ("HEAPLINE_APP_VERSION", version),
        ];
        let mut puppet = Running::spawn(server.puppet().envs(names));
        puppet.ask(&format!("cache {bytes} held"));
        puppet
    };
    let has_no_regression = || {
        let fleet = ask(node, "rolling", &["--base", "1.0", "--version", "2.0"]);
        let difference = &fleet["difference"];
        assert_eq!(
            (&difference["sites"], &fleet["outliers"]),
            (&json!([]), &json!([]))
        );
        assert_eq!(
            difference["base"]["live_bytes"],
            SIZE * difference["base"]["processes"].as_u64().unwrap()
        );
        difference["base"]["processes"].clone()
    };
    let [mut quick, mut slow, _new] = ["1.0", "1.0", "2.0"].map(|version| start(version, SIZE));
    settled(node, "rolling", 3, 3 * SIZE);
    quick.ask("evict");
    quick.finish();
    settled(node, "rolling", 2, 2 * SIZE);
    assert_eq!(has_no_regression(), 1);

    // This one's teardown is seen by a rollup or more.
    slow.ask("evict");
    settled(node, "rolling", 2, SIZE);
    slow.finish();
    assert_eq!(
        settled(node, "rolling", 1, SIZE)["ended"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(has_no_regression(), 2);

    let killed = start("2.0", 41 << 20);
    settled(node, "rolling", 2, 53 << 20);
    drop(killed);
    let _restarted = start("2.0", 40 << 20);
    settled(node, "rolling", 2, 52 << 20);
}

#[test]
fn replicas_give_one_answer_whichever_is_asked() {
    let Some((mut nodes, _coordinator)) = Node::replicas() else {
        return;
    };
    let other = format!("--clickhouse-node={}", nodes[1].url());
    let server = join(&nodes[0], &["--clickhouse-cluster", CLUSTER, &other]);
    let mut puppet = Running::spawn(&mut server.puppet());
    let everywhere = |nodes: &[Node], bytes| {
        for node in nodes {
            eventually("the sites to be copied", || {
                (settled(node, "puppet", 1, bytes)["sites"][0]["live_bytes"] == bytes).then_some(())
            });
        }
    };
    puppet.ask("leak 1000 a");
    everywhere(&nodes, 1000);

    // The other takes the rollups meanwhile, and this one catches up.
    nodes[0].stop();
    puppet.ask("leak 2000 a");
    everywhere(&nodes[1..], 3000);
    server.stop();
    nodes[0].start();
    let rows = "SELECT count(), sum(allocations) FROM heapline.sites_local FINAL";
    eventually("equal replicas", || {
        (nodes[0].try_query(rows) == nodes[1].try_query(rows)).then_some(())
    });
    assert!(nodes[0].query(rows).ends_with("\t2"));

    let reader = format!("http://reader@{}", nodes[0].address);
    let text = output_of(heapline().args(["fleet", "--clickhouse", &reader, "--app", "puppet"]));
    assert!(text.contains("plant_leak"), "{text}");
}

#[test]
fn two_servers_and_two_shards_make_one_fleet() {
    let Some(nodes) = Node::cluster::<2>() else {
        return;
    };
    sum_a_fleet(&nodes);
    // Runs are spread by their random ids, so one shard could have them all. Each has only its own.
    for (shard, node) in nodes.iter().enumerate() {
        assert_eq!(
            node.query(&format!(
                "SELECT count() FROM heapline.sites_local WHERE sipHash64(run) % 2 != {shard}"
            )),
            "0"
        );
    }
    roll_out(&nodes);
    keep_the_tables(&nodes[0]);
}

#[test]
fn a_current_engine_takes_the_same_sql() {
    let Some(node) = Node::chdb() else { return };
    sum_a_fleet(std::slice::from_ref(&node));
    keep_the_tables(&node);
}

#[test]
fn rollups_wait_out_an_outage_and_any_loss_is_counted() {
    let Some([mut node]) = Node::cluster() else {
        return;
    };
    let (roomy, cramped) = (join(&node, &[]), join(&node, &["--rollup-queue", "1B"]));
    let mut counter = Running::spawn(roomy.aim(host("driven").env("HEAPLINE_APP", "counter")));
    let mut puppet = Running::spawn(&mut cramped.puppet());
    let live_bytes = |counted: &str| counted.rsplit(' ').next().unwrap().parse().unwrap();
    settled(&node, "counter", 1, live_bytes(&counter.ask("5")));

    node.kill();
    let counted = counter.ask("20");
    puppet.ask("leak 4096 planted");
    eventually("the live view", || {
        (cramped.live_bytes_in("plant_leak") == 4096).then_some(())
    });
    eventually("a queue", || {
        (roomy.metric("rollups_waiting") >= 3 && roomy.metric("clickhouse_up") == 0).then_some(())
    });
    eventually("a loss", || {
        (cramped.get("/api/fleet/status")["lost"].as_u64()? > 1).then_some(())
    });
    assert!(cramped.metric("rollups_waiting") <= 1);
    assert_eq!(
        roomy.request("GET", "/api/fleet?app=counter", &[]).status(),
        502
    );
    assert!(counter.finish().0.success());

    node.start();
    assert_eq!(
        settled(&node, "puppet", 1, 4096)["sites"][0]["frames"][0],
        "puppet::plant_leak"
    );
    settled(&node, "counter", 1, live_bytes(&counted));
    eventually("the last rollup", || {
        (ask(&node, "counter", &[])["running"] == 0).then_some(())
    });
    assert_eq!(roomy.metric("rollups_lost_total"), 0);
    let sums = node.query(
        "SELECT sum(allocations), sum(cpu_samples) FROM heapline.sites FINAL WHERE app = 'counter'",
    );
    assert_eq!(
        sums,
        format!("50000\t{}", roomy.save().report()["cpu"]["samples"])
    );
    assert!(
        roomy.log().contains("rollups are waiting") && !roomy.log().contains(PASSWORD),
        "{}",
        roomy.log()
    );
}
