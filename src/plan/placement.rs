//! Where a claim's application runs, and as whom, so that its movers and its new volume can follow.

use serde_json::{Value, json};

use super::pods::{pod_spec, uses_claim};
use super::select::is_finished;
use crate::api::{Kind, Object, keys};

const ANTI_AFFINITY: &str = "/affinity/podAntiAffinity";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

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
}

impl Consumer {
    /// `candidates` are workloads first and then pods, since a template says what its author
    /// meant, and a pod also what became of it in this cluster.
    pub fn of(claim: &str, candidates: &[Object]) -> Option<Self> {
        let is_its_user = |candidate: &&Object| {
            candidate.label(keys::MOVER).is_none()
                && !is_finished(&Kind::POD, candidate)
                && uses_claim(candidate, claim)
        };
        Some(Self::new(candidates.iter().find(is_its_user)?, claim))
    }

    /// The replica of `user` that has this claim, or else its first.
    pub fn new(user: &Object, claim: &str) -> Self {
        let templates = ["/spec/jobTemplate/spec/template", "/spec/template", ""];
        let labels = templates
            .iter()
            .map(|at| user.at(&format!("{at}/metadata/labels")))
            .find(|labels| !labels.is_null());
        let pod = Object::from(json!({"metadata": {"labels": labels}, "spec": pod_spec(user)}));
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
            pod,
        }
    }

    pub fn tolerations(&self) -> &Value {
        self.pod.at("/spec/tolerations")
    }

    pub fn se_linux_options(&self) -> &Value {
        self.pod.at("/spec/securityContext/seLinuxOptions")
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
        spec.retain_keys("/nodeSelector", |key| key != keys::PARKED);
        // These name a node of the source.
        spec.retain_items(&format!("/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"), |term| {
            term["matchFields"].is_null()
        });
        spec.retain_keys(&format!("/affinity/nodeAffinity/{REQUIRED}"), |_| true);
        if self.is_leftover {
            return spec;
        }
        let among_fellows = |term: &Value, fields: &[&str]| {
            let mut translated = Object::from(json!({"labelSelector": fellows}));
            fields.iter().for_each(|field| translated.set(&format!("/{field}"), term[field].clone()));
            selects(&term["labelSelector"], &self.pod).then(|| json!(translated))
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

    /// A pod security context with this pod's user and groups, if it names a user other than root.
    pub fn identity(&self) -> Option<Value> {
        let shared = self.pod.at("/spec/securityContext");
        let containers =
            self.pod.items("/spec/containers").iter().map(|container| &container["securityContext"]);
        let own = containers.chain([shared]).find(|context| context["runAsUser"].as_u64() > Some(0))?;
        let group = if own["runAsGroup"].is_null() { &shared["runAsGroup"] } else { &own["runAsGroup"] };
        Some(json!({
            "runAsUser": own["runAsUser"],
            "runAsGroup": group,
            "fsGroup": shared["fsGroup"],
            "supplementalGroups": shared["supplementalGroups"],
        }))
    }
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

fn selects(selector: &Value, pod: &Object) -> bool {
    let holds = |rule: &Value| {
        let value = pod.label(rule["key"].as_str().unwrap_or_default());
        let is_listed = value
            .is_some_and(|value| rule["values"].as_array().is_some_and(|all| all.contains(&value.into())));
        match rule["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => value.is_some(),
            _ => value.is_none(),
        }
    };
    let mut labels = selector["matchLabels"].as_object().into_iter().flatten();
    selector.is_object()
        && labels.all(|(key, value)| pod.label(key) == value.as_str())
        && selector["matchExpressions"].as_array().into_iter().flatten().all(holds)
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
        let replica = |claim| Consumer::of(claim, &[set(2)]).map(|consumer| consumer.replica);
        assert_eq!(replica("data-db-1"), replica("log-db-1"));
        assert_ne!(replica("data-db-1"), replica("data-db-0"));
        assert_eq!(replica("data-other-0"), None);
    }

    #[test]
    fn only_live_replicas_keep_apart_and_only_from_each_other() {
        let fellows = json!({"matchLabels": {"family": "x"}});
        let apart = |claim| {
            Consumer::of(claim, &[set(2)])
                .unwrap()
                .constraints(&fellows)
                .at(&format!("{ANTI_AFFINITY}/{REQUIRED}"))
                .clone()
        };
        assert_eq!(apart("data-db-1"), json!([{"topologyKey": "zone", "labelSelector": fellows}]));
        assert_eq!(apart("data-db-2"), Value::Null);
    }
}
