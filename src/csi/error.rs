//! How a call to a driver failed, and whether the driver may still be at work on it.

use tonic::Code;

const LONGEST_MESSAGE: usize = 1024;
/// Anything shorter would blot out ordinary words.
const SHORTEST_SECRET: usize = 4;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {}", self.reason(), self.text())]
pub struct CallError {
    pub code: Code,
    message: String,
}

impl CallError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Whether the driver has certainly stopped working on the request.
    pub fn is_final(&self) -> bool {
        use Code::{Aborted, Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable};
        !matches!(self.code, Cancelled | DeadlineExceeded | ResourceExhausted | Aborted | Unavailable)
    }

    /// The code's name, as Go spells it, since people's alerts match on that.
    pub fn reason(&self) -> String {
        match self.code {
            Code::Cancelled => "Canceled".to_owned(),
            code => format!("{code:?}"),
        }
    }

    pub fn text(&self) -> &str {
        &self.message[..self.message.floor_char_boundary(LONGEST_MESSAGE)]
    }

    /// A driver may quote its request, and its words end up in events.
    pub(super) fn without<'a>(mut self, secrets: impl Iterator<Item = &'a String>) -> Self {
        let mut secrets: Vec<_> = secrets.map(|secret| secret.trim()).collect();
        // One may contain another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            self.message = self.message.replace(secret, "[redacted]");
        }
        self
    }
}
