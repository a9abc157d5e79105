//! Which of a span's fields name code. All others hold the program's data, such as a user's name, and are not read.

use crate::api::text::{MAX_NAME_BYTES, with_text};
use std::fmt::{Debug, Display};
use tracing_core::{
    Metadata,
    field::{Field, Visit},
};

/// The crates whose spans have the name of a system, a schedule or an app in their field `name`.
const BEVY_CRATES: [&str; 3] = ["bevy_ecs", "bevy_app", "bevy_render"];

pub(super) fn is_system(span: &Metadata<'_>) -> bool {
    let crate_name = span.target().split("::").next();
    crate_name.is_some_and(|name| BEVY_CRATES.contains(&name))
        || span.name() == "system" && span.fields().len() == 1
}

/// What a span that is called `so_far` goes by with the values that `record` visits, if they change that.
pub(super) fn name(
    span: &Metadata<'_>,
    so_far: &str,
    fields: &[&str],
    record: impl FnOnce(&mut dyn Visit),
) -> Option<String> {
    let mut namer = Namer {
        span,
        fields,
        whole: None,
        added: String::new(),
    };
    record(&mut namer);
    let is_news = !namer.added.is_empty() && !so_far.ends_with(&namer.added);
    // An `otel.name` has the route in it already.
    let is_extended = so_far.starts_with(span.name());
    let longer = (is_news && is_extended).then(|| format!("{so_far}{}", namer.added));
    let name = namer.whole.or(longer)?;
    Some(with_text::<MAX_NAME_BYTES, _>(&name, str::to_owned))
}

struct Namer<'a> {
    span: &'a Metadata<'a>,
    fields: &'a [&'a str],
    /// In place of the span's own name, and after it.
    whole: Option<String>,
    added: String,
}

impl Namer<'_> {
    fn read(&mut self, field: &Field, value: &dyn Display) {
        let (field, text) = (field.name(), || {
            with_text::<MAX_NAME_BYTES, _>(value, str::to_owned)
        });
        let is_listed = self.fields.contains(&field);
        // The second is what `profiling::function_scope!` sends.
        if is_listed && field == "otel.name"
            || field == "message" && self.span.name() == "function_scope"
        {
            self.whole = Some(text()).filter(|text| !text.is_empty());
        } else if is_listed || field == "name" && is_system(self.span) {
            self.added = format!("{} {}", self.added, text());
        }
    }
}

impl Visit for Namer<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.read(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.read(field, &format_args!("{value:?}"));
    }
}
