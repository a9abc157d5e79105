//! One ClickHouse node, through its HTTP interface.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::Value;
use std::time::Duration;
use ureq::http::Uri;
use ureq::{Agent, RequestBuilder, typestate::WithBody};

const DEFAULT_DATABASE: &str = "heapline";
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

/// How many items a query may list. A read-only user cannot raise the limit of 256 KiB on its text.
pub(super) const MAX_LISTED_IN_QUERY: usize = 2_000;

/// When the rows for a cluster's other shards get there.
pub(super) enum Delivery {
    /// Before the insert returns, which fails if a shard is down.
    Now,
    /// The node keeps them on its disk until then.
    WhenPossible,
}

#[derive(Clone)]
pub struct ClickHouse {
    agent: Agent,
    /// The URL without the user and password, so it may be shown.
    pub(super) address: String,
    authorization: Option<String>,
    pub(super) database: String,
}

impl ClickHouse {
    /// Takes `http[s]://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`. No error repeats the password.
    pub fn new(url: &str) -> Result<Self> {
        const EXPECTED: &str =
            "expected ClickHouse's HTTP address, like http://[USER:PASSWORD@]HOST:8123[/DATABASE]";
        // What precedes it would be taken for the host, and be shown.
        anyhow::ensure!(
            !url.contains('#'),
            "write a # in ClickHouse's password as %23"
        );
        let uri: Uri = url.trim().parse().context(EXPECTED)?;
        let scheme = uri
            .scheme_str()
            .filter(|scheme| matches!(*scheme, "http" | "https"));
        let (scheme, authority) = scheme
            .zip(uri.authority())
            .filter(|_| uri.query().is_none())
            .context(EXPECTED)?;
        let (user, host) = authority
            .as_str()
            .rsplit_once('@')
            .unwrap_or(("", authority.as_str()));
        let authorization = (!user.is_empty()).then(|| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            let pair: Vec<u8> = percent_decode_str(name)
                .chain(*b":")
                .chain(percent_decode_str(password))
                .collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        let database = Some(uri.path().trim_matches('/')).filter(|name| !name.is_empty());
        let database =
            identifier(database.unwrap_or(DEFAULT_DATABASE)).context("bad database name")?;
        Ok(Self {
            agent: agent(scheme == "https"),
            address: format!("{scheme}://{host}/"),
            authorization,
            database,
        })
    }

    /// A table's name as it is written in SQL.
    pub(super) fn table(&self, name: &str) -> String {
        format!("`{}`.{name}", self.database)
    }

    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.send(self.request(), sql.as_bytes()).map(drop)
    }

    pub(super) fn select<Row: DeserializeOwned>(&self, sql: &str) -> Result<Vec<Row>> {
        let sql = format!("{sql} FORMAT JSONEachRow");
        // Without this an error can follow a status of 200. It is no setting, of which a read-only user may change none.
        let request = self.request().query("wait_end_of_query", "1");
        let answer = self.send(request, sql.as_bytes())?;
        let rows: Result<_, _> = serde_json::Deserializer::from_slice(&answer)
            .into_iter()
            .collect();
        rows.with_context(|| format!("{} did not answer as ClickHouse does", self.address))
    }

    /// Takes one JSON object for each row, gzipped.
    pub(super) fn insert(&self, table: &str, rows: &[u8], delivery: Delivery) -> Result<()> {
        let waits = match delivery {
            Delivery::Now => "1",
            Delivery::WhenPossible => "0",
        };
        let sql = format!("INSERT INTO {} FORMAT JSONEachRow", self.table(table));
        let request = self
            .request()
            .query("query", sql)
            .query("insert_distributed_sync", waits);
        self.send(request.header("Content-Encoding", "gzip"), rows)
            .map(drop)
    }

    fn request(&self) -> RequestBuilder<WithBody> {
        let request = self.agent.post(&self.address);
        self.authorization.iter().fold(request, |request, value| {
            request.header("Authorization", value)
        })
    }

    fn send(&self, request: RequestBuilder<WithBody>, body: &[u8]) -> Result<Vec<u8>> {
        let unreachable = |error| anyhow!("cannot reach ClickHouse at {}: {error}", self.address);
        let mut response = request.send(body).map_err(unreachable)?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .map_err(unreachable)?;
        if !response.status().is_success() {
            let text = String::from_utf8_lossy(&answer);
            let line = text.lines().next().unwrap_or_default();
            bail!(
                "ClickHouse at {} answered {}: {line:.400}",
                self.address,
                response.status()
            );
        }
        Ok(answer)
    }
}

fn agent(is_https: bool) -> Agent {
    let mut config = Agent::config_builder();
    if is_https {
        config = config.tls_config(crate::platform::client_tls());
    }
    config
        .http_status_as_error(false)
        // The password goes to the address that the user gave, and to no other.
        .proxy(None)
        .max_redirects(0)
        // ClickHouse closes an idle connection sooner than the next batch is due.
        .max_idle_connections(0)
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_global(Some(REQUEST_LIMIT))
        .build()
        .new_agent()
}

/// Reads a 64-bit integer, which ClickHouse quotes or not, by its version and the user's profile.
pub(super) fn wide<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    field: D,
) -> Result<T, D::Error> {
    match Value::deserialize(field)? {
        Value::String(digits) => serde_json::from_str(&digits),
        number => serde_json::from_value(number),
    }
    .map_err(D::Error::custom)
}

/// An SQL expression for this text, in which no character of the text appears.
pub(super) fn literal(text: &str) -> String {
    format!("unhex('{}')", crate::words::hex(text.as_bytes()))
}

pub(super) fn identifier(name: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    ensure!(
        !name.is_empty() && name.chars().all(is_plain),
        "a name may hold only letters, digits, _ and -"
    );
    Ok(name.to_owned())
}
