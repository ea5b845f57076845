//! Random changes to both trees between copies. `DROVER_TEST_SEED` picks other seeds.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{FileExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
    thread,
    time::UNIX_EPOCH,
};

use fastrand::Rng;
use rustix::fs::{CWD, FallocateFlags, FileType, Mode, RenameFlags, XattrFlags};

use super::{Scene, let_changes_age, tree, write_unseen};

const SEEDS: u64 = 12;
const ROUNDS: usize = 6;

#[test]
fn a_copy_is_exact_after_any_changes() {
    let first = env::var("DROVER_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    thread::scope(|scope| {
        for seed in first..first + SEEDS {
            thread::Builder::new()
                .name(format!("seed {seed}"))
                .spawn_scoped(scope, move || play(seed))
                .unwrap();
        }
    });
}

fn play(seed: u64) {
    let (scene, mut random) = (Scene::with(&[]), Rng::with_seed(seed));
    for round in 0..ROUNDS {
        mutate(&scene.source, if round == 0 { 200 } else { 40 }, &mut random);
        if round > 0 && random.bool() {
            mutate(&scene.destination, 10, &mut random);
        }
        if round % 3 != 2 {
            let_changes_age();
        }
        // Verifying mends what a plain copy missed, so it comes last.
        scene.mirror(&["--delete"]);
    }
    assert!(scene.mirror(&["--verify"]).contains("sent 0 B"));
}

fn mutate(root: &Path, changes: usize, random: &mut Rng) {
    for _ in 0..changes {
        // Many are impossible, such as moving a directory into itself. Those change nothing.
        let _ = change_something(root, random);
    }
}

/// Few names, sizes and times are used, so that different entries often look alike.
fn change_something(root: &Path, random: &mut Rng) -> io::Result<()> {
    let paths = tree::paths(root);
    let mut pick = |wanted: fn(&fs::Metadata) -> bool, skip: usize| -> io::Result<PathBuf> {
        let matching: Vec<_> =
            paths[skip..].iter().filter(|path| wanted(&path.symlink_metadata().unwrap())).collect();
        random.choice(matching).cloned().ok_or(io::ErrorKind::NotFound.into())
    };
    let (entry, other_entry, file) = (pick(|_| true, 1), pick(|_| true, 1), pick(fs::Metadata::is_file, 1));
    let (directory, other_directory) = (pick(fs::Metadata::is_dir, 1), pick(fs::Metadata::is_dir, 1));
    let new = pick(fs::Metadata::is_dir, 0)?.join(random.char('a'..='d').to_string());
    let size = random.choice([0, 1, 4096, 8192, 8193, 20_000, 300_000]).unwrap();
    let mut bytes = vec![0; random.choice([1, 8192, 8192, 70_000]).unwrap()];
    random.fill(&mut bytes);
    let open = |path| File::options().write(true).open(path);
    let swap = |one, other| rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE);

    match random.u8(..24) {
        0..4 => fs::create_dir(new)?,
        4..9 => {
            let file = File::create_new(new)?;
            file.write_all_at(&bytes, 0)?;
            file.set_modified(UNIX_EPOCH)?;
        }
        9 => symlink(random.char('w'..='z').to_string(), new)?,
        10 => rustix::fs::mknodat(CWD, new, FileType::Fifo, Mode::RUSR, 0)?,
        11 | 12 => fs::hard_link(entry?, new)?,
        13 => entry.and_then(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir_all(path)))?,
        14 => fs::rename(entry?, new)?,
        15 => swap(entry?, other_entry?)?,
        16 => swap(directory?, other_directory?)?,
        17 => open(file?)?.write_all_at(&bytes, size)?,
        18 => write_unseen(&file?, 0, &bytes[..1]),
        19 => open(file?)?.set_len(size)?,
        20 => {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(open(file?)?, punch, size, bytes.len() as u64)?;
        }
        21 => lchown(entry?, Some(random.u32(..3)), Some(random.u32(..3)))?,
        22 => fs::set_permissions(file.or(directory)?, Permissions::from_mode(random.u32(..0o10000)))?,
        _ if random.bool() => rustix::fs::lremovexattr(entry?, "user.tag")?,
        _ => rustix::fs::lsetxattr(entry?, "user.tag", &bytes[..1], XattrFlags::empty())?,
    }
    Ok(())
}
