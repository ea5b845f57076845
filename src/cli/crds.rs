//! `drover crds`: prints the CustomResourceDefinitions.

use super::output::say;

pub fn run() -> anyhow::Result<()> {
    for crd in crate::api::crds() {
        say(format_args!("---\n{}", serde_saphyr::to_string(&crd)?.trim_end()));
    }
    Ok(())
}
