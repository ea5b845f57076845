//! The names in one directory, sorted, and packed so that millions fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::Dir;

#[derive(Debug, Default)]
pub struct Listing {
    bytes: Vec<u8>,
    names: Vec<Range<u32>>,
}

impl Listing {
    pub fn read(directory: File) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in Dir::new(directory)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                listing.push(name)?;
            }
        }
        Ok(listing.sorted())
    }

    pub fn of<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> io::Result<Self> {
        let mut listing = Self::default();
        names.try_for_each(|name| listing.push(name)).map(|()| listing.sorted())
    }

    /// Names must come in order.
    pub fn push(&mut self, name: &[u8]) -> io::Result<()> {
        let offset = |bytes: &Vec<u8>| u32::try_from(bytes.len()).map_err(|_| io::ErrorKind::OutOfMemory);
        let start = offset(&self.bytes)?;
        self.bytes.extend_from_slice(name);
        self.names.push(start..offset(&self.bytes)?);
        Ok(())
    }

    fn sorted(mut self) -> Self {
        self.names.sort_unstable_by_key(|name| slice(&self.bytes, name));
        // A directory that changes while it is read may give a name twice.
        self.names.dedup_by_key(|name| slice(&self.bytes, name));
        self
    }

    /// Gives up spare capacity, and says how much memory it then takes.
    pub fn shrink(&mut self) -> usize {
        self.bytes.shrink_to_fit();
        self.names.shrink_to_fit();
        self.bytes.len() + size_of_val(&*self.names)
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.names.get(index).map(|name| slice(&self.bytes, name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.names.iter().map(|name| slice(&self.bytes, name))
    }

    pub fn position(&self, wanted: &[u8]) -> Option<usize> {
        self.names.binary_search_by_key(&wanted, |name| slice(&self.bytes, name)).ok()
    }

    pub(super) fn remove(&mut self, name: &[u8]) {
        if let Some(index) = self.position(name) {
            self.names.remove(index);
        }
    }
}

fn slice<'a>(bytes: &'a [u8], name: &Range<u32>) -> &'a [u8] {
    &bytes[name.start as usize..name.end as usize]
}
