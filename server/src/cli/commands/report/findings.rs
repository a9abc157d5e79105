//! The report's findings.

use super::processes::short_title;
use crate::cli::options::tree::Tree;
use crate::cli::text::{plain, write_note};
use crate::query;
use crate::recording::tree_times;
use anyhow::Result;
use heapline_proto::v1::{Findings, FindingsQuery, Scope, Severity};
use std::cmp::Reverse;
use std::io::{self, Write};

/// Those of all its processes. Each goes by its title or command line, or without `titles` by its program's name.
pub fn of_tree(
    tree: &Tree,
    scope: &Scope,
    query: &FindingsQuery,
    titles: bool,
) -> Result<Findings> {
    let (runs, [from_ns, to_ns], mut all) = (tree.runs(), tree.range(scope), Findings::default());
    for (index, (run, start_ns)) in runs.iter().zip(tree_times(&runs).0).enumerate() {
        let [from_ns, to_ns] =
            [from_ns, to_ns].map(|time_ns| Some(time_ns.saturating_sub(start_ns)));
        let own = query::findings::findings(
            run,
            &Scope {
                from_ns,
                to_ns,
                ..Scope::default()
            },
            query,
        )?;
        let (id, title) = (
            run.model.info.process_id,
            short_title(&match titles {
                true => query::processes::title(&query::summary(run)),
                false => run.model.info.app.clone(),
            }),
        );
        all.count += own.count;
        // A brief child has notes on its brevity, which say nothing of the tree.
        for note in own.notes {
            if (index == 0 || own.count > 0) && !all.notes.contains(&note) {
                all.notes.push(note);
            }
        }
        for mut finding in own.findings {
            finding.evidence.insert(
                0,
                format!("It is in process {id} ({title}), recorded in {}.", run.file),
            );
            finding.key = format!("{id}:{}", finding.key);
            // The report's sites are those of the sum.
            finding.site = None;
            finding.from_ns = finding.from_ns.saturating_add(start_ns);
            finding.to_ns = finding.to_ns.saturating_add(start_ns);
            all.findings.push(finding);
        }
    }
    all.findings.sort_by_key(|finding| {
        Reverse((
            finding.severity,
            finding.bytes_per_second.unwrap_or(0.0) as u64,
        ))
    });
    all.findings.truncate(query.limit as usize);
    Ok(all)
}

pub(super) fn write(out: &mut dyn Write, findings: &Findings) -> io::Result<()> {
    if findings.findings.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "\nFindings ({} of {} shown)",
        findings.findings.len(),
        findings.count
    )?;
    for finding in &findings.findings {
        let severity = match finding.severity() {
            Severity::High => "high",
            Severity::Medium => "medium",
            Severity::Low | Severity::Unspecified => "low",
        };
        writeln!(out, "  {severity:6}  {}", plain(&finding.summary))?;
        let place = (!finding.file.is_empty()).then(|| match finding.line {
            0 => finding.file.clone(),
            line => format!("{}:{line}", finding.file),
        });
        finding
            .evidence
            .iter()
            .chain(&place)
            .try_for_each(|line| writeln!(out, "            {}", plain(line)))?;
    }
    findings
        .notes
        .iter()
        .try_for_each(|note| write_note(out, note))
}
