//! Texts that are stored once and named by number.

use std::collections::HashMap;
use std::sync::Arc;

/// Numbers distinct texts; 0 is the empty one.
#[derive(Clone)]
pub(super) struct Texts {
    pub by_id: Vec<Arc<str>>,
    pub ids: HashMap<Arc<str>, u32>,
}

impl Default for Texts {
    fn default() -> Self {
        let mut texts = Self {
            by_id: Vec::new(),
            ids: HashMap::new(),
        };
        texts.push("");
        texts
    }
}

impl Texts {
    pub fn id(&mut self, text: &str) -> u32 {
        self.ids.get(text).copied().unwrap_or_else(|| {
            self.push(text);
            self.by_id.len() as u32 - 1
        })
    }

    pub fn push(&mut self, text: &str) {
        let text: Arc<str> = text.into();
        self.ids.insert(Arc::clone(&text), self.by_id.len() as u32);
        self.by_id.push(text);
    }
}
