//! What the receiver's stages share.

use crate::mover::volume::Volume;
use crate::mover::wire::Link;

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub volume: &'a Volume,
    pub link: &'a Link,
}
