//! What every benchmark needs.

use anyhow::{Result, ensure};

pub const DROVER: &str = env!("CARGO_BIN_EXE_drover");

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
