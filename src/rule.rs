//! Finds the rule for a key.
//! This is on the hit path, so most rules are rejected by one comparison of words.

use crate::config::Rule;

/// The rules in their order, ready for lookups.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    /// One for each rule, kept apart so that a scan reads contiguous memory.
    heads: Vec<Head>,
    has_guards: bool,
}

/// The start of a pattern's literal prefix, as one word.
#[derive(Clone, Copy, Debug)]
struct Head {
    bytes: u128,
    mask: u128,
}

const WORD: usize = size_of::<u128>();

impl Rules {
    pub fn new(rules: &[Rule]) -> Self {
        let heads = rules.iter().map(|rule| Head::new(rule.pattern.prefix())).collect();
        Self { rules: rules.to_vec(), heads, has_guards: rules.iter().any(Rule::has_guards) }
    }

    #[inline]
    pub fn has_guards(&self) -> bool {
        self.has_guards
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The first rule whose pattern matches `key`.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<&Rule> {
        if self.rules.is_empty() { None } else { self.scan(key) }
    }

    fn scan(&self, key: &[u8]) -> Option<&Rule> {
        let start = first_word(key);
        let mut candidates = self.heads.iter().zip(&self.rules).filter(|(head, _)| start & head.mask == head.bytes);
        candidates.find_map(|(_, rule)| rule.pattern.matches(key).then_some(rule))
    }
}

impl Head {
    fn new(prefix: &[u8]) -> Self {
        Self { bytes: first_word(prefix), mask: first_word(&[0xff; WORD][..prefix.len().min(WORD)]) }
    }
}

/// Padded with zeros, which can only let a short key through to the full match.
fn first_word(bytes: &[u8]) -> u128 {
    let mut word = [0; WORD];
    let length = bytes.len().min(WORD);
    word[..length].copy_from_slice(&bytes[..length]);
    u128::from_ne_bytes(word)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Pattern;

    fn found(patterns: &[&str], key: &str) -> Option<String> {
        let rules: Vec<_> = patterns.iter().map(|text| Rule::new(Pattern::new(text).unwrap())).collect();
        Rules::new(&rules).find(key.as_bytes()).map(|rule| rule.pattern.to_string())
    }

    #[test]
    fn the_first_matching_rule_applies() {
        let patterns = ["user:1", "*:name", "user:<id>"];
        assert_eq!(found(&patterns, "user:1").unwrap(), "user:1");
        assert_eq!(found(&patterns, "user:1:name").unwrap(), "*:name");
        assert_eq!(found(&patterns, "user:12").unwrap(), "user:<id>");
        assert_eq!(found(&patterns, "user:"), None);
        assert_eq!(found(&patterns, ""), None);
        assert_eq!(found(&[], "user:1"), None);
    }

    #[test]
    fn rules_that_differ_only_far_into_the_key_are_told_apart() {
        let patterns = ["shop:production:eu:cart:*", "shop:production:eu:user:*"];
        assert_eq!(found(&patterns, "shop:production:eu:user:1").unwrap(), patterns[1]);
    }

    #[test]
    fn a_short_key_does_not_match_a_prefix_that_ends_in_zero_bytes() {
        assert_eq!(found(&["a\0*"], "a"), None);
    }
}
