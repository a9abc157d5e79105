//! Code that lies in no file of machine code. Each kind has a module of its own, whose locations the producer names.

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Language {
    Python,
    JavaScript,
    /// Whatever else a JIT compiler has named.
    Jit,
}

impl Language {
    /// The path of its module.
    pub fn module(self) -> &'static str {
        match self {
            Self::Python => "[python]",
            Self::JavaScript => "[javascript]",
            Self::Jit => "[jit]",
        }
    }

    pub fn of_module(path: &str) -> Option<Self> {
        let all = [Self::Python, Self::JavaScript, Self::Jit];
        all.into_iter().find(|language| language.module() == path)
    }
}
