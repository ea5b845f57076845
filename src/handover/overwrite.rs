//! What may be overwritten or purged on a destination without the user naming it.

/// What a destination shows of a claim, or of a workload that uses one.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub runs: bool,
    pub has_run: bool,
    /// Its files are not as the last pass left them.
    pub has_changed: bool,
    /// What it wrote while it ran has gone across.
    pub has_handed_over: bool,
}

/// What has become of an object, on both sides, since one was last made from the other.
#[derive(Clone, Copy)]
pub struct Edits {
    pub on_destination: bool,
    pub at_source: bool,
    /// On a side that has never run, an edit is only drift.
    pub destination_has_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Overwrite,
    /// The destination's is the newer, and nothing of the source's is left out by keeping it.
    Keep,
    /// Each has something that the other lacks.
    Conflict,
}

impl Usage {
    pub fn may_overwrite(self) -> bool {
        !self.runs && !self.has_changed && (!self.has_run || self.has_handed_over)
    }
}

impl Edits {
    pub fn ruling(self) -> Ruling {
        match (self.on_destination && self.destination_has_run, self.at_source) {
            (false, _) => Ruling::Overwrite,
            (true, false) => Ruling::Keep,
            (true, true) => Ruling::Conflict,
        }
    }
}
