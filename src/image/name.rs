//! What an image is called: a registry, a repository and a tag.

use std::fmt;
use std::str::FromStr;

use oci_client::Reference;

const EXAMPLE: &str = concat!("registry.example.com/drover:", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug)]
pub struct Name(pub(super) Reference);

impl Name {
    /// A bare `drover:1` would go to Docker Hub's own library, which nobody means.
    pub fn in_a_registry(text: &str) -> Result<Self, String> {
        let name = text.parse()?;
        if text.contains('/') { Ok(name) } else { Err(format!("it names no registry, as {EXAMPLE} does")) }
    }

    pub fn host(&self) -> &str {
        self.0.registry()
    }

    pub fn repository(&self) -> &str {
        self.0.repository()
    }

    pub fn tag(&self) -> &str {
        self.0.tag().unwrap_or_default()
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser lets letters through that no runtime does.
        let reference = text.parse::<Reference>().ok().filter(|_| text.is_ascii());
        let reference = reference
            .ok_or_else(|| format!("an image's name is like {EXAMPLE}, in lower case and with no scheme"))?;
        if reference.digest().is_some() {
            return Err("its digest follows from its contents, so give only a tag".to_owned());
        }
        if !text.rsplit('/').next().is_some_and(|last| last.contains(':')) {
            return Err(format!("it has no tag, as {EXAMPLE} has"));
        }
        Ok(Self(reference))
    }
}

/// In full, as a runtime keeps it.
impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelt_in_full_or_refused_with_its_flaw() {
        assert_eq!("drover:1".parse::<Name>().unwrap().to_string(), "docker.io/library/drover:1");
        assert_eq!(Name::in_a_registry("localhost:5000/a/b:V1").unwrap().host(), "localhost:5000");
        for (text, flaw) in [
            ("drover:1", "no registry"),
            ("localhost:5000", "no registry"),
            ("localhost:5000/drover", "no tag"),
            ("https://a.example/drover:1", "no scheme"),
            ("a.example/Drover:1", "lower case"),
            ("a.example/drover:é", "is like"),
            ("", "is like"),
            (&format!("a.example/drover:1@sha256:{}", "0".repeat(64)), "only a tag"),
        ] {
            assert!(Name::in_a_registry(text).unwrap_err().contains(flaw), "{text}");
        }
    }
}
