//! Printing results.

use std::io::{ErrorKind, Write};

/// Prints a line. A reader that has seen enough, such as `head`, is no error.
pub fn say(line: impl std::fmt::Display) {
    if let Err(error) = writeln!(std::io::stdout(), "{line}")
        && error.kind() != ErrorKind::BrokenPipe
    {
        eprintln!("error: cannot write the output: {error}");
        std::process::exit(1);
    }
}

/// Text from a cluster, with nothing left in it that a terminal would act on.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
