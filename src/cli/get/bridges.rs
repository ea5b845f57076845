//! `drover get bridges`. Their health is in no object, so the relays are asked.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use super::table::Table;
use crate::api::{age, keys};
use crate::bridge::{self, End, Health};
use crate::cli::output::{Format, is_heard, remark};
use crate::cluster::Cluster;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Listing<'a> {
    /// `None` for all.
    pub namespace: Option<&'a str>,
    pub selector: &'a str,
    pub service: Option<&'a str>,
    pub format: Format,
    pub is_watched: bool,
}

pub async fn show(
    cluster: &Cluster,
    Listing { namespace, selector, service, format, is_watched }: Listing<'_>,
) -> anyhow::Result<()> {
    let labels = [keys::BRIDGE, selector].join(",");
    let query = bridge::records(namespace).labelled(labels.trim_end_matches(','));
    let mut shown = String::new();
    loop {
        let mut ends = cluster.list_as(&query, End::of).await?;
        ends.retain(|end| service.is_none_or(|name| end.record.service == name));
        let within = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
        ensure!(
            is_watched || service.is_none() || !ends.is_empty(),
            "Service {} has no bridge{within}",
            service.unwrap_or_default()
        );
        let all = bridge::survey(cluster, &ends).await;
        let text = format
            .render(&json!({"items": all}))?
            .unwrap_or_else(|| table(&all, namespace.is_none(), format));
        if text.is_empty() && !is_watched {
            remark!("There are no bridges{within}.");
        } else if text != shown && !is_heard(&text) {
            return Ok(());
        }
        if !is_watched {
            return Ok(());
        }
        shown = text;
        tokio::time::sleep(INTERVAL).await;
    }
}

fn table(all: &[Health], has_namespace: bool, format: Format) -> String {
    let ago = |time: Timestamp| age::roughly_between(&time.to_string(), "");
    let cells = |one: &Health| {
        let is_wide = format == Format::Wide;
        let cells = [
            (has_namespace, "NAMESPACE", one.namespace.clone()),
            (true, "SERVICE", one.service.clone()),
            (true, "END", format!("{:?}", one.end)),
            (true, "DIRECTION", format!("{:?}", one.direction)),
            (true, "HEALTH", format!("{:?}", one.state)),
            (true, "OPEN", one.open.to_string()),
            (true, "TOTAL", one.total.to_string()),
            (is_wide, "HELD", one.held.to_string()),
            (is_wide, "FAILED", one.failed.to_string()),
            (
                true,
                "LAST USED",
                one.last_used.map_or("never".to_owned(), |time| format!("{} ago", ago(time))),
            ),
            (is_wide, "PATH", if one.is_tunnelled { "Tunnel" } else { "Direct" }.to_owned()),
            (is_wide, "RELAYS", one.relays.to_string()),
            (true, "AGE", ago(one.created)),
            (true, "REASON", one.reason.clone()),
        ];
        cells.into_iter().filter(|(is_shown, ..)| *is_shown)
    };
    let header = all.first().map(|one| cells(one).map(|(_, heading, _)| heading.to_owned()).collect());
    let rows: Vec<Vec<_>> =
        header.into_iter().chain(all.iter().map(|one| cells(one).map(|(.., text)| text).collect())).collect();
    let mut table = Table::fitting(&rows);
    rows.iter().map(|row| table.line(row)).collect::<Vec<_>>().join("\n")
}
