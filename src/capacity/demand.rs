//! What an object's pods will ask of the scheduler.

use serde_json::Value;

use super::{QuantityError, Resources};

/// Some pods that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub count: u64,
    pub each: Resources,
    pub tolerations: Vec<Value>,
}

/// Pod by pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand(pub Vec<PodSet>);

impl Demand {
    /// Finds pod specs at any depth. Whatever has a `template` multiplies the pods below it.
    pub fn of(object: &Value) -> Result<Self, QuantityError> {
        let (mut sets, mut pending) = (Vec::new(), vec![(&object["spec"], 1u64)]);
        while let Some((value, count)) = pending.pop() {
            match value {
                Value::Object(_) if value["containers"].is_array() => {
                    let tolerations = value["tolerations"].as_array().cloned().unwrap_or_default();
                    sets.push(PodSet { count, each: pod_cost(value)?, tolerations });
                }
                Value::Object(fields) => {
                    let count =
                        count.saturating_mul(if fields.contains_key("template") { copies(value) } else { 1 });
                    pending.extend(fields.values().map(|field| (field, count)));
                }
                Value::Array(items) => pending.extend(items.iter().map(|item| (item, count))),
                _ => {}
            }
        }
        Ok(Self(sets))
    }

    pub fn total(&self) -> Resources {
        self.0.iter().map(|set| set.each.times(set.count)).sum()
    }

    pub fn tolerations(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|set| &set.tolerations)
    }
}

fn copies(spec: &Value) -> u64 {
    let at_once = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or(1);
    at_once.min(spec["completions"].as_u64().unwrap_or(u64::MAX))
}

/// What the scheduler charges for a pod spec: its busiest moment, plus its overhead.
pub fn pod_cost(spec: &Value) -> Result<Resources, QuantityError> {
    let list = |field: &str| spec[field].as_array().into_iter().flatten();
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in list("initContainers") {
        let mut moment = Resources::requested(&container["resources"])?;
        moment.add(&running);
        peak.raise_to(&moment);
        if container["restartPolicy"] == "Always" {
            running = moment;
        }
    }
    for container in list("containers") {
        running.add(&Resources::requested(&container["resources"])?);
    }
    peak.raise_to(&running);
    let mut cost = peak.overridden_by(Resources::parse(&spec["resources"]["requests"])?);
    cost.add(&Resources::parse(&spec["overhead"])?);
    Ok(cost)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asking(cpu: &str, memory: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}})
    }

    fn total(spec: Value) -> String {
        Demand::of(&json!({"spec": spec})).unwrap().total().to_string()
    }

    fn template(cpu: &str, memory: &str) -> Value {
        json!({"spec": {"containers": [asking(cpu, memory)]}})
    }

    #[test]
    fn replicas_and_parallelism_multiply() {
        assert_eq!(
            total(json!({"replicas": 3, "template": template("100m", "32Mi")})),
            "cpu=300m, memory=96Mi"
        );
        let job = |completions| json!({"parallelism": 4, "completions": completions, "template": template("500m", "1Gi")});
        assert_eq!(total(job(10)), "cpu=2, memory=4Gi");
        assert_eq!(total(job(2)), "cpu=1, memory=2Gi");
        assert_eq!(
            total(json!({"jobs": [{"replicas": 3, "template": {"spec": job(10)}}]})),
            "cpu=6, memory=12Gi"
        );
        assert_eq!(total(json!({"replicas": 3})), "");
    }

    #[test]
    fn a_limit_stands_in_for_a_missing_or_zero_request() {
        let only_limits = json!({"resources": {"limits": {"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": 1}}});
        let both = json!({"resources": {"requests": {"cpu": "250m", "memory": 0}, "limits": {"cpu": "1", "memory": "512Mi"}}});
        assert_eq!(
            total(json!({"containers": [only_limits, both]})),
            "cpu=2250m, memory=1536Mi, nvidia.com/gpu=1"
        );
    }

    #[test]
    fn init_containers_and_sidecars_cost_what_the_scheduler_charges() {
        let spec = json!({"initContainers": [asking("2", "256Mi")], "containers": [asking("500m", "1Gi")]});
        assert_eq!(total(json!({"replicas": 2, "template": {"spec": spec}})), "cpu=4, memory=2Gi");
        let mut sidecar = asking("100m", "64Mi");
        sidecar["restartPolicy"] = "Always".into();
        let mut spec = json!({"initContainers": [sidecar, asking("1", "128Mi")], "containers": [asking("500m", "256Mi")]});
        assert_eq!(total(spec.clone()), "cpu=1100m, memory=320Mi");
        spec["overhead"] = json!({"cpu": 0.25});
        assert_eq!(total(spec), "cpu=1350m, memory=320Mi");
    }

    #[test]
    fn an_amount_that_is_no_quantity_is_named() {
        let error = Demand::of(&template("1", "2GB")).unwrap_err().to_string();
        assert!(error.contains("memory, \"2GB\""), "{error}");
    }
}
