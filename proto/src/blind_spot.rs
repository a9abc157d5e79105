//! The words for a blind spot.

use crate::v1::BlindSpot;

impl BlindSpot {
    /// As users write it, like `late-start`.
    pub fn kind_name(&self) -> String {
        let name = self.kind().as_str_name();
        let name = name.trim_start_matches("BLIND_SPOT_KIND_");
        name.to_lowercase().replace('_', "-")
    }
}
