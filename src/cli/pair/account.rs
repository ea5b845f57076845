//! The ServiceAccount that stands for a pair on its destination.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{Kind, Object, ObjectRef, keys, names};
use crate::cli::output::remark;
use crate::cluster::{Cluster, ClusterError};
use crate::plan::select;

const TOKEN_PATIENCE: Duration = Duration::from_secs(30);
/// Never `*`, which would include `escalate` and `bind`.
const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

pub struct Account<'a> {
    source: &'a Cluster,
    destination: &'a Cluster,
    pub reference: ObjectRef,
}

impl<'a> Account<'a> {
    /// Its name is this pair's alone, so that deleting it revokes no other's token.
    pub async fn new(source: &'a Cluster, destination: &'a Cluster, pair: &str) -> anyhow::Result<Self> {
        let identity = source.identity().await?.unwrap_or_default();
        let name = names::pair_account(&identity, source.default_namespace(), pair);
        let reference = Kind::SERVICE_ACCOUNT.at(destination.default_namespace(), &name);
        Ok(Self { source, destination, reference })
    }

    pub fn namespace(&self) -> &str {
        self.destination.default_namespace()
    }

    /// Returns its token.
    pub async fn create(&self, is_admin: bool) -> anyhow::Result<String> {
        self.ensure_namespace().await?;
        self.ensure(&self.reference, json!({})).await?;
        if is_admin {
            self.bind(Kind::CLUSTER_ROLE_BINDING.named(&self.reference.name), "ClusterRole", "cluster-admin")
                .await?;
        } else {
            self.bind(self.beside(Kind::ROLE_BINDING, ""), "ClusterRole", "admin").await?;
            if let Err(error) = self.grant_custom_resources().await {
                remark!(
                    "warning: the pair can move only the custom resources that the admin role covers: {error:#}"
                );
            }
            if let Err(error) = self.grant_standby().await {
                remark!("warning: the pair cannot be used to fail over: {error:#}");
            }
            let slots =
                json!([{"apiGroups": ["batch"], "resources": ["cronjobs/status"], "verbs": ["patch"]}]);
            if let Err(error) = self.grant("-cronjobs", slots).await {
                remark!("warning: the pair cannot tell a CronJob which slot it has run: {error:#}");
            }
        }
        self.token().await
    }

    /// The pair will have no right to make it, or to label it later.
    async fn ensure_namespace(&self) -> anyhow::Result<()> {
        let reference = Kind::NAMESPACE.named(self.namespace());
        if let Ok(None) = self.destination.get(&reference).await {
            let original = self.source.get(&Kind::NAMESPACE.named(self.source.default_namespace())).await;
            let labels = original.ok().flatten().unwrap_or_default().at("/metadata/labels").clone();
            let mut namespace = Object::new(&reference, json!({"metadata": {"labels": labels}}));
            namespace.retain_keys("/metadata/labels", |key| !key.contains("cattle.io"));
            self.destination.create_if_absent(&Kind::NAMESPACE, &namespace).await?;
        }
        Ok(())
    }

    /// Kubernetes' own groups are left to `admin`, which withholds quotas and the namespace itself.
    async fn grant_custom_resources(&self) -> anyhow::Result<()> {
        let is_custom = |group: &str| {
            group.contains('.') && (!group.ends_with(".k8s.io") || group == "gateway.networking.k8s.io")
        };
        let catalog = self.source.discover(|group| is_custom(group) && select::wants_group(group)).await?;
        let namespaced =
            catalog.kinds().filter(|served| served.namespaced).map(|served| &*served.preferred().group);
        let groups: BTreeSet<&str> = namespaced.filter(|group| is_custom(group)).collect();
        if groups.is_empty() {
            return Ok(());
        }
        self.grant("-custom", json!([{"apiGroups": groups, "resources": ["*"], "verbs": VERBS}])).await
    }

    /// A schedule keeps its copy through a pair, and a planned failover stops the source through one.
    async fn grant_standby(&self) -> anyhow::Result<()> {
        let resources = [&Kind::SCHEDULE.plural, &Kind::MIGRATION.plural];
        self.grant(
            "-standby",
            json!([
                {"apiGroups": [Kind::SCHEDULE.group], "resources": resources, "verbs": VERBS},
                {"apiGroups": [Kind::ACTION.group], "resources": [Kind::ACTION.plural], "verbs": ["get"]},
            ]),
        )
        .await
    }

    async fn grant(&self, suffix: &str, rules: Value) -> anyhow::Result<()> {
        let role = self.beside(Kind::ROLE, suffix);
        upsert(self.destination, &Kind::ROLE, &labelled(&role, json!({})), |role| {
            role.set("/rules", rules.clone())
        })
        .await?;
        self.bind(self.beside(Kind::ROLE_BINDING, suffix), "Role", &role.name).await
    }

    async fn bind(&self, binding: ObjectRef, role_kind: &str, role: &str) -> anyhow::Result<()> {
        let body = json!({
            "roleRef": {"apiGroup": binding.kind.group, "kind": role_kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace(), "name": self.reference.name}],
        });
        self.ensure(&binding, body).await
    }

    async fn token(&self) -> anyhow::Result<String> {
        let secret = self.beside(Kind::SECRET, "");
        let body = json!({
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {"kubernetes.io/service-account.name": self.reference.name}},
        });
        self.ensure(&secret, body).await?;
        let is_issued = |secret: &Object| !secret.text("/data/token").is_empty();
        let found = self
            .destination
            .wait_until(&secret, TOKEN_PATIENCE, |found| found.is_some_and(is_issued))
            .await?;
        let found = found.unwrap_or_default();
        ensure!(is_issued(&found), "the destination put no token in {secret}; check its controller manager");
        let token = BASE64_STANDARD
            .decode(found.text("/data/token"))
            .ok()
            .and_then(|token| String::from_utf8(token).ok());
        token.with_context(|| format!("{secret} holds no readable token; delete it, and pair again"))
    }

    async fn ensure(&self, object: &ObjectRef, body: Value) -> anyhow::Result<()> {
        self.destination.create_if_absent(&object.kind, &labelled(object, body)).await?;
        Ok(())
    }

    fn beside(&self, kind: Kind, suffix: &str) -> ObjectRef {
        kind.at(self.namespace(), &format!("{}{suffix}", self.reference.name))
    }
}

fn labelled(reference: &ObjectRef, body: Value) -> Object {
    let mut object = Object::new(reference, body);
    object.set_label(keys::COMPONENT, "pair");
    object
}

/// Creates `blank` as `edit` leaves it, or edits the one that is there.
pub async fn upsert(
    cluster: &Cluster,
    kind: &Kind,
    blank: &Object,
    edit: impl Fn(&mut Object),
) -> anyhow::Result<Object> {
    let mut fresh = blank.clone();
    edit(&mut fresh);
    let reference = cluster.create_if_absent(kind, &fresh).await?.reference(kind);
    let edit = |object: &mut Object| {
        edit(object);
        Ok::<_, ClusterError>(())
    };
    cluster.modify(&reference, edit).await?.with_context(|| format!("{reference} was deleted"))
}
