//! Reads a query string that mixes the fields of `Scope` with those of one question.

use anyhow::{Result, anyhow};
use heapline_proto::v1::Scope;
use serde::de::DeserializeOwned;

const SCOPE_FIELDS: [&str; 18] = [
    "from_ns",
    "to_ns",
    "last_ns",
    "live_at_ns",
    "pool",
    "search",
    "site",
    "stack",
    "function",
    "crate_name",
    "tag",
    "thread",
    "type_name",
    "zone",
    "innermost",
    "own",
    "not_own",
    "without_runtime_caches",
];

/// Returns the scope, and the rest of the query string.
pub(super) fn split(query: Option<&str>) -> Result<(Scope, String)> {
    let is_scope = |pair: &&str| SCOPE_FIELDS.contains(&pair.split('=').next().unwrap_or(pair));
    let (scope, rest): (Vec<&str>, Vec<&str>) =
        query.unwrap_or_default().split('&').partition(is_scope);
    Ok((scope_of(&scope)?, rest.join("&")))
}

/// A misspelt name is an error, because ignoring it would answer a different question.
pub(super) fn parse<T: DeserializeOwned>(query: &str) -> Result<T> {
    serde_html_form::from_str(query).map_err(|error| anyhow!("bad query string: {error}"))
}

fn scope_of(pairs: &[&str]) -> Result<Scope> {
    let mut scope: Scope = parse(&pairs.join("&"))?;
    // The parser reads an empty value as absent, but here it selects the sites that have none.
    let Scope {
        crate_name,
        tag,
        thread,
        type_name,
        zone,
        ..
    } = &mut scope;
    for (empty, filter) in [
        ("crate_name=", crate_name),
        ("tag=", tag),
        ("thread=", thread),
        ("type_name=", type_name),
        ("zone=", zone),
    ] {
        if pairs.contains(&empty) {
            *filter = Some(String::new());
        }
    }
    Ok(scope)
}
