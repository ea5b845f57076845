//! All that a volume holds, read afresh and in order, so that two volumes can be compared without touching either.

use std::cmp::Ordering;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Result;
use super::error::Context;
use super::memory::Check;
use super::pass::Summary;
use super::volume::{
    Attributes, Chunks, Cursor, Digest, HardLinks, IfPresent, Kind, Shape, Stat, Step, Volume, VolumePath,
    Walk, content_digest, short_hash,
};

/// Keeps a page within a frame.
const PAGE_BYTES: usize = 256 << 10;
const ENTRY_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    path: VolumePath,
    kind: Kind,
    size: u64,
    /// Of a file's data, or of a link's target.
    contents: Digest,
    owner: [u32; 2],
    mode: u16,
    xattrs: Digest,
    /// The earlier name of a file that has several.
    first_name: Option<VolumePath>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// The names at the root that are the storage's own, or Drover's.
    pub reserved: Vec<String>,
    pub is_last: bool,
}

/// Sums up the paths and data of files, given in the order of a walk.
#[derive(Default)]
pub struct Summariser {
    files: u64,
    bytes: u64,
    hasher: blake3::Hasher,
}

impl Summariser {
    pub fn add(&mut self, entry: &Entry) {
        if entry.kind == Kind::File {
            self.add_file(&entry.path, entry.size, entry.contents);
        }
    }

    pub(super) fn add_file(&mut self, path: &VolumePath, size: u64, contents: Digest) {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(size));
        self.hasher.update(path.as_bytes()).update(&[0]).update(&size.to_le_bytes()).update(&contents);
    }

    pub fn finish(&self) -> Summary {
        Summary { files: self.files, bytes: self.bytes, digest: self.hasher.finalize().to_string() }
    }
}

impl Entry {
    pub fn path(&self) -> String {
        self.path.to_string()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// As a walk meets them.
    pub fn order(&self, other: &Self) -> Ordering {
        self.path.names().cmp(other.path.names())
    }

    /// How the copy of this entry differs from it. Times are not compared.
    pub fn differences(&self, copy: &Self) -> Vec<String> {
        if self.kind != copy.kind {
            return vec![format!("it is a {}, and its copy a {}", self.kind, copy.kind)];
        }
        let owner = |Self { owner: [user, group], mode, .. }: &Self| format!("{user}:{group} {mode:04o}");
        let contents = match self.size == copy.size {
            true => (self.contents != copy.contents).then(|| "its contents differ".to_owned()),
            false => Some(format!("it has {} bytes, and its copy {}", self.size, copy.size)),
        };
        let attributes = [
            (owner(self) != owner(copy))
                .then(|| format!("its owner and mode are {}, and its copy's {}", owner(self), owner(copy))),
            (self.xattrs != copy.xattrs).then(|| "its extended attributes differ".to_owned()),
            (self.first_name != copy.first_name).then(|| "its hard links differ".to_owned()),
        ];
        // The root's are the storage's to choose.
        contents
            .into_iter()
            .chain(attributes.into_iter().flatten().filter(|_| !self.path.is_root()))
            .collect()
    }

    fn bare(path: VolumePath, kind: Kind, size: u64) -> Self {
        let (contents, owner, mode, xattrs, first_name) = Default::default();
        Self { path, kind, size, contents, owner, mode, xattrs, first_name }
    }

    /// `None` if it has gone.
    fn read(
        volume: &Volume,
        (cursor, buffer): &mut (Cursor<'_>, Vec<u8>),
        (path, stat, first_name): Sighting,
        check: Check<'_>,
    ) -> Result<Option<Self>> {
        let contents = match stat.kind {
            Kind::File => cursor.open_to_read(&path).if_present().doing("read", &path)?.map(|file| {
                volume.bypass_cache(&file);
                content_digest(Chunks::new(&file, stat.size, buffer), &path, check)
            }),
            Kind::Symlink => {
                cursor.read_link(&path).if_present().doing("read", &path)?.map(|to| Ok(short_hash(&to)))
            }
            _ => Some(Ok(Digest::default())),
        };
        let attributes = cursor.inode(&path).and_then(|inode| Attributes::read(inode, &stat));
        let attributes = attributes.if_present().doing("examine", &path)?;
        Ok(contents.transpose()?.zip(attributes).map(|(contents, attributes)| Self {
            contents,
            owner: [stat.uid, stat.gid],
            mode: if stat.kind == Kind::Symlink { 0 } else { stat.mode },
            xattrs: attributes.digest_of_xattrs(),
            first_name,
            ..Self::bare(path, stat.kind, stat.size)
        }))
    }
}

type Sighting = (VolumePath, Stat, Option<VolumePath>);

/// Hands over each page. A device is one file, of which no more than `most_bytes` count.
pub(super) fn read(
    volume: &Volume,
    most_bytes: u64,
    check: Check<'_>,
    mut hand_over: impl FnMut(Page) -> Result<()>,
) -> Result<()> {
    if let Shape::Device { size } = volume.shape() {
        let (size, root) = (size.min(most_bytes), VolumePath::ROOT);
        let contents = content_digest(Chunks::new(volume.root(), size, &mut Vec::new()), &root, check)?;
        let entries = vec![Entry { contents, ..Entry::bare(root, Kind::File, size) }];
        return hand_over(Page { entries, reserved: Vec::new(), is_last: true });
    }
    let mut reserved = volume.cursor().reserved().iter().map(VolumePath::to_string).collect();
    let (mut walk, mut links) = (Walk::new(volume, VolumePath::ROOT), HardLinks::default());
    loop {
        let (mut sightings, mut bytes) = (Vec::<Sighting>::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(step) = walk.next()
        {
            let (first_name, path, stat) = match step? {
                Step::Enter(path, stat, _) if !path.is_root() => (None, path, stat),
                Step::Leaf(path, stat) => (links.first_name(&path, &stat), path, stat),
                _ => continue,
            };
            bytes +=
                first_name.iter().chain([&path]).map(|one| one.as_bytes().len()).sum::<usize>() + ENTRY_BYTES;
            sightings.push((path, stat, first_name));
        }
        let entries = sightings.into_par_iter().map_init(
            || (volume.cursor(), Vec::new()),
            |tools, sighting| check().and_then(|()| Entry::read(volume, tools, sighting, check)),
        );
        let (entries, is_last) =
            (entries.filter_map(Result::transpose).collect::<Result<_>>()?, bytes < PAGE_BYTES);
        hand_over(Page { entries, reserved: std::mem::take(&mut reserved), is_last })?;
        if is_last {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;

    use super::*;

    fn pages(root: &Path) -> Vec<Page> {
        let mut pages = Vec::new();
        let keep = |page| {
            pages.push(page);
            Ok(())
        };
        read(&Volume::for_reading(root).unwrap(), u64::MAX, &|| Ok(()), keep).unwrap();
        pages
    }

    #[test]
    fn entries_come_in_their_own_order_however_many_pages_they_take() {
        let root = tempfile::tempdir().unwrap();
        ["a", "lost+found"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        let names = (0..3000).map(|index| format!("a/{index}")).chain(["a b", "a.b", "é"].map(str::to_owned));
        names.for_each(|name| fs::write(root.path().join(name), "").unwrap());
        let pages = pages(root.path());
        assert_eq!(Vec::from_iter(pages.iter().map(|page| page.is_last)), [false, true]);
        assert_eq!(pages[0].reserved, ["lost+found"]);
        let entries: Vec<_> = pages.into_iter().flat_map(|page| page.entries).collect();
        assert_eq!(entries.len(), 3004);
        assert!(entries.is_sorted_by(|one, next| one.order(next).is_lt()));
    }

    #[test]
    fn each_kind_of_difference_is_told_and_a_time_is_none() {
        let [original, copy] = [("1", 0o644, true), ("2", 0o600, false)].map(|(text, mode, is_linked)| {
            let root = tempfile::tempdir().unwrap();
            let at = |name| root.path().join(name);
            for (name, text) in [("a", text), ("b", "same"), ("c", "same"), ("f", "same")] {
                fs::write(at(name), text).unwrap();
            }
            fs::set_permissions(at("b"), fs::Permissions::from_mode(mode)).unwrap();
            if is_linked { fs::hard_link(at("c"), at("d")) } else { fs::write(at("d"), "same") }.unwrap();
            symlink(text, at("e")).unwrap();
            pages(root.path()).remove(0).entries
        });
        let told: Vec<_> =
            original.iter().zip(&copy).map(|(one, other)| one.differences(other).concat()).collect();
        let expected =
            ["its contents differ", "its owner and mode", "", "its hard links", "its contents differ", ""];
        let is_as_expected =
            |(told, start): (&String, &str)| told.starts_with(start) && told.is_empty() == start.is_empty();
        assert!(told.iter().zip(expected).all(is_as_expected), "{told:?}");
    }
}
