//! The filters that users type.

/// Matches any part of a name, in any case. `*` stands for any text and `?` for one character.
pub(super) struct Wildcard(Vec<char>);

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        Self(
            format!("*{}*", pattern.trim().to_lowercase())
                .chars()
                .collect(),
        )
    }

    pub fn matches(&self, name: &str) -> bool {
        let name: Vec<char> = name.to_lowercase().chars().collect();
        let (mut in_pattern, mut in_name) = (0, 0);
        // Only the last star ever needs to take more, so there is no exponential case.
        let mut retry = (0, 0);
        while in_name < name.len() {
            match self.0.get(in_pattern) {
                Some('*') => {
                    in_pattern += 1;
                    retry = (in_pattern, in_name + 1);
                }
                Some(&wanted) if wanted == '?' || wanted == name[in_name] => {
                    (in_pattern, in_name) = (in_pattern + 1, in_name + 1);
                }
                _ => {
                    (in_pattern, in_name) = retry;
                    retry.1 += 1;
                }
            }
        }
        self.0[in_pattern..].iter().all(|&rest| rest == '*')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_anywhere_in_any_case() {
        let matches = |pattern| Wildcard::new(pattern).matches("game::Größe::update_all");
        for pattern in ["", "*", "UPDATE", "game*all", "grö?e", "e::*::u", "all*"] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["all*game", "update?all?", "grö??e", "render"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }
}
