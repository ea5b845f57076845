//! An application whose data shows whether the promises were kept.

use std::fs;

use crate::lab::*;

/// Each line has the machine's uptime, which both clusters share, and the node's address.
const WRITER: &str = "trap exit TERM; while :; do
    [ -e /tmp/held ] || { read now _ </proc/uptime; echo $now $NODE >>/data/log; }; sleep 0.3 & wait; done";
const NODES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];
const MAPS: usize = 7;

pub struct Ledger<'a> {
    scene: &'a Scene,
    archive: Vec<u8>,
    /// The source's log, when it was last read.
    so_far: String,
    /// The same, when the scenario began.
    at_first: String,
}

impl<'a> Ledger<'a> {
    pub fn open(scene: &'a Scene) -> Self {
        let archive = noise(3 << 20);
        scene.claim_with("data", &[("archive", &archive), ("log", b""), ("ruled", b"")]);
        scene.maps(MAPS);
        let mut pod = merged(pod_on("db", "data"), json!({"spec": {"terminationGracePeriodSeconds": 30}}));
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", WRITER]);
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]);
        scene.src.create("Deployment", "db", workload(1, pod));
        let hold = json!({"type": "command", "background": true, "value": "touch /tmp/held /tmp/frozen; echo >>/data/ruled; ${WAIT_CMD}; rm /tmp/held"});
        let thaw = json!({"type": "command", "value": "rm -f /tmp/frozen"});
        for (name, action) in [("pre", hold), ("post", thaw)] {
            scene.src.create(
                "Rule",
                name,
                json!({"rules": [{"podSelector": {"app": "db"}, "actions": [action]}]}),
            );
        }
        scene.src.running("db", 1);
        Self { scene, archive, so_far: String::new(), at_first: String::new() }
    }

    pub fn begin(&mut self) {
        until("a first write", || !log(&self.scene.src).is_empty());
        fs::write(self.scene.src.volume("data").join("ruled"), "").unwrap();
        self.check_source();
        self.at_first = self.so_far.clone();
    }

    /// The source's data is never lost or altered.
    fn check_source(&mut self) {
        let (volume, log) = (self.scene.src.volume("data"), log(&self.scene.src));
        assert!(
            fs::read(volume.join("archive")).unwrap() == self.archive
                && fs::read_dir(volume).unwrap().count() == 3
        );
        assert!(log.starts_with(&self.so_far) && log.lines().all(|line| line.ends_with(NODES[0])), "{log}");
        self.so_far = log;
    }

    /// That side runs, with no rule holding it, and the other does not. The two never ran together.
    pub fn check_runs_only_on(&mut self, side: usize) {
        let [active, idle] = [side, 1 - side].map(|side| [&self.scene.src, &self.scene.dst][side]);
        let pod = active.running("db", 1).remove(0);
        assert_eq!(
            active.exec(&pod, "main", "for mark in held frozen; do [ ! -e /tmp/$mark ] || echo $mark; done"),
            ""
        );
        assert!(idle.find("Deployment", "db").is_none_or(|db| db["spec"]["replicas"] == 0));
        let length = log(active).len();
        until("a write", || log(active).len() > length);
        self.check_source();

        if !self.scene.dst.has(CLAIM, "data") {
            return;
        }
        let there = log(&self.scene.dst);
        let first_there = there.lines().find(|line| line.ends_with(NODES[1]));
        assert_eq!(first_there.is_some(), side == 1, "{there}");
        if let Some(first) = first_there {
            let moment = |line: &str| line.split(' ').next().unwrap().parse::<f64>().unwrap();
            assert!(
                there.starts_with(&(self.so_far.clone() + first)),
                "writes were lost:\n{}\n{there}",
                self.so_far
            );
            assert!(self.so_far.lines().all(|line| moment(line) < moment(first)));
        }
    }

    /// Success means complete.
    pub fn check_copy(&self) {
        let there = &self.scene.dst;
        assert!(
            fs::read(there.volume("data").join("archive")).unwrap() == self.archive
                && there.has("Deployment", "db")
        );
        assert_eq!(annotation(&there.get(CLAIM, "data"), "drover.io/copy-state"), "Complete");
        assert_eq!(there.names("ConfigMap").iter().filter(|name| name.starts_with("map-")).count(), MAPS);
        assert_ne!(
            fs::read(there.volume("data").join("ruled")).unwrap(),
            b"",
            "it is from before the pre rule"
        );
        let (copy, original) = (log(there), log(&self.scene.src));
        assert!(copy.starts_with(&self.at_first), "{}\n{copy}", self.at_first);
        assert!(copy.starts_with(&original) || original.starts_with(&copy), "{original}\n{copy}");
    }
}

fn log(place: &Place) -> String {
    fs::read_to_string(place.volume("data").join("log")).unwrap_or_default()
}
