//! Raw block volumes, on loop devices.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use super::*;

struct Device {
    path: PathBuf,
    /// The kernel frees the device when this closes, however the test ends.
    handle: File,
}

impl Device {
    fn holding(contents: &[u8]) -> Self {
        let image = tempfile::NamedTempFile::new().unwrap();
        fs::write(&image, contents).unwrap();
        let attached = Command::new("losetup").args(["--find", "--show"]).arg(image.path()).output().unwrap();
        assert!(attached.status.success(), "{attached:?}");
        let path = PathBuf::from(String::from_utf8(attached.stdout).unwrap().trim());
        let handle = File::options().read(true).write(true).open(&path).unwrap();
        assert!(Command::new("losetup").arg("--detach").arg(&path).status().unwrap().success());
        Self { path, handle }
    }
}

#[tokio::test]
async fn a_device_is_copied_over_old_data_and_then_patched() {
    let source = Device::holding(&[noise(MIB), vec![0; MIB]].concat());
    let destination = Device::holding(&noise(3 * MIB));
    let movers = Movers::start(&source.path, &destination.path);
    let written = Contents::Written { path: ".".to_owned() };
    assert_eq!(movers.inspect(None).await, written);
    let first = movers.pass(movers.direct()).await.unwrap();

    source.handle.write_all_at(b"changed", 100_000).unwrap();
    let request = PassRequest { source: SourceState::Stopped, verify: true, ..movers.since(&first) };
    let second = movers.pass(request).await.unwrap();
    assert_eq!((second.progress.bytes_done, second.progress.bytes_sent), (2 * MIB as u64, 8192));
    assert!(fs::read(&destination.path).unwrap().starts_with(&fs::read(&source.path).unwrap()));

    assert_eq!(movers.inspect(Some(&second.checkpoint)).await, Contents::Untouched);
    destination.handle.write_all_at(b"written", MIB as u64).unwrap();
    assert_eq!(movers.inspect(Some(&second.checkpoint)).await, written);
}

#[tokio::test]
async fn a_smaller_device_or_a_directory_is_refused() {
    let (source, small) = (Device::holding(&noise(2 * MIB)), Device::holding(&vec![0; MIB]));
    let movers = Movers::start(&source.path, &small.path);
    let too_small = MoverError::DeviceTooSmall { needed: 2 * MIB as u64, available: MIB as u64 };
    assert_eq!(movers.pass(movers.direct()).await, Err(too_small));
    assert_eq!(movers.inspect(None).await, Contents::Empty);

    let directory = TempDir::new().unwrap();
    for movers in
        [Movers::start(&source.path, directory.path()), Movers::start(directory.path(), &small.path)]
    {
        assert_eq!(movers.pass(movers.direct()).await, Err(MoverError::ModeMismatch));
    }
}
