//! Paths that cannot leave their volume.

use std::fmt::{self, Write};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// Names as bytes, joined by `/`, from the volume's root. No name is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct VolumePath(#[serde(with = "serde_bytes")] Vec<u8>);

impl VolumePath {
    pub const ROOT: Self = Self(Vec::new());
    pub const MAX_LEN: usize = 32 * 1024;

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let path = Self(bytes);
        (path.0.len() <= Self::MAX_LEN && path.names().all(Self::is_a_name)).then_some(path)
    }

    pub fn is_a_name(name: &[u8]) -> bool {
        !matches!(name, b"" | b"." | b"..") && !name.contains(&0) && !name.contains(&b'/')
    }

    /// The path of an entry that a listing of this directory gave.
    pub fn join(&self, name: &[u8]) -> Self {
        if self.is_root() { Self(name.to_vec()) } else { Self([&self.0, &b"/"[..], name].concat()) }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (!self.is_root()).then(|| self.0.split(|&byte| byte == b'/')).into_iter().flatten()
    }

    /// The bytes of its directory's path.
    pub fn directory(&self) -> &[u8] {
        &self.0[..self.0.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
    }

    /// The root is its own.
    pub fn parent(&self) -> Self {
        Self(self.directory().to_vec())
    }

    /// Itself first, and the root left out.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), |path| Some(path.parent()))
            .take_while(|path| !path.is_root())
    }

    /// Its path once `from`, which is it or holds it, has been renamed `to`.
    pub fn renamed(&self, from: &Self, to: &Self) -> Self {
        Self([&to.0, &self.0[from.0.len()..]].concat())
    }

    /// The last name; `.` for the root.
    pub fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or(b".")
    }
}

impl<'de> Deserialize<'de> for VolumePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(serde_bytes::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("unsafe path"))
    }
}

/// One line of bounded length, whatever the bytes.
impl fmt::Display for VolumePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 400;

        let hidden = self.0.len().saturating_sub(MAX_SHOWN);
        if self.is_root() {
            f.write_char('.')?;
        } else if hidden > 0 {
            f.write_str("...")?;
        }
        for chunk in self.0[hidden..].utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_could_escape_does_not_decode() {
        let decode = |path: &str| postcard::from_bytes::<VolumePath>(&postcard::to_stdvec(path).unwrap());
        for path in ["..", "a/../..", "/etc", "a//b", "a/", ".", "a\0b", &"a".repeat(40_000)] {
            assert!(decode(path).is_err(), "{path:?}");
        }
        assert_eq!(decode("a/...").unwrap(), VolumePath::ROOT.join(b"a").join(b"..."));
    }

    #[test]
    fn any_name_is_shown_on_one_line() {
        assert_eq!(VolumePath::ROOT.to_string(), ".");
        assert_eq!(VolumePath::ROOT.join("é\n".as_bytes()).join(b"\xff").to_string(), r"é\n/\xff");
    }
}
