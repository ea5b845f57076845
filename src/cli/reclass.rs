//! `drover reclass`: moves claims to another storage class, or another size, within one cluster.

use anyhow::ensure;
use serde_json::{Value, json};

use super::connection::Flags;
use super::output::{Format, plain, remark, say};
use super::request::{InPlace, assignment};
use crate::api::{Check, Object, State};

#[derive(clap::Args)]
#[command(
    after_help = "Each claim keeps its name, and its old volume is kept. What uses it is stopped for the last changes.

Examples:
  drover reclass data -n shop --to-class fast
  drover reclass data-db-0 data-db-1 -n shop --size 20Gi --wait-for-go
  drover reclass --from-class gp2 --to-class gp3 -n shop --local --mover-image registry.example.com/drover:0.1.0"
)]
pub struct Args {
    /// The claims to move
    #[arg(value_name = "CLAIM", required_unless_present = "from_class")]
    claims: Vec<String>,
    /// Move every claim of the namespace that has this storage class
    #[arg(long, value_name = "CLASS", conflicts_with = "claims")]
    from_class: Option<String>,
    /// The storage class to move to
    #[arg(long, value_name = "CLASS", required_unless_present = "size")]
    to_class: Option<String>,
    /// The size to ask for, which may be smaller, such as 20Gi
    #[arg(long, value_name = "QUANTITY")]
    size: Option<String>,
    /// Use another VolumeAttributesClass; an empty name stands for none
    #[arg(long = "attributes-class", value_name = "FROM=TO", value_parser = assignment)]
    attributes_classes: Vec<(String, String)>,
    /// Keep the copy warm, and stop the application only after `drover proceed`
    #[arg(long)]
    wait_for_go: bool,
    /// Start the application on its old volumes if the last changes take this long, such as 90s
    #[arg(long, value_name = "DURATION")]
    downtime_limit: Option<String>,
    /// The Rule that runs before the stop
    #[arg(long, value_name = "RULE")]
    pre_rule: Option<String>,
    /// The Rule that runs once that has released the application
    #[arg(long, value_name = "RULE")]
    post_rule: Option<String>,
    /// Read both volumes back before the swap, and compare them
    #[arg(long)]
    verify: bool,
    /// Report owners and modes that the new storage cannot keep, instead of failing
    #[arg(long)]
    waive_ownership: bool,
    /// The most bytes a second to copy, such as 50Mi
    #[arg(long, value_name = "QUANTITY")]
    bandwidth_limit: Option<String>,
    /// Count this check's blockers as warnings
    #[arg(long, ignore_case = true, value_name = "CHECK", value_delimiter = ',')]
    waive: Vec<Check>,
    /// The Migration's name; by default, one is made up
    #[arg(long)]
    name: Option<String>,
    /// Return once the Migration is created
    #[arg(long, conflicts_with = "local")]
    no_wait: bool,
    /// json and yaml print the Migration, as it has ended
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    place: InPlace,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let spec = args.spec();
    let run = args.place.submit(connection, args.name, spec).await?;
    if matches!(args.output, Format::Table | Format::Wide) {
        say(run.news());
        return if args.no_wait { Ok(()) } else { super::migrate::see_out(&run).await };
    }
    remark!("{}", run.news());
    let status = if args.no_wait { None } else { Some(run.see_out().await?) };
    let mut migration = run.migration.clone();
    migration.remove("/metadata/managedFields");
    migration.set("/status", json!(status));
    args.output.render(&migration)?.into_iter().for_each(say);
    if let Some(status) = status {
        ensure!(status.status == State::Successful, "{}: {}", status.status, plain(&status.reason));
    }
    Ok(())
}

impl Args {
    /// Only what was asked for, so that the daemon's defaults apply to the rest.
    fn spec(&self) -> Object {
        let fields = [
            ("/reclass/claims", json!(self.claims)),
            ("/reclass/fromClass", json!(self.from_class)),
            ("/reclass/toClass", json!(self.to_class)),
            ("/reclass/size", json!(self.size)),
            ("/volumeAttributesClassMapping", self.attributes_classes.iter().cloned().collect::<Value>()),
            ("/cutoverOptions/waitForGo", json!(self.wait_for_go)),
            ("/cutoverOptions/downtimeLimit", json!(self.downtime_limit)),
            ("/preExecRule", json!(self.pre_rule)),
            ("/postExecRule", json!(self.post_rule)),
            ("/verify", json!(self.verify)),
            ("/waiveOwnership", json!(self.waive_ownership)),
            ("/bandwidthLimit", json!(self.bandwidth_limit)),
            ("/waiveChecks", json!(self.waive)),
        ];
        let mut spec = Object::from(json!({"skipDeletedNamespaces": false}));
        for (field, value) in fields {
            if ![json!(false), json!([]), json!({})].contains(&value) {
                spec.set(field, value);
            }
        }
        spec
    }
}
