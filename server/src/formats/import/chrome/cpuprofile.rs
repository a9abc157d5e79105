//! V8's `.cpuprofile`, which is the data of a trace's `CpuProfile` event without the trace around it.

use crate::formats::import::input::{Result, Stop};
use crate::formats::import::limits;
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct CpuProfile {
    /// As JSON, by name.
    members: BTreeMap<String, String>,
    /// Node ids, each followed by a comma.
    samples: String,
}

impl CpuProfile {
    pub fn set(&mut self, name: &str, json: String) {
        self.members.insert(name.into(), json);
    }

    pub fn add_sample(&mut self, node: &str) -> Result<()> {
        if self.samples.len() > limits::EVENT_BYTES {
            return Err(Stop::over_limit("the list of samples", limits::EVENT_BYTES));
        }
        self.samples.extend([node, ","]);
        Ok(())
    }

    /// `None` if the file was no such profile.
    pub fn into_event(self) -> Option<String> {
        let samples = self.samples.strip_suffix(',')?;
        let (nodes, deltas) = (self.members.get("nodes")?, self.members.get("timeDeltas")?);
        let start = self.members.get("startTime")?;
        let profile = format!(r#"{{"nodes":{nodes},"samples":[{samples}],"timeDeltas":{deltas}}}"#);
        Some(format!(
            r#"{{"ph":"P","name":"CpuProfile","pid":0,"tid":0,"ts":{start},"args":{{"data":{{"cpuProfile":{profile}}}}}}}"#
        ))
    }
}
