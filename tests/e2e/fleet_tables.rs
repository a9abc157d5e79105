//! Whose tables a server touches in ClickHouse, how long it keeps rollups, and what it does when part of that fails.

use heapline_tests::{
    clickhouse::{CLUSTER, Node},
    deployment::Deployment,
    eventually,
    process::{Running, heapline, output_of, program},
};
use std::io::Write;
use std::net::{TcpListener, TcpStream};

/// The database `old`, as Heapline 0.1.0 set it up.
const RELEASED_TABLES: &str = include_str!("../fixtures/v1/tables.sql");

fn join(node: &Node, database: &str, flags: &[&str]) -> Deployment {
    let url = format!("{}/{database}", node.url());
    Deployment::start(&[&["--clickhouse", &url, "--rollup-interval", "200ms"], flags].concat())
}

#[track_caller]
fn await_answer(node: &Node, sql: &str, answer: &str) {
    eventually(sql, || node.try_query(sql).ok().filter(|got| got == answer));
}

#[track_caller]
fn await_status(server: &Deployment, field: &str, words: &str) {
    eventually(words, || {
        server.get("/api/fleet/status")[field]
            .as_str()?
            .contains(words)
            .then_some(())
    });
}

#[track_caller]
fn await_rollups(server: &Deployment, count: u64) {
    let before = server.metric("rollups_written_total");
    eventually("rollups", || {
        (server.metric("rollups_written_total") >= before + count).then_some(())
    });
}

/// Adds a site for each of these ages in days, numbered by its age.
fn add_days(node: &Node, database: &str, ages: &str) {
    node.query(&format!(
        "INSERT INTO {database}.sites (time, site) SELECT now() - age * 86400, age FROM (SELECT arrayJoin([{ages}]) AS age)"
    ));
}

#[track_caller]
fn await_days(node: &Node, database: &str, ages: &str) {
    let sql = format!("SELECT arraySort(groupArray(site)) FROM {database}.sites WHERE app = ''");
    await_answer(node, &sql, &format!("[{ages}]"));
}

fn leave_foreign_tables_alone(node: &Node) {
    for name in ["sites", "stacks", "processes", "schema_versions"] {
        let database = format!("their_{name}");
        node.query(&format!("CREATE DATABASE {database}"));
        node.query(&format!(
            "CREATE TABLE {database}.{name} (time DateTime, version UInt32) \
             ENGINE = ReplacingMergeTree() PARTITION BY toYYYYMMDD(time) ORDER BY version"
        ));
        node.query(&format!(
            "INSERT INTO {database}.{name} SELECT now() - 8640000, number FROM numbers(1000)"
        ));
        let server = join(node, &database, &["--rollup-retention", "1d"]);
        await_status(
            &server,
            "error",
            &format!(
                "{database}.{name} at http://{}/ is not Heapline's",
                node.address
            ),
        );
        server.stop();
        assert_eq!(node.query(&format!("SHOW TABLES FROM {database}")), name);
        assert_eq!(
            node.query(&format!("SELECT count() FROM {database}.{name}")),
            "1000"
        );
        let asked = heapline()
            .args([
                "fleet",
                "--clickhouse",
                &format!("{}/{database}", node.url()),
            ])
            .output();
        assert_eq!(asked.unwrap().status.code(), Some(2));
    }
}

fn take_over_released_tables(node: &Node) {
    RELEASED_TABLES
        .lines()
        .for_each(|sql| drop(node.query(sql)));
    node.query("CREATE TABLE old.sites_local (time DateTime) ENGINE = MergeTree() PARTITION BY toYYYYMMDD(time) ORDER BY time");
    node.query("INSERT INTO old.sites_local SELECT now() - 8640000");
    add_days(node, "old", "0, 30, 60");

    // Whoever kept 60 days chose to, and a default does not overrule that.
    let server = join(node, "old", &[]);
    await_answer(
        node,
        "SELECT count() FROM system.columns WHERE database = 'old' AND comment != ''",
        "5",
    );
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("leak 4096 planted");
    await_rollups(&server, 2);
    server.stop();
    await_days(node, "old", "0,30,60");

    node.query("TRUNCATE TABLE old.heapline_retentions");
    node.query("ALTER TABLE old.sites ADD COLUMN added UInt8");
    let _server = join(node, "old", &["--rollup-retention", "40d"]);
    await_days(node, "old", "0,30");
    assert_eq!(node.query("SELECT count() FROM old.sites_local"), "1");
}

fn keep_the_longest_retention(node: &Node) {
    let long = join(node, "shared", &["--rollup-retention", "90d"]);
    await_answer(node, "SELECT count() FROM shared.heapline_retentions", "1");
    let address = long.address.clone();
    long.stop();
    add_days(node, "shared", "0, 10, 30, 80, 100");
    let short = join(node, "shared", &[]);
    await_days(node, "shared", "0,10,30,80");
    eventually("the reason", || {
        short.log().contains(&address).then_some(())
    });
    await_days(node, "shared", "0,10,30,80");

    let _shortened = join(
        node,
        "shared",
        &["--rollup-retention", "2d", "--listen", &address],
    );
    await_days(node, "shared", "0,10");

    // A server that was last heard of 50 days ago holds on to the days until then.
    node.query(
        "INSERT INTO shared.heapline_retentions SELECT 'gone', 90 * 86400, now() - 50 * 86400, 1",
    );
    add_days(node, "shared", "30, 80");
    let _another = join(node, "shared", &[]);
    await_days(node, "shared", "0,10,80");
}

fn insert_although_retention_fails(node: &Node) {
    node.query("CREATE DATABASE stuck");
    node.query("CREATE TABLE stuck.heapline_retentions (theirs UInt8) ENGINE = Log");
    let server = join(node, "stuck", &[]);
    await_status(&server, "upkeep_error", "heapline_retentions");
    let _puppet = Running::spawn(&mut server.puppet());
    await_rollups(&server, 2);
    assert_eq!(server.metric("clickhouse_up"), 1);
}

fn look_after_tables(node: &Node) {
    leave_foreign_tables_alone(node);
    take_over_released_tables(node);
    keep_the_longest_retention(node);
    insert_although_retention_fails(node);
}

#[test]
fn only_our_tables_and_only_unwanted_days_are_dropped() {
    if let Some([node]) = Node::cluster() {
        look_after_tables(&node);
    }
}

#[test]
fn a_current_engine_tells_the_same_tables_apart() {
    if let Some(node) = Node::chdb() {
        look_after_tables(&node);
    }
}

#[test]
fn inserts_go_on_while_either_node_is_down() {
    let Some(mut nodes) = Node::cluster::<2>() else {
        return;
    };
    let other = format!("--clickhouse-node={}", nodes[1].url());
    // It has no tables yet, either.
    nodes[1].kill();
    let server = join(
        &nodes[0],
        "heapline",
        &["--clickhouse-cluster", CLUSTER, &other],
    );
    let mut puppets = [(); 6].map(|()| Running::spawn(&mut server.puppet()));
    puppets
        .iter_mut()
        .for_each(|puppet| _ = puppet.ask("leak 4096 planted"));
    await_rollups(&server, 12);
    await_status(&server, "upkeep_error", &nodes[1].address);

    nodes[1].start();
    await_answer(
        &nodes[1],
        "SELECT max(version) FROM heapline.schema_versions",
        "1",
    );
    nodes[0].kill();
    await_rollups(&server, 24);
    nodes[0].start();

    puppets.into_iter().for_each(|puppet| _ = puppet.finish());
    await_answer(
        &nodes[0],
        "SELECT uniqExact(run) FROM heapline.processes WHERE NOT connected",
        "6",
    );
    eventually("each rollup, once", || {
        let stored = nodes[0]
            .try_query("SELECT count() FROM heapline.processes FINAL")
            .ok()?;
        (stored == server.metric("rollups_written_total").to_string()).then_some(())
    });
    assert_eq!(
        nodes[0].query("SELECT sum(allocations) FROM heapline.sites FINAL"),
        "6"
    );
}

#[test]
fn the_password_goes_to_no_proxy() {
    let Some([node]) = Node::cluster() else {
        return;
    };
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    let mut ask = heapline();
    ask.env_clear()
        .envs(["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, &address)));
    let status = ask
        .args(["fleet", "--clickhouse", &node.url()])
        .status()
        .unwrap();
    assert!(proxy.accept().is_err() && status.success());
}

#[test]
fn the_fleet_says_which_heaps_are_partial() {
    let Some([node]) = Node::cluster() else {
        return;
    };
    let server = join(&node, "partial", &[]);
    for name in ["forgetful", "puppet"] {
        output_of(server.aim(&mut program(name)).env("HEAPLINE_APP", "mixed"));
    }
    await_answer(
        &node,
        "SELECT uniqExact(run) FROM partial.processes WHERE NOT connected",
        "2",
    );
    let fleet = server.get("/api/fleet?app=mixed");
    assert_eq!([&fleet["processes"], &fleet["partial"]], [2, 1]);
    assert_eq!(
        fleet["labels"]["heapline.partial"][0],
        "no-global-allocator"
    );
    let url = format!("{}/partial", node.url());
    let text = output_of(heapline().args(["fleet", "--clickhouse", &url, "--app", "mixed"]));
    assert!(text.contains("partial in 1 of them"), "{text}");
}

#[test]
fn questions_to_a_silent_clickhouse_leave_threads_for_everything_else() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let server = Deployment::start(&["--clickhouse", &url]);
    let ask = |_| {
        let mut client = TcpStream::connect(&server.address).unwrap();
        let request = b"GET /api/fleet/apps HTTP/1.1\r\nHost: localhost\r\n\r\n";
        client.write_all(request).unwrap();
        client
    };
    let _clients: Vec<_> = (0..400).map(ask).collect();
    assert_eq!(server.get("/api/runs"), serde_json::json!([]));
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(threads.count() < 100 + cores);
}
