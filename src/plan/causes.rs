//! The findings of many namespaces, grouped by their cause, so that one missing class is one line.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use crate::api::{Check, Finding, FindingSeverity};

/// These name what the destination lacks, which may be called what its user is.
const WORD_FOR_WORD: [Check; 3] = [Check::Class, Check::Reference, Check::Scheduler];

#[derive(Debug, PartialEq, Serialize)]
pub struct Cause {
    pub severity: FindingSeverity,
    pub check: Check,
    /// As it stands for the first object, and so does the remedy.
    pub cause: String,
    pub remedy: String,
    /// The namespaces or groups that it was found for.
    pub places: BTreeSet<String>,
    /// One for each finding.
    pub objects: Vec<String>,
}

/// Takes each finding with its place. Blockers come first, and then whatever concerns the most places.
pub fn group(findings: impl IntoIterator<Item = (String, Finding)>) -> Vec<Cause> {
    let (mut causes, mut positions) = (Vec::new(), HashMap::new());
    for (place, finding) in findings {
        // By the text itself too, since an object may be called by one of its ordinary words.
        let keys = [finding.cause.clone(), gist(&place, &finding)];
        let Finding { severity, check, object, cause, remedy } = finding;
        let keys = keys.map(|text| (severity as u8, check as u8, text));
        let position = keys.iter().find_map(|key| positions.get(key).copied()).unwrap_or(causes.len());
        if position == causes.len() {
            let (places, objects) = Default::default();
            causes.push(Cause { severity, check, cause, remedy, places, objects });
        }
        positions.extend(keys.map(|key| (key, position)));
        causes[position].places.insert(place);
        causes[position].objects.push(object);
    }
    causes.sort_by_key(|cause| (cause.severity, Reverse(cause.places.len())));
    causes
}

/// The cause's words, less figures and the names of its own object and place.
fn gist(place: &str, Finding { check, object, cause, .. }: &Finding) -> String {
    if WORD_FOR_WORD.contains(check) {
        return cause.clone();
    }
    let is_a_figure = |word: &str| word.starts_with(|letter: char| letter.is_ascii_digit());
    let is_general =
        |word: &&str| *word != place && !is_a_figure(word) && words(object).all(|own| own != *word);
    words(cause).filter(is_general).collect::<Vec<_>>().join(" ")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter));
    parts.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocker(check: Check, namespace: &str, cause: &str) -> (String, Finding) {
        let object = format!("Deployment {namespace}/web");
        (namespace.to_owned(), Finding::blocker(check, object, format!("{cause}; mend it")))
    }

    fn places(causes: &[Cause]) -> Vec<String> {
        causes.iter().map(|cause| Vec::from_iter(cause.places.clone()).join(" ")).collect()
    }

    #[test]
    fn each_missing_class_is_one_cause_whatever_it_is_called() {
        let lacks = [("a", "gp2"), ("b", "gp3"), ("c", "gp3"), ("d", "d"), ("e", "e"), ("f", "e")];
        let causes = group(lacks.map(|(place, class)| blocker(Check::Class, place, &format!("no {class}"))));
        assert_eq!(places(&causes), ["b c", "e f", "a", "d"]);
    }

    #[test]
    fn own_names_and_figures_make_no_difference_and_blockers_come_first() {
        let warning = |place: &str| (place.to_owned(), Finding::warning(Check::Quota, "it", "is full; wait"));
        let causes = group([
            warning("x"),
            warning("y"),
            warning("full"),
            blocker(Check::Quota, "shop", "shop/web is over by 500Mi"),
            blocker(Check::Quota, "blog", "blog/web is over by 2"),
            blocker(Check::Quota, "wiki", "wiki/web sets no limits"),
        ]);
        assert_eq!(places(&causes), ["blog shop", "wiki", "full x y"]);
        assert_eq!(causes[0].cause, "shop/web is over by 500Mi");
        assert_eq!(causes[0].objects, ["Deployment shop/web", "Deployment blog/web"]);
    }
}
