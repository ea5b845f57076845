//! The running program, with its loader and the libraries that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use goblin::elf::Elf;

use super::error::{ImageError, Result};

/// Still this very program, even once its file has been replaced.
const ITSELF: &str = "/proc/self/exe";
const MAPPINGS: &str = "/proc/self/maps";
const GLIBC: &str = "libc.so.6";
/// Before 2.34, glibc opens these when it first looks a name up.
const RESOLVERS: [&str; 2] = ["libnss_dns.so.2", "libnss_files.so.2"];

pub struct Program {
    pub executable: Vec<u8>,
    /// With the path at which the kernel looks for it. A static program has none.
    pub loader: Option<(String, Vec<u8>)>,
    /// By the names under which they are asked for.
    pub libraries: BTreeMap<String, Vec<u8>>,
}

/// What an ELF file says to the loader.
struct Links {
    name: Option<String>,
    loader: Option<String>,
    needs: Vec<String>,
}

impl Program {
    /// It follows what each file asks for, so that a library which was only preloaded stays behind.
    pub fn running() -> Result<Self> {
        let (executable, Links { name, loader, needs: mut wanted }) = read(Path::new(ITSELF))?;
        if let Some(loader) = name {
            return Err(ImageError::NotItself(loader));
        }
        let mut program = Self { executable, loader: None, libraries: BTreeMap::new() };
        let Some(loader) = loader else { return Ok(program) };
        let (contents, Links { name: loaders_name, .. }) = read(Path::new(&loader))?;
        program.loader = Some((loader, contents));

        let loaded = loaded_libraries()?;
        let beside_glibc =
            |name: &str| Some(loaded.get(GLIBC)?.with_file_name(name)).filter(|at| at.exists());
        wanted.extend(RESOLVERS.into_iter().filter(|name| beside_glibc(name).is_some()).map(str::to_owned));
        while let Some(name) = wanted.pop() {
            if Some(&name) == loaders_name.as_ref() || program.libraries.contains_key(&name) {
                continue;
            }
            let path = loaded.get(&name).cloned().or_else(|| beside_glibc(&name));
            let (contents, links) = read(&path.ok_or_else(|| ImageError::NoLibrary(name.clone()))?)?;
            wanted.extend(links.needs);
            program.libraries.insert(name, contents);
        }
        Ok(program)
    }
}

/// Where the loader found each. One that has since been replaced is listed under a path that does not exist.
fn loaded_libraries() -> Result<BTreeMap<String, PathBuf>> {
    let mappings = fs::read(MAPPINGS).map_err(|error| ImageError::Read(MAPPINGS.into(), error))?;
    let mappings = String::from_utf8_lossy(&mappings);
    let paths: BTreeSet<_> = mappings.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let named = |path: &str| Some((read(Path::new(path)).ok()?.1.name?, path.into()));
    Ok(paths.into_iter().filter(|path| path.contains(".so")).filter_map(named).collect())
}

fn read(path: &Path) -> Result<(Vec<u8>, Links)> {
    let unreadable = |error| ImageError::Read(path.to_owned(), error);
    let contents = fs::read(path).map_err(unreadable)?;
    let elf = Elf::parse(&contents).map_err(|error| unreadable(io::Error::other(error)))?;
    let links = Links {
        name: elf.soname.map(str::to_owned),
        loader: elf.interpreter.map(str::to_owned),
        needs: elf.libraries.into_iter().map(str::to_owned).collect(),
    };
    Ok((contents, links))
}
