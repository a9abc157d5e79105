//! The part of a run that a command looks at, and the sources that it may show.

use crate::query::heap::SourceRoots;
use crate::registry::{Registry, Sources};
use heapline_proto::v1::Scope;
use serde::de::{DeserializeOwned, IntoDeserializer, value::Error};

/// Which part of a run to look at. Times count from its start, as in `1.5s` or `2m 30s`.
#[derive(clap::Args)]
#[command(next_help_heading = "Range and filters")]
pub struct ScopeArgs {
    /// Start of the range, such as 1.5s or 2m [default: the start of the run]
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// End of the range [default: the end of the run]
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
    /// Start the range this long before its end
    #[arg(long, value_name = "TIME", value_parser = nanoseconds, conflicts_with = "from")]
    last: Option<u64>,
    /// When retained blocks must still be live: a time, or `end` [default: the end of the range]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    live_at: Option<u64>,
    #[command(flatten)]
    filters: FilterArgs,
    /// Only sites whose innermost zone is this
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
}

impl ScopeArgs {
    pub fn scope(&self) -> Scope {
        Scope {
            from_ns: self.from,
            to_ns: self.to,
            last_ns: self.last,
            live_at_ns: self.live_at,
            zone: self.zone.clone(),
            ..self.filters.scope()
        }
    }
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// A named pool in place of the heap
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Only sites with this text in their stack, tag, thread, type or zone
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only the site with this id
    #[arg(long, value_name = "ID")]
    site: Option<u32>,
    /// Only sites that blame the function with this full name
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Only sites that blame this crate
    #[arg(long = "crate", value_name = "NAME")]
    crate_name: Option<String>,
    /// Only sites with this tag
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    /// Only sites on threads of this name
    #[arg(long, value_name = "NAME")]
    thread: Option<String>,
    /// Only sites with this type name
    #[arg(long = "type", value_name = "NAME")]
    type_name: Option<String>,
}

impl FilterArgs {
    pub fn scope(&self) -> Scope {
        Scope {
            pool: self.pool.clone().unwrap_or_default(),
            search: self.search.clone().unwrap_or_default(),
            site: self.site,
            function: self.function.clone(),
            crate_name: self.crate_name.clone(),
            tag: self.tag.clone(),
            thread: self.thread.clone(),
            type_name: self.type_name.clone(),
            ..Scope::default()
        }
    }
}

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A folder whose source files may be shown; may be repeated [default: the working directory and
    /// Cargo's sources]
    #[arg(long, value_name = "DIR")]
    source_root: Vec<std::path::PathBuf>,
}

impl SourceArgs {
    pub fn roots(&self) -> anyhow::Result<SourceRoots> {
        SourceRoots::new(&self.source_root)
    }

    /// A remote peer may name files only under roots that the user chose.
    pub fn allow(&self, registry: &Registry, peers_are_remote: bool) -> anyhow::Result<()> {
        let for_remote_runs = !peers_are_remote || !self.source_root.is_empty();
        let sources = Sources {
            roots: self.roots()?,
            for_remote_runs,
        };
        registry.sources.get_or_init(|| sources);
        Ok(())
    }
}

/// Reads a duration such as `16ms`.
pub fn nanoseconds(text: &str) -> anyhow::Result<u64> {
    Ok(humantime::parse_duration(text)?.as_nanos().try_into()?)
}

fn moment(text: &str) -> anyhow::Result<u64> {
    if text == "end" {
        Ok(u64::MAX)
    } else {
        nanoseconds(text)
    }
}

/// Reads one of the schema's enums by its name in JSON.
pub fn named<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    T::deserialize(text.into_deserializer())
}
