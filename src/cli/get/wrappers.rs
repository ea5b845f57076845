//! The columns of `drover get appwrappers`.

use std::collections::HashMap;

use crate::api::{Kind, Object, WrapperState, WrapperStatus};
use crate::appwrapper::Contents;
use crate::cluster::{Cluster, Query};

pub const COLUMNS: [&str; 6] = ["STATE", "POSITION", "PRIORITY", "DEMAND", "RUNNING", "CLUSTER"];

/// Each waiting wrapper's place in the queue, by UID. It counts only those that the user may see.
pub struct Positions(HashMap<String, usize>);

impl Positions {
    pub async fn find(cluster: &Cluster, visible: &[Object]) -> Self {
        let everywhere = cluster.list(&Query::all(&Kind::APP_WRAPPER)).await;
        let statuses =
            everywhere.as_deref().unwrap_or(visible).iter().map(|wrapper| (wrapper, status(wrapper)));
        let is_in_line = |(wrapper, status): &(&Object, WrapperStatus)| {
            let is_held = status.conditions.last().is_some_and(|last| last.reason == "Held");
            status.state == WrapperState::Pending
                && !is_held
                && wrapper.items("/spec/clusterPairs").is_empty()
        };
        let mut line: Vec<_> = statuses.filter(is_in_line).collect();
        line.sort_by_key(|(wrapper, _)| (wrapper.created(), wrapper.namespace(), wrapper.name()));
        line.sort_by(|(_, one), (_, other)| other.systempriority.total_cmp(&one.systempriority));
        Self(line.iter().map(|(wrapper, _)| wrapper.uid().to_owned()).zip(1..).collect())
    }

    pub fn cells(&self, wrapper: &Object) -> Vec<String> {
        let status = status(wrapper);
        let demand = Contents::of(wrapper).map(|contents| contents.demand(&Default::default()).total());
        vec![
            status.state.to_string(),
            self.0.get(wrapper.uid()).map(usize::to_string).unwrap_or_default(),
            format!("{:.0}", status.systempriority),
            demand.unwrap_or_default().to_string(),
            status.running.to_string(),
            if status.isdispatched { status.cluster_pair } else { String::new() },
        ]
    }
}

fn status(wrapper: &Object) -> WrapperStatus {
    wrapper.parse("status").unwrap_or_default()
}
