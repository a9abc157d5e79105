//! A module's functions by address.

use super::section::Section;

pub(super) struct Function {
    pub start: u64,
    pub size: u64,
    /// An offset into the table's names.
    pub name: usize,
}

#[derive(Default)]
pub(super) struct SymbolTable {
    /// By ascending start.
    functions: Vec<Function>,
    names: Section,
}

impl SymbolTable {
    /// Each name ends in a zero.
    pub fn new(mut functions: Vec<Function>, names: Section) -> Self {
        // Of several names for one function, the public one has the fewest underscores in front.
        let rank = |function: &Function| {
            let name = names.get(function.name..).unwrap_or_default();
            (
                name.iter().take_while(|&&byte| byte == b'_').count(),
                function.name,
            )
        };
        functions
            .sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b))));
        functions.dedup_by_key(|function| function.start);
        Self { functions, names }
    }

    /// The function that contains `address`. The nearest one before it would often be wrong.
    fn function(&self, address: u64) -> Option<&Function> {
        let after = self
            .functions
            .partition_point(|function| function.start <= address);
        self.functions[..after]
            .last()
            .filter(|found| address - found.start < found.size)
    }

    pub fn start(&self, address: u64) -> Option<u64> {
        Some(self.function(address)?.start)
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let function = self.function(address)?;
        std::ffi::CStr::from_bytes_until_nul(self.names.get(function.name..)?)
            .ok()?
            .to_str()
            .ok()
            .filter(|name| !name.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.names.len() + size_of_val(self.functions.as_slice())
    }
}
