//! `drover image`: makes the movers' image from this program.

use std::path::{Path, PathBuf};

use anyhow::bail;
use indicatif::HumanBytes;
use serde::Serialize;

use super::output::{Format, plain, remark, say};
use crate::image::{Archive, Channel, Image, Name, Registry};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Push the image to a registry, with the credentials that Docker or Podman has for it
    #[command(after_help = "Example:\n  drover image push registry.example.com/drover:0.1.0")]
    Push(PushArgs),
    /// Write the image to a file, for nodes that reach no registry
    #[command(after_help = "Example:\n  drover image save drover.tar --tag drover:0.1.0")]
    Save(SaveArgs),
}

#[derive(clap::Args)]
pub struct PushArgs {
    /// The registry, repository and tag
    #[arg(value_name = "REF", value_parser = Name::in_a_registry)]
    name: Name,

    /// Also trust this certificate authority, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Use no TLS, and so send any password in the clear
    #[arg(long, conflicts_with = "ca_file")]
    plain_http: bool,

    /// Move the tag even if it names another image
    #[arg(long)]
    force: bool,

    /// The form of the result
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

#[derive(clap::Args)]
pub struct SaveArgs {
    /// The archive to write
    file: PathBuf,

    /// The name that the image has once it is loaded
    #[arg(long, value_name = "REF")]
    tag: Name,

    /// The form of the result
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    image: String,
    digest: String,
    /// What to give as `--mover-image`.
    mover_image: String,
    architecture: String,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Push(args) => push(args).await,
        Command::Save(args) => save(&args),
    }
}

async fn push(PushArgs { name, ca_file, plain_http, force, output }: PushArgs) -> anyhow::Result<()> {
    let channel = if plain_http { Channel::Plain } else { Channel::Tls(ca_file) };
    let registry = Registry::log_in(&name, &channel).await?;
    let (before, image) = (registry.digest().await?, Image::of_this_program()?);
    let outcome = match before {
        Some(digest) if digest == image.digest() => "The registry already has",
        Some(digest) if !force => bail!(
            "{name} is already another image, {}, which nodes that have pulled it would go on running; \
             choose a new tag, or pass --force",
            plain(&digest)
        ),
        _ => {
            remark!("Sending {} to {}", HumanBytes(image.bytes()), name.host());
            registry.push(&image).await?;
            "Pushed"
        }
    };
    // By its digest, so that no node can run what it once pulled under this tag.
    let report = Report { mover_image: format!("{name}@{}", image.digest()), ..Report::of(&image, &name) };
    report.show(output, &format!("{outcome} {name}"), "Both clusters must be able to pull it. Next:")
}

fn save(SaveArgs { file, tag, output }: &SaveArgs) -> anyhow::Result<()> {
    let (archive, image) = (Archive::at(file)?, Image::of_this_program()?);
    archive.save(&image, tag)?;
    let report = Report { file: Some(file.display().to_string()), ..Report::of(&image, tag) };
    report.show(*output, &format!("Saved {tag} in {}", file.display()), &how_to_load(file))
}

fn how_to_load(file: &Path) -> String {
    format!(
        "Load it on every node of both clusters, even one that has this tag:\n  \
         ctr --namespace k8s.io images import {}\nNext:",
        shell_words::quote(&file.to_string_lossy())
    )
}

impl Report {
    fn of(image: &Image, name: &Name) -> Self {
        Self {
            image: name.to_string(),
            digest: image.digest().to_owned(),
            mover_image: name.to_string(),
            architecture: Image::architecture(),
            bytes: image.bytes(),
            file: None,
        }
    }

    fn show(&self, format: Format, outcome: &str, advice: &str) -> anyhow::Result<()> {
        let Self { digest, mover_image, architecture, bytes, .. } = self;
        say(format.render(self)?.unwrap_or_else(|| {
            format!(
                "{outcome}: {}, {digest}\n\
                 It runs only on {architecture} nodes. If a cluster has others too, set \
                 DROVER_MOVER__ARCHITECTURE={architecture}.\n\
                 {advice}\n  drover plan NAMESPACE --to CONTEXT --mover-image {mover_image}",
                HumanBytes(*bytes)
            )
        }));
        Ok(())
    }
}
