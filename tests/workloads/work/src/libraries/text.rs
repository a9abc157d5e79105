//! Parsers and compilers of languages.

use super::inputs::{document, word};
use crate::turns::repeat;

/// Compiles a set of rules, and searches a log with each.
pub fn regex() {
    let log = document(100, |at, dice| {
        let [user, host, page] = [(); 3].map(|()| word(dice));
        format!(
            "2024-03-{:02} 10.0.{at}.7 {user}@{host}.org GET /{page}/{at}.html\n",
            at % 28 + 1
        )
    });
    let patterns = document(5, |_, dice| {
        let [first, second] = [(); 2].map(|()| word(dice));
        format!(
            "(?<year>\\d{{4}})-(\\d\\d)-(\\d\\d)|{first}\n([a-z.]+)@(\\w+)\\.(org|com|{second})\n\
             (?i)(get|post|{first}) (/[^ /]+)+\\.html\n(?:[0-9]{{1,3}}\\.){{3}}[0-9]+ (?:{second})?\n"
        )
    });
    repeat(48, || {
        let matches = |pattern| {
            regex::Regex::new(pattern)
                .unwrap()
                .captures_iter(&log)
                .count()
        };
        patterns.lines().map(matches).sum::<usize>()
    });
}

pub fn syn(source: &str) {
    repeat(16, || syn::parse_file(source).unwrap());
}

pub fn markdown() {
    let page = document(20, |at, dice| {
        let [a, b, c, d] = [(); 4].map(|()| word(dice));
        format!(
            "## {a} {at}\n\nSome *{b}* text with **{c}**, `{d}` and a [link](/{a}/{b}).\nIt goes on for a line.\n\n\
             - {a}\n- {b}\n  1. {c}\n\n> {d} said so.\n\n```rust\nlet {a} = {at};\n```\n\n\
             | {a} | {b} |\n|---|--:|\n| {c} | {at} |\n\n"
        )
    });
    repeat(200, || {
        markdown::to_html_with_options(&page, &markdown::Options::gfm()).unwrap()
    });
}
