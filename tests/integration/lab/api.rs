//! A blocking client for the lab's API servers. It shares no code with Drover.

use std::process::Command;
use std::sync::LazyLock;

use kube::config::KubeConfigOptions;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{annotation, eventually, items, manifest, output, text, until};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static SRC: LazyLock<Side> = LazyLock::new(|| Side::connect("src"));
pub static DST: LazyLock<Side> = LazyLock::new(|| Side::connect("dst"));

/// Held for writing while an API server is being restarted, which these calls would not survive.
pub static CALM: parking_lot::RwLock<()> = parking_lot::RwLock::new(());

const GROUPS: [(&str, &str); 18] = [
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "Deployment StatefulSet ReplicaSet DaemonSet"),
    ("authorization.k8s.io/v1", "SubjectAccessReview"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "Job CronJob"),
    ("coordination.k8s.io/v1", "Lease"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("drover.io/v1alpha1", "MigrationPlan"),
    ("networking.k8s.io/v1", "NetworkPolicy Ingress IngressClass"),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding ClusterRole ClusterRoleBinding"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("workload.codeflare.dev/v1beta1", "AppWrapper"),
    ("storage.k8s.io/v1", "StorageClass VolumeAttributesClass CSIDriver CSINode"),
    (
        "stork.libopenstorage.org/v1alpha1",
        "Migration ClusterPair Rule ApplicationRegistration MigrationSchedule SchedulePolicy NamespacedSchedulePolicy Action \
 ResourceTransformation ClusterDomainsStatus ClusterDomainUpdate",
    ),
    ("snapshot.storage.k8s.io/v1", "VolumeSnapshot"),
];

/// Those that keep something at work, or that a test may list in every namespace. Owners come first.
const LIVELY: &str = "MigrationPlan MigrationSchedule Action Migration ClusterPair AppWrapper HorizontalPodAutoscaler CronJob \
    Job Deployment StatefulSet DaemonSet ReplicaSet Pod Service Ingress VolumeSnapshot PersistentVolumeClaim ConfigMap Secret";

pub struct Side {
    pub context: &'static str,
    pub client: kube::Client,
}

/// A namespace of one cluster, or the cluster itself. Kinds are named as `Secret`, or in full as
/// `example.com/v1/Widget`.
#[derive(Clone)]
pub struct Place {
    pub side: &'static Side,
    pub namespace: String,
}

/// Runs a script in a node when it is dropped, so that a failing test breaks no other.
pub struct Undo(&'static Side, String);

impl Drop for Undo {
    fn drop(&mut self) {
        self.0.on_node(&self.1);
    }
}

impl Side {
    fn connect(context: &'static str) -> Self {
        assert!(std::env::var_os("LAB_STATE").is_some(), "these tests need the lab: use tests/run");
        let options = KubeConfigOptions { context: Some(context.into()), ..Default::default() };
        let client = RUNTIME.block_on(async {
            let mut settings = kube::Config::from_kubeconfig(&options).await.unwrap();
            settings.default_retry = false;
            settings.try_into().unwrap()
        });
        Self { context, client }
    }

    pub fn within(&'static self, namespace: &str) -> Place {
        Place { side: self, namespace: namespace.to_owned() }
    }

    pub fn cluster(&'static self) -> Place {
        self.within("")
    }

    /// Runs a script in its first node.
    #[track_caller]
    pub fn on_node(&self, script: &str) -> String {
        output(Command::new(std::env::var("LAB").unwrap()).args(["node", self.context, "sh", "-c", script]))
            .unwrap()
    }

    /// The files of its first node, with all that is mounted there.
    pub fn node_root(&self) -> std::path::PathBuf {
        let state = std::env::var("LAB_STATE").unwrap();
        let keeper = std::fs::read_to_string(format!("{state}/{}/keeper", self.context)).unwrap();
        let init = output(Command::new("pgrep").arg("--parent").args(keeper.split_whitespace().take(1)));
        format!("/proc/{}/root", init.unwrap().trim()).into()
    }

    /// Adds a rule to its first node's firewall, until the result is dropped.
    pub fn reject(&'static self, rule: &str) -> Undo {
        let iptables =
            |verb| format!("iptables --wait --{verb} {rule} --jump REJECT --reject-with tcp-reset");
        self.change_node(&iptables("insert"), &iptables("delete"))
    }

    /// Stops one of its first node's programs, until the result is dropped.
    pub fn freeze(&'static self, program: &str) -> Undo {
        let file = format!("{}/{}/{program}.pid", std::env::var("LAB_STATE").unwrap(), self.context);
        let pid = std::fs::read_to_string(file).unwrap();
        self.change_node(&format!("kill -STOP {pid}"), &format!("kill -CONT {pid}"))
    }

    pub fn change_node(&'static self, change: &str, undo: &str) -> Undo {
        self.on_node(change);
        Undo(self, undo.to_owned())
    }

    /// The administrator's kubeconfig for this cluster alone.
    pub fn kubeconfig(&self) -> Value {
        let path = format!("{}/{}/kubeconfig", std::env::var("LAB_STATE").unwrap(), self.context);
        serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
    }
}

impl Place {
    fn url(&self, kind: &str) -> String {
        let (version, kind) = identify(kind);
        let plural = plural(kind);
        let scope =
            if self.namespace.is_empty() { String::new() } else { format!("/namespaces/{}", self.namespace) };
        format!("/{}/{version}{scope}/{plural}", if version == "v1" { "api" } else { "apis" })
    }

    fn call(&self, method: &str, url: String, body: &Value) -> Result<Value, (u16, String)> {
        let _calm = CALM.read_recursive();
        let content = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(method).uri(url).header("content-type", content).body(body);
        RUNTIME.block_on(self.side.client.request(request.unwrap())).map_err(|error| match error {
            kube::Error::Api(status) => (status.code, status.message),
            other => panic!("cannot reach {}: {other}", self.side.context),
        })
    }

    pub fn try_create(&self, kind: &str, name: &str, body: Value) -> Result<Value, (u16, String)> {
        self.call("POST", self.url(kind), &manifest(kind, name, body))
    }

    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, body: Value) -> Value {
        self.try_create(kind, name, body).unwrap()
    }

    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        match self.call("GET", format!("{}/{name}", self.url(kind)), &Value::Null) {
            Err((404, _)) => None,
            found => Some(found.unwrap()),
        }
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        let Some(found) = self.find(kind, name) else { panic!("{} has no {kind} {name}", self.side.context) };
        found
    }

    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.find(kind, name).is_some()
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        items(&self.call("GET", self.url(kind), &Value::Null).unwrap()["items"]).to_vec()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind).iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    }

    /// `name` may end in a subresource, such as `/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.call("PATCH", format!("{}/{name}", self.url(kind)), &patch).unwrap()
    }

    /// For an object that may have gone.
    pub fn try_patch(&self, kind: &str, name: &str, patch: Value) {
        let _ = self.call("PATCH", format!("{}/{name}", self.url(kind)), &patch);
    }

    /// Asks for deletion, and does not wait for it.
    pub fn discard(&self, kind: &str, name: &str) {
        let options = json!({"propagationPolicy": "Background"});
        let outcome = self.call("DELETE", format!("{}/{name}", self.url(kind)), &options);
        assert!(matches!(outcome, Ok(_) | Err((404 | 409, _))), "{outcome:?}");
    }

    /// Much cheaper than deleting the namespace, whose controller goes over every kind until the last pod has ended.
    /// `tests/run` does that afterwards.
    pub fn vacate(&self) {
        let labels =
            json!({"metadata": {"labels": {"lab.local/vacated": "true", "lab.local/enforced": null}}});
        if self.call("PATCH", format!("/api/v1/namespaces/{}", self.namespace), &labels).is_err() {
            return;
        }
        for kind in LIVELY.split(' ') {
            let all = format!("{}?fieldSelector=metadata.name!=kube-root-ca.crt", self.url(kind));
            let _ = self.call("DELETE", all, &json!({"propagationPolicy": "Background"}));
        }
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.discard(kind, name);
        until(&format!("{kind} {name} to go"), || !self.has(kind, name));
    }

    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{kind} {name} on {}", self.side.context), || {
            self.find(kind, name).filter(&holds)
        })
    }

    /// The names of the running pods with this `app` label, once there are `count` of them.
    #[track_caller]
    pub fn running(&self, app: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} pods of {app} on {}", self.side.context), || {
            let mut pods = self.list("Pod");
            pods.retain(|pod| pod["metadata"]["labels"]["app"] == app);
            let is_settled =
                pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running");
            is_settled.then(|| pods.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect())
        })
    }

    #[track_caller]
    pub fn exec(&self, pod: &str, container: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "-c", container, "--", "sh", "-c", script]).unwrap()
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let _calm = CALM.read_recursive();
        output(
            Command::new("kubectl")
                .args(["--context", self.side.context, "-n", &self.namespace])
                .args(arguments),
        )
    }

    /// Runs a command of kubectl's, such as `apply --server-side`, on a manifest.
    pub fn submit(&self, command: &str, manifest: &Value) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest.to_string()).unwrap();
        self.kubectl(
            &command.split(' ').chain(["--filename", file.path().to_str().unwrap()]).collect::<Vec<_>>(),
        )
    }

    /// The messages of the events about the object of this name.
    pub fn events(&self, name: &str) -> String {
        let events = self.list("Event").into_iter().filter(|event| event["involvedObject"]["name"] == name);
        events
            .map(|event| {
                format!("{} {}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
            })
            .collect()
    }

    /// Where the files of a claim are, once it is bound.
    pub fn volume(&self, claim: &str) -> std::path::PathBuf {
        let claim = self.wait("PersistentVolumeClaim", claim, |claim| claim["status"]["phase"] == "Bound");
        let (state, volume) = (std::env::var("LAB_STATE").unwrap(), text(&claim["spec"]["volumeName"]));
        let second =
            if annotation(&claim, "volume.kubernetes.io/selected-node").ends_with("-2") { "-2" } else { "" };
        format!("{state}/{}{second}/root/var/lib/volumes/{volume}", self.side.context).into()
    }

    /// The mover pod here, once it is running.
    #[track_caller]
    pub fn mover(&self) -> Value {
        let is_at_work = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        eventually("a mover", || self.movers().into_iter().find(is_at_work))
    }

    pub fn movers(&self) -> Vec<Value> {
        let all = ["Pod", "Service", "Secret"].into_iter().flat_map(|kind| self.list(kind));
        all.filter(|object| object["metadata"]["labels"]["drover.io/component"] == "mover").collect()
    }
}

pub fn identify(kind: &str) -> (&str, &str) {
    let group = GROUPS.iter().find(|(_, kinds)| kinds.split(' ').any(|known| known == kind));
    kind.rsplit_once('/').unwrap_or((group.map_or("v1", |(version, _)| version), kind))
}

pub fn plural(kind: &str) -> String {
    match kind.to_lowercase() {
        name if ["endpoints", "mongodbcommunity"].contains(&&*name) => name,
        name if name.ends_with('s') || name.ends_with("ch") => name + "es",
        name if name.ends_with("cy") => name.replace("cy", "cies"),
        name => name + "s",
    }
}
