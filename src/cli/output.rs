//! Printing results.

use std::io::{ErrorKind, Write};

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// `None` for the formats that are meant for people.
    pub fn render(self, document: &impl Serialize) -> anyhow::Result<Option<String>> {
        Ok(match self {
            Self::Json => Some(serde_json::to_string_pretty(document)?),
            Self::Yaml => Some(serde_saphyr::to_string(document)?.trim_end().to_owned()),
            Self::Table | Self::Wide => None,
        })
    }
}

/// As `eprintln!`, which panics if nobody reads. Ctrl-C ends a `tee` too, and the clean-up must go on.
macro_rules! remark {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
pub(super) use remark;

/// Prints a line. A reader that has seen enough, such as `head`, is no error.
pub fn say(line: impl std::fmt::Display) {
    is_heard(line);
}

/// Prints a line, and tells whether anybody still reads.
pub fn is_heard(line: impl std::fmt::Display) -> bool {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            remark!("error: cannot write the output: {error}");
            std::process::exit(1)
        }
        outcome => outcome.is_ok(),
    }
}

/// Text from a cluster, with nothing left in it that a terminal would act on.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Such as `a, b and 7 more`.
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(most).map(|name| plain(name.as_ref())).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
