//! Schedules, and failing over to what they keep.

mod domains;
mod failover;
mod fencing;
mod kept_movers;
mod rehearsals;
mod schedules;
mod snapshots;
mod staging;

use std::fs;

use crate::lab::*;

const SCHEDULE: &str = "MigrationSchedule";

/// A schedule named after its scene. After its first run, it runs only when it is asked to.
struct Schedule<'a> {
    scene: &'a Scene,
    /// Where it is, and where its copy is.
    here: Place,
    there: Place,
}

impl<'a> Schedule<'a> {
    fn new(scene: &'a Scene, namespace: &str, template: Value) -> Self {
        let (here, there) = (SRC.within(namespace), DST.within(namespace));
        let template = merged(json!({"clusterPair": "dst", "namespaces": [scene.name]}), template);
        let spec = json!({"template": {"spec": template}, "autoSuspend": true});
        scene.discard_later(&there, SCHEDULE, &scene.name);
        scene.create_outside(
            &here,
            SCHEDULE,
            &scene.name,
            json!({"metadata": {"labels": *scene.daemon_label.borrow()}, "spec": spec}),
        );
        Self { scene, here, there }
    }

    fn get(&self) -> Value {
        self.here.get(SCHEDULE, &self.scene.name)
    }

    fn patch(&self, patch: Value) {
        self.here.patch(SCHEDULE, &self.scene.name, patch);
    }

    #[track_caller]
    fn wait(&self, holds: impl Fn(&Value) -> bool) -> Value {
        self.here.wait(SCHEDULE, &self.scene.name, holds)
    }

    #[track_caller]
    fn says(&self, words: &str) -> Value {
        self.wait(|schedule| text(&schedule["status"]["reason"]).contains(words))
    }

    fn runs(&self) -> Vec<Value> {
        let is_its = |run: &Value| {
            annotation(run, "stork.libopenstorage.org/migration-schedule-name") == self.scene.name
        };
        self.here.list("Migration").into_iter().filter(is_its).collect()
    }

    #[track_caller]
    fn run_for(&self, request: &str) -> Run {
        let run = eventually("a run", || {
            self.runs().into_iter().find(|run| annotation(run, "drover.io/run-now") == request)
        });
        Run { place: self.here.clone(), name: text(&run["metadata"]["name"]).to_owned() }
    }

    /// Returns once its first run has succeeded, and the destination knows.
    #[track_caller]
    fn established(self) -> Self {
        self.run_for("").end().succeeded();
        self.there.wait(SCHEDULE, &self.scene.name, |copy| copy["status"]["lastWholeState"].is_string());
        self
    }

    #[track_caller]
    fn run_now(&self) -> Run {
        let request = fastrand::u64(..).to_string();
        self.patch(annotated(json!({}), "drover.io/run-now", &request));
        self.run_for(&request)
    }

    /// `drover failover` or `drover failback`.
    fn act(&self, verb: &str, flags: &str) -> Result<String, String> {
        drover(format!("{verb} {} -n {} --context dst {flags}", self.scene.name, self.there.namespace).trim())
    }
}

/// It holds no Lease, so that it need not wait for another test's.
fn daemon_on_destination(scene: &Scene) -> Daemon {
    Daemon::on_destination(scene, &[("DROVER_LEADER_ELECTION__ENABLED", "false")])
}

/// A daemon on each cluster, and a tenant's pair each way.
fn both_ways(scene: &Scene) -> [Daemon; 2] {
    let daemons = [Daemon::start(scene, &[]), daemon_on_destination(scene)];
    drover(&format!("pair dst --to dst -n {} --both-ways", scene.name)).unwrap();
    daemons
}

fn copy_state(scene: &Scene, claim: &str) -> String {
    annotation(&scene.dst.get(CLAIM, claim), "drover.io/copy-state").to_owned()
}
