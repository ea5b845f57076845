//! Checking, deriving and suggesting names.

/// A valid namespace name.
pub fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_segment(name)
}

/// A valid name for most kinds of object.
pub fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_segment)
}

pub fn is_label_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_subdomain(prefix) && is_label_value(name)
}

/// Whether this is a label selector, as kubectl's `-l` takes them.
pub fn is_selector(text: &str) -> bool {
    let is_value = |value: &str| value.trim().is_empty() || is_label_value(value.trim());
    let is_term = |term: &str| {
        if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
            let words: Vec<_> = head.split_whitespace().collect();
            return matches!(words[..], [key, "in" | "notin"] if is_label_key(key))
                && values.split(',').all(is_value);
        }
        match ["!=", "==", "=", "<", ">"].iter().find_map(|operator| term.split_once(operator)) {
            Some((key, value)) => is_label_key(key.trim()) && is_value(value),
            None => is_label_key(term.strip_prefix('!').unwrap_or(term).trim()),
        }
    };
    let mut is_in_a_set = false;
    let ends_a_term = |letter| {
        is_in_a_set = (is_in_a_set || letter == '(') && letter != ')';
        letter == ',' && !is_in_a_set
    };
    text.trim().is_empty() || text.split(ends_a_term).map(str::trim).all(is_term)
}

fn is_segment(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// A short, stable name for a list of parts, fit for a label value.
pub fn digest(parts: &[&str]) -> String {
    blake3::hash(parts.join("\0").as_bytes()).to_hex()[..12].to_owned()
}

/// Named after its claim alone, so that two can never write to it.
pub fn receiver(claim: &str) -> String {
    format!("drover-recv-{}", digest(&[claim]))
}

/// Of the account that stands for a pair on its destination. `source` is that cluster's identity.
pub fn pair_account(source: &str, namespace: &str, pair: &str) -> String {
    format!("drover-{}", digest(&[source, namespace, pair]))
}

/// `prefix-name`, cut and made unique again if it would pass `limit`.
pub fn prefixed(prefix: &str, name: &str, limit: usize) -> String {
    shortened(&format!("{prefix}-{name}"), limit)
}

/// The name itself if it is within `limit`, and otherwise its start and a digest of it all.
pub fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let digest = digest(&[name]);
    let head = &name[..name.floor_char_boundary(limit - digest.len() - 1)];
    format!("{}-{digest}", head.trim_end_matches(['-', '.']))
}

/// ` (did you mean "x"?)` when one of `known` is close to `typed`, otherwise nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.85 => format!(" (did you mean {name:?}?)"),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_change_a_url_are_invalid() {
        for name in ["", "..", "a/b", "a?b", "A", "-a", "a b"] {
            assert!(!is_subdomain(name), "{name}");
        }
        assert!(is_subdomain("a.b-c") && !is_label("a.b-c"));
    }

    #[test]
    fn long_names_stay_valid_and_distinct() {
        let stem = format!("{}.", "a".repeat(45)).repeat(2);
        let (one, two) = (prefixed("pod", &format!("{stem}1"), 63), prefixed("pod", &format!("{stem}2"), 63));
        assert!(one.len() <= 63 && is_subdomain(&one), "{one}");
        assert_ne!(one, two);
    }

    #[test]
    fn only_near_misses_get_a_suggestion() {
        assert_eq!(suggestion("aplies", ["applies", "volumes"]), " (did you mean \"applies\"?)");
        assert_eq!(suggestion("zebra", ["applies", "volumes"]), "");
    }
}
