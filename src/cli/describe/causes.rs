//! Entries grouped by their cause, so that ten thousand failures read as the two problems they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::api::ResourceEntry;

/// A long reason is cut short, at a word that depends on its object's name.
const WORDS_COMPARED: usize = 60;

pub struct Cause<'a> {
    /// As it stands for the first of them.
    pub reason: &'a str,
    pub entries: Vec<&'a ResourceEntry>,
}

/// The most common first.
pub fn by_cause<'a>(entries: impl Iterator<Item = &'a ResourceEntry>) -> Vec<Cause<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|entry| groups.entry(gist(entry)).or_default().push(entry));
    let mut causes: Vec<_> =
        groups.into_values().map(|entries| Cause { reason: &entries[0].reason, entries }).collect();
    causes.sort_by_key(|cause| Reverse(cause.entries.len()));
    causes
}

/// The reason's words, less those that are the object's own or are figures.
fn gist(entry: &ResourceEntry) -> Vec<&str> {
    let words = entry.reason.split(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter));
    let is_particular = |word: &str| {
        word == entry.name || word == entry.namespace || word.contains(|letter: char| letter.is_ascii_digit())
    };
    words
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| !is_particular(word))
        .take(WORDS_COMPARED)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_that_differ_only_in_their_object_are_one_cause() {
        let entry = |(namespace, name, cause): (&str, &str, &str)| ResourceEntry {
            reason: format!("cannot create Secret {namespace}/{name}: secrets \"{name}\" is {cause}"),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            ..Default::default()
        };
        let entries =
            [("a", "x", "invalid"), ("a", "tls.key", "over quota 5"), ("b", "c", "over quota 70")].map(entry);
        let causes = by_cause(entries.iter());
        assert_eq!(causes.iter().map(|cause| cause.entries.len()).collect::<Vec<_>>(), [2, 1]);
        assert_eq!(causes[0].reason, entries[1].reason);
    }
}
