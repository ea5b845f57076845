//! A MigrationPlan from a file, checked, and ready to be stored or tried.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};

use super::local::{PAIR, check_source};
use super::{Request, check_pair};
use crate::api::{Kind, Object, names};
use crate::cli::connection::Flags;
use crate::cluster::Cluster;
use crate::daemon::Foreground;
use crate::migration::Store;
use crate::waves::Programme;

pub struct PlanRequest {
    pub cluster: Cluster,
    pub store: Store,
    pub plan: Object,
    pub programme: Programme,
    /// With `--local`.
    pub foreground: Option<Foreground>,
}

impl Request {
    pub async fn prepare_plan(&self, connection: &Flags, mut plan: Object) -> anyhow::Result<PlanRequest> {
        let name = plan.name().to_owned();
        ensure!(
            names::is_subdomain(&name),
            "the plan's name is {}; set metadata.name, in lower case, and in quotes if YAML would take it for no text",
            plan.at("/metadata/name")
        );
        if self.local.local {
            make_local(&mut plan)?;
        }
        let programme = Programme::of(&plan).with_context(|| format!("MigrationPlan {name} is refused"))?;
        let connection = &Flags { namespace: self.namespace(connection, Some(&plan))?, ..connection.clone() };
        let cluster = connection.connect().await?;
        let reference = Kind::PLAN.at(cluster.default_namespace(), &name);
        plan.set("/metadata/namespace", reference.namespace());
        if self.local.local {
            check_source(&cluster).await?;
            let foreground =
                self.local.foreground(connection, &cluster, programme.namespaces(), &mut plan).await?;
            let store = Store::new(foreground.source(), reference, true);
            return Ok(PlanRequest { cluster, store, plan, programme, foreground: Some(foreground) });
        }
        for pair in BTreeSet::from_iter(programme.members.iter().map(|member| &member.spec.cluster_pair)) {
            check_pair(&cluster, pair).await?;
        }
        Ok(PlanRequest {
            store: Store::new(&cluster, reference, false),
            cluster,
            plan,
            programme,
            foreground: None,
        })
    }
}

/// `--to` stands in for the template's pairs.
fn make_local(plan: &mut Object) -> anyhow::Result<()> {
    let common = plan.at("/spec/template/spec/clusterPair").clone();
    plan.set("/spec/template/spec/clusterPair", PAIR);
    plan.remove("/spec/template/spec/adminClusterPair");
    let groups =
        plan.items_mut("/spec/waves").filter_map(|wave| wave.get_mut("groups")?.as_array_mut()).flatten();
    for group in groups {
        let name = group["name"].clone();
        let Some(spec) = group.get_mut("spec").and_then(|spec| spec.as_object_mut()) else { continue };
        spec.remove("adminClusterPair");
        ensure!(
            spec.remove("clusterPair").is_none_or(|own| own == common),
            "group {name} has a clusterPair of its own, and --local has one destination; give it a plan of its own"
        );
    }
    Ok(())
}
