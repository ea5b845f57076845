//! `drover rehearse`: starts a throw-away copy on the destination, checks it, and removes it.

use anyhow::ensure;
use serde_json::{Value, json};

use super::connection::Flags;
use super::migrate;
use super::output::{Format, plain, say};
use super::request::{Purpose, Request, assignment};
use crate::api::{Origin, State};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  drover rehearse shop --to new --check 'pg_isready' --check-pod app=postgres
  drover rehearse shop --pair new -n kube-system --from standby --keep 30m")]
pub struct Args {
    /// What to copy; by default the destination's own copy if it has one, and otherwise the source
    #[arg(long, ignore_case = true)]
    from: Option<Origin>,

    /// A shell command to run in the copy once that is ready; it passes by exiting with 0
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,

    /// A label of the pod to run it in; by default, the first pod is used
    #[arg(long, requires = "check", value_name = "KEY=VALUE", value_parser = assignment, value_delimiter = ',')]
    check_pod: Vec<(String, String)>,

    /// The container to run it in
    #[arg(long, requires = "check", value_name = "NAME")]
    check_container: Option<String>,

    /// How long the copy may take to be ready, and then the check to end
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,

    /// Leave the copy up for this long afterwards; Ctrl-C ends that sooner under --to
    #[arg(long, value_name = "DURATION")]
    keep: Option<String>,

    /// Let the copy call this address range, such as its API server's
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow: Vec<String>,

    /// Do not cut the copy off; it may then call whatever the application does
    #[arg(long, conflicts_with = "allow")]
    connected: bool,

    /// The format
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    request: Request,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let options = json!({
        "from": args.from,
        "check": args.check.as_ref().map(|script| ["sh", "-c", script]),
        "checkPod": (!args.check_pod.is_empty()).then(|| args.check_pod.iter().cloned().collect::<Value>()),
        "checkContainer": args.check_container,
        "timeout": args.timeout,
        "keep": args.keep,
        "allow": Some(&args.allow).filter(|ranges| !ranges.is_empty()),
        "connected": args.connected.then_some(true),
    });
    let purpose = Purpose::Look { stem: "rehearsal", fields: json!({"rehearsal": options}) };
    let run = args.request.submit(connection, args.request.manifest()?, purpose).await?;
    if matches!(args.output, Format::Table | Format::Wide) {
        return migrate::see_out(&run).await;
    }
    let status = run.whole(run.see_out().await?).await?;
    args.output.render(&status)?.into_iter().for_each(say);
    ensure!(status.status == State::Successful, "{}: {}", status.status, plain(&status.reason));
    Ok(())
}
