//! What the benchmarks share.

use std::ffi::OsStr;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

pub const DROVER: &str = env!("CARGO_BIN_EXE_drover");

/// A process that ends when this is dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs a program to its end, and returns what it printed.
pub fn run(program: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let output =
        Command::new(program).args(arguments).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Prints each figure beside its goal, and fails at the end if any was missed.
#[derive(Default)]
pub struct Goals {
    missed: usize,
}

impl Goals {
    pub fn check(&mut self, is_met: bool, line: std::fmt::Arguments<'_>) {
        println!("{} {line}", if is_met { "met   " } else { "MISSED" });
        self.missed += usize::from(!is_met);
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.missed == 0, "{} goals were missed", self.missed);
        Ok(())
    }
}
