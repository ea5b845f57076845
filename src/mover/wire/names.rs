//! A list of names among the offers, which may be longer than any one message.

use serde_bytes::ByteBuf;

use super::{Inbox, Offer, Outbox, Request};
use crate::mover::volume::Listing;
use crate::mover::{MoverError, Result};

const NAMES_PER_OFFER: usize = 512;

impl Outbox<'_, Offer> {
    pub fn send_names<'a>(&mut self, names: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut names = names.map(ByteBuf::from).peekable();
        while names.peek().is_some() {
            self.send(&Offer::Names(names.by_ref().take(NAMES_PER_OFFER).collect()))?;
        }
        self.send(&Offer::EndOfNames)
    }
}

impl Inbox<'_, Offer> {
    /// Gives the names of `listing` that do not come, and says whether any came at all.
    pub fn receive_all_but<'a>(
        &mut self,
        listing: &'a Listing,
        requests: &mut Outbox<'_, Request>,
    ) -> Result<(impl Iterator<Item = &'a [u8]> + use<'a>, bool)> {
        let (mut came, mut any_came) = (vec![false; listing.len()], false);
        self.receive_names(requests, |name| {
            any_came = true;
            listing.position(name).into_iter().for_each(|at| came[at] = true);
            Ok(())
        })?;
        Ok((listing.iter().zip(came).filter(|(_, came)| !came).map(|(name, _)| name), any_came))
    }

    pub fn receive_names(
        &mut self,
        requests: &mut Outbox<'_, Request>,
        mut hear: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            match self.receive_flushing(requests)? {
                Offer::Names(names) => names.iter().try_for_each(|name| hear(name))?,
                Offer::EndOfNames => return Ok(()),
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }
}
