//! Where a claim's application runs, and as whom, so that its movers and its new volume can follow.

use serde_json::{Value, json};

use super::pods::{pod_spec, template, uses_claim};
use super::select::is_finished;
use super::selectors::{REQUIRED, selects};
use super::stand_ins;
use crate::api::{Kind, Object, keys};

const ANTI_AFFINITY: &str = "/affinity/podAntiAffinity";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// The SELinux level that OpenShift gives a namespace's pods.
const LEVEL: &str = "openshift.io/sa.scc.mcs";

/// The pod that uses a claim, or would if it were running.
#[derive(Clone, Default)]
pub struct Consumer {
    /// The same for all the replicas of one workload.
    pub family: String,
    /// Which replica. The claims of one are mounted together.
    pub replica: String,
    /// Its labels, under `metadata`, and its `spec`.
    pod: Object,
    /// Left by a StatefulSet that was scaled down, so it need not keep away from the others.
    is_leftover: bool,
    /// The security context of the container that has the claim, with what it takes from its pod's.
    context: Object,
}

impl Consumer {
    /// `user` is a workload where there is one, since a template says what its author meant. But only a
    /// `running` pod shows as whom admission and its image have it run.
    pub fn of(claim: &str, user: &Object, running: Option<&Object>) -> Self {
        let meant = Self::new(user, claim);
        Self { context: running.map_or(meant.context, |pod| security_context(pod, claim)), ..meant }
    }

    /// The same replica on the destination, where `copy` takes its user's place.
    pub fn moved(&self, claim: &str, copy: &Object) -> Self {
        let Self { pod, mut context, .. } = Self::new(copy, claim);
        for field in ["/runAsUser", "/runAsGroup", "/fsGroup", "/supplementalGroups"] {
            if context.at(field).is_null() {
                context.set(field, self.context.at(field).clone());
            }
        }
        Self { pod, context, ..self.clone() }
    }

    /// Takes the namespace's SELinux level, if that has one, and if it must or has none of its own.
    pub fn within(mut self, namespace: &Object, must: bool) -> Self {
        if let Some(level) = namespace.annotation(LEVEL).filter(|_| must || self.se_linux_options().is_null())
        {
            self.context.set("/seLinuxOptions/level", level);
        }
        self
    }

    /// The replica of `user` that has this claim, or else its first.
    pub fn new(user: &Object, claim: &str) -> Self {
        let metadata = template(user).map(|template| &template["metadata"]);
        let mut pod = Object::from(json!({"metadata": metadata, "spec": pod_spec(user)}));
        pod.retain_keys("/metadata", |section| matches!(section, "labels" | "annotations"));
        // A pod's own say only where the source has put it.
        if user.text("/kind") == Kind::POD.name {
            pod.remove("/spec/nodeName");
            pod.retain_items(&format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"), |term| {
                term["matchFields"].is_null()
            });
            pod.retain_keys(&format!("/spec/affinity/nodeAffinity/{REQUIRED}"), |_| true);
        }
        stand_ins::ask_the_scheduler(&mut pod);
        pod.retain_keys("/spec/nodeSelector", |key| key != keys::PARKED);
        let ordinal = claim.rsplit('-').next().and_then(|ordinal| ordinal.parse::<u64>().ok());
        let ordinal = ordinal
            .filter(|_| !user.items("/spec/volumeClaimTemplates").is_empty() && !uses_claim(&pod, claim));
        let saved = user.annotation(keys::REPLICAS).and_then(|count| count.parse().ok());
        let replicas = user.at("/spec/replicas").as_u64().filter(|count| *count > 0).or(saved).unwrap_or(0);
        let first = user.at("/spec/ordinals/start").as_u64().unwrap_or(0);
        Self {
            family: user.owners().into_iter().next().map_or(user.uid().to_owned(), |owner| owner.uid),
            replica: format!("{}-{}", user.uid(), ordinal.unwrap_or(first)),
            is_leftover: ordinal.is_some_and(|ordinal| ordinal >= first.saturating_add(replicas)),
            context: security_context(user, claim),
            pod,
        }
    }

    pub fn spec(&self) -> &Value {
        self.pod.at("/spec")
    }

    pub fn metadata(&self) -> &Value {
        self.pod.at("/metadata")
    }

    /// Whether its pod names this claim itself, and has not got it from a template.
    pub fn names(&self, claim: &str) -> bool {
        uses_claim(&self.pod, claim)
    }

    pub fn se_linux_options(&self) -> &Value {
        self.context.at("/seLinuxOptions")
    }

    /// Whether it says anything about where it must run.
    pub fn is_particular(&self) -> bool {
        ["nodeSelector", "affinity", "topologySpreadConstraints"]
            .iter()
            .any(|field| !self.pod.at("/spec")[field].is_null())
    }

    /// The fields of a pod spec that place a stand-in as this pod would be placed. Stand-ins for
    /// its fellow replicas are those that `fellows` selects.
    pub fn constraints(&self, fellows: &Value) -> Object {
        let mut spec = Object::default();
        for field in ["/tolerations", "/nodeSelector", "/affinity/nodeAffinity"] {
            spec.set(field, self.pod.at(&format!("/spec{field}")).clone());
        }
        if self.is_leftover {
            return spec;
        }
        let among_fellows = |term: &Value, fields: &[&str]| {
            let mut translated = Object::from(json!({"labelSelector": fellows}));
            fields.iter().for_each(|field| translated.set(&format!("/{field}"), term[field].clone()));
            selects(&term["labelSelector"], self.pod.at("/metadata/labels")).then(|| json!(translated))
        };
        let terms = |strength: &str| self.pod.items(&format!("/spec{ANTI_AFFINITY}/{strength}")).iter();
        let required = terms(REQUIRED).filter_map(|term| among_fellows(term, &["topologyKey"]));
        spec.set(&format!("{ANTI_AFFINITY}/{REQUIRED}"), required.collect::<Value>());
        let preferred = terms(PREFERRED).filter_map(|term| {
            Some(json!({"weight": term["weight"], "podAffinityTerm": among_fellows(&term["podAffinityTerm"], &["topologyKey"])?}))
        });
        spec.set(&format!("{ANTI_AFFINITY}/{PREFERRED}"), preferred.collect::<Value>());
        let fields = [
            "maxSkew",
            "topologyKey",
            "whenUnsatisfiable",
            "minDomains",
            "nodeAffinityPolicy",
            "nodeTaintsPolicy",
        ];
        let constraints = self.pod.items("/spec/topologySpreadConstraints").iter();
        let mut spread: Vec<_> = constraints.filter_map(|term| among_fellows(term, &fields)).collect();
        if spread.is_empty() {
            // What the scheduler does for replicas that say nothing.
            spread.extend(
                ["topology.kubernetes.io/zone", "kubernetes.io/hostname"]
                    .map(|key| spread_over(key, fellows)),
            );
        }
        spec.set("/topologySpreadConstraints", spread);
        spec
    }

    /// Its security context, if that has a user other than root.
    pub fn identity(&self) -> Option<&Value> {
        (self.context.at("/runAsUser").as_u64() > Some(0)).then(|| self.context.at(""))
    }
}

/// The first of these that uses a claim, or would.
pub fn user_of<'a>(claim: &str, candidates: impl IntoIterator<Item = &'a Object>) -> Option<&'a Object> {
    let is_its_user = |one: &&Object| {
        one.label(keys::MOVER).is_none() && !is_finished(&Kind::POD, one) && uses_claim(one, claim)
    };
    candidates.into_iter().find(is_its_user)
}

fn security_context(user: &Object, claim: &str) -> Object {
    let spec = Object::from(pod_spec(user).clone());
    let is_the_claims = |mount: &Value| {
        let volume = spec.items("/volumes").iter().find(|volume| volume["name"] == mount["name"]);
        // What a template makes is not among the volumes.
        volume.is_none_or(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
    };
    let has_it =
        |container: &&Value| container["volumeMounts"].as_array().into_iter().flatten().any(is_the_claims);
    let containers = spec.items("/containers");
    let container = containers.iter().find(has_it).or(containers.first()).unwrap_or(&Value::Null);
    let status =
        user.items("/status/containerStatuses").iter().find(|status| status["name"] == container["name"]);
    let seen = status.map_or(&Value::Null, |status| &status["user"]["linux"]);
    let mut context = Object::from(json!({"runAsUser": seen["uid"], "runAsGroup": seen["gid"]}));
    for (field, value) in [spec.at("/securityContext"), &container["securityContext"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten()
    {
        context.set(&format!("/{field}"), value.clone());
    }
    context
}

/// A preference that the selected pods be spread over the values of a node label.
pub fn spread_over(key: &str, selector: &Value) -> Value {
    json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector})
}

/// The names of a workload's volumes whose data is not on any claim, and so stays behind.
pub fn unmoved_volumes(workload: &Object) -> Vec<String> {
    let volumes = pod_spec(workload)["volumes"].as_array().into_iter().flatten();
    let describe = |volume: &Value| {
        let kind = ["hostPath", "emptyDir", "ephemeral"].into_iter().find(|kind| !volume[kind].is_null())?;
        Some(format!("{kind} {}", volume["name"].as_str()?))
    };
    volumes.filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(replicas: u32) -> Object {
        let apart =
            |app: &str| json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": app}}});
        let spec = json!({"containers": [], "affinity": {"podAntiAffinity": {REQUIRED: [apart("db"), apart("cache")]}}});
        Object::from(json!({
            "metadata": {"name": "db", "uid": "set"},
            "spec": {
                "replicas": replicas,
                "template": {"metadata": {"labels": {"app": "db"}}, "spec": spec},
                "volumeClaimTemplates": [{"metadata": {"name": "data"}}, {"metadata": {"name": "log"}}],
            },
        }))
    }

    #[test]
    fn the_claims_of_one_replica_go_together() {
        let replica = |claim| user_of(claim, [&set(2)]).map(|user| Consumer::new(user, claim).replica);
        assert_eq!(replica("data-db-1"), replica("log-db-1"));
        assert_ne!(replica("data-db-1"), replica("data-db-0"));
        assert_eq!(replica("data-other-0"), None);
    }

    #[test]
    fn only_live_replicas_keep_apart_and_only_from_each_other() {
        let fellows = json!({"matchLabels": {"family": "x"}});
        let apart = |claim| {
            Consumer::new(&set(2), claim)
                .constraints(&fellows)
                .at(&format!("{ANTI_AFFINITY}/{REQUIRED}"))
                .clone()
        };
        assert_eq!(apart("data-db-1"), json!([{"topologyKey": "zone", "labelSelector": fellows}]));
        assert_eq!(apart("data-db-2"), Value::Null);
    }

    #[test]
    fn on_openshift_the_running_pod_gives_the_user_and_each_namespace_its_level() {
        let namespace = |level: &str| Object::from(json!({"metadata": {"annotations": {LEVEL: level}}}));
        let own = json!({"name": "db", "volumeMounts": [{"name": "data"}], "securityContext": {"runAsUser": 1000650000}});
        let containers = json!([{"name": "proxy", "securityContext": {"runAsUser": 1337}}, own]);
        let spec =
            json!({"containers": containers, "securityContext": {"seLinuxOptions": {"level": "s0:c26,c5"}}});
        let source = Consumer::of("data-db-0", &set(1), Some(&json!({"spec": spec}).into()))
            .within(&namespace("s0:c1,c2"), false);
        let copy = source.moved("data-db-0", &set(1)).within(&namespace("s0:c9,c4"), true);
        assert_eq!([&source, &copy].map(|one| one.identity().unwrap()["runAsUser"].clone()), [1000650000; 2]);
        assert_eq!(
            [&source, &copy].map(|one| one.se_linux_options()["level"].clone()),
            ["s0:c26,c5", "s0:c9,c4"]
        );
    }
}
