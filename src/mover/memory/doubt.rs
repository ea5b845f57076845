//! Why a pass looks at every entry, in words that follow "because".

use crate::mover::MoverError;
use crate::mover::volume::VolumePath;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("it had no journal")]
    Unasked,
    #[error("the source was in use")]
    Running,
    #[error("its movers were new, or their last pass had been cut short")]
    Unremembered,
    #[error("it was to be verified")]
    Verifying,
    #[error("the destination was not as the last pass left it")]
    Destination,
    #[error("only ext4, XFS and Btrfs, mounted in one piece, report every change")]
    Filesystem,
    #[error("its list of files does not fit in a mover's memory; raise mover.limits")]
    TooLarge,
    #[error("too much of it had changed")]
    Upheaval,
    #[error("its directories are nested more than {0} deep")]
    TooDeep(usize),
    #[error(
        "it has more directories than a journal's {0} watches; raise fs.inotify.max_user_watches on its node"
    )]
    TooManyDirectories(usize),
    #[error("its directories could not be watched: {0}")]
    Unwatchable(String),
    #[error("changes came faster than the journal could note them")]
    Overflow,
    #[error("more than {0} files were changing at the time of the last pass")]
    Crowded(usize),
    #[error("directory {0} was made or moved, and could be used before it was watched")]
    NewDirectory(VolumePath),
    #[error("{0} came and went before it was seen to be no hard link")]
    Unseen(VolumePath),
    #[error("a file was used under the name {0}, which it no longer has")]
    Removed(VolumePath),
    #[error("{0} has changed, and has hard links")]
    Linked(VolumePath),
    #[error("many files, such as {0}, have hard links outside the volume")]
    LinkedFromOutside(VolumePath),
}

impl Doubt {
    /// Whether an index or a journal that ended for this reason is worth beginning again.
    pub(super) fn may_pass(&self) -> bool {
        use Doubt::*;
        !matches!(self, Unasked | Filesystem | TooLarge | TooDeep(_) | TooManyDirectories(_) | Unwatchable(_))
    }
}

impl From<MoverError> for Doubt {
    fn from(error: MoverError) -> Self {
        Self::Unwatchable(error.to_string())
    }
}
