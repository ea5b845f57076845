//! An application whose data shows whether the promises were kept.

use std::fs;

use crate::lab::*;

/// Each line has the machine's uptime, which both clusters share, and the node's address.
const WRITER: &str = "trap exit TERM; while :; do
    [ -e /tmp/held ] || { read now _ </proc/uptime; echo $now $NODE >>/data/log; }; sleep 0.3 & wait; done";
const MAPS: usize = 7;

pub struct Ledger<'a> {
    scene: &'a Scene,
    archive: Vec<u8>,
    /// The side that ran when the scenario began, and then the other.
    sides: [usize; 2],
    /// Whether it is stopped before the other starts, and all that it wrote goes across.
    is_orderly: bool,
    /// Its log, when that was last read.
    so_far: String,
    /// The same, when the scenario began.
    at_first: String,
    /// At the source's node port, if that is to be bridged.
    caller: Option<Caller>,
}

impl<'a> Ledger<'a> {
    pub fn open(scene: &'a Scene, is_called: bool) -> Self {
        let archive = noise(3 << 20);
        scene.claim_with("data", &[("archive", &archive), ("log", b""), ("ruled", b"")]);
        scene.maps(MAPS);
        let mut pod = merged(pod_on("db", "data"), json!({"spec": {"terminationGracePeriodSeconds": 30}}));
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", WRITER]);
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]);
        pod["spec"]["containers"].as_array_mut().unwrap().extend(is_called.then(|| server(":")));
        let service = is_called.then(|| scene.src.create("Service", "db", node_port_for("db")));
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
        Self {
            scene,
            archive,
            sides: [0, 1],
            is_orderly: true,
            so_far: String::new(),
            at_first: String::new(),
            caller: service.map(|service| Caller::in_turn(node_port(&service), "/")),
        }
    }

    /// Also changes one object and deletes another, on the `active` side.
    pub fn begin(&mut self, active: usize, is_orderly: bool) {
        (self.sides, self.is_orderly) = ([active, 1 - active], is_orderly);
        let [source, _] = self.places();
        until("a first write", || log(source).ends_with(&format!("{}\n", NODES[active])));
        if active == 0 && is_orderly {
            fs::write(source.volume("data").join("ruled"), "").unwrap();
        }
        source.patch("ConfigMap", "map-0", data("changed"));
        source.delete("ConfigMap", "map-1");
        self.at_first = log(source);
        self.so_far = self.at_first.clone();
    }

    fn places(&self) -> [&'a Place; 2] {
        self.sides.map(|side| [&self.scene.src, &self.scene.dst][side])
    }

    /// The source's data is never lost or altered.
    fn check_source(&mut self) {
        let [source, _] = self.places();
        let (volume, log) = (source.volume("data"), log(source));
        assert!(
            fs::read(volume.join("archive")).unwrap() == self.archive
                && fs::read_dir(volume).unwrap().count() == 3
        );
        let is_its_own = |line: &str| line.ends_with(NODES[self.sides[0]]);
        assert!(log.starts_with(&self.so_far) && log[self.at_first.len()..].lines().all(is_its_own), "{log}");
        self.so_far = log;
    }

    /// One side runs, with no rule holding it, and the other does not. The two never ran together.
    pub fn check_runs(&mut self, has_moved: bool) {
        let [source, destination] = self.places();
        let [active, idle] = if has_moved { [destination, source] } else { [source, destination] };
        let pod = active.running("db", 1).remove(0);
        assert_eq!(
            active.exec(&pod, "main", "for mark in held frozen; do [ ! -e /tmp/$mark ] || echo $mark; done"),
            ""
        );
        assert!(idle.find("Deployment", "db").is_none_or(|db| db["spec"]["replicas"] == 0));
        let runs =
            |place: &Place| place.find("Deployment", "new").is_some_and(|new| new["spec"]["replicas"] == 1);
        assert!(!(runs(source) && runs(destination)));
        let length = log(active).len();
        until("a write", || log(active).len() > length);
        self.check_source();
        if let Some(caller) = &self.caller {
            caller.hears(NODES[usize::from(has_moved)]);
            assert_eq!(
                caller.answerers(),
                NODES[..=usize::from(has_moved)],
                "a call has passed the writer by"
            );
        }

        if !destination.has(CLAIM, "data") {
            return;
        }
        let (there, moment) =
            (log(destination), |line: &str| line.split(' ').next().unwrap().parse::<f64>().unwrap());
        let began = self.at_first.lines().last().map(moment);
        let first_there =
            there.lines().find(|line| line.ends_with(NODES[self.sides[1]]) && Some(moment(line)) > began);
        assert_eq!(first_there.is_some(), has_moved, "{there}");
        if let Some(first) = first_there.filter(|_| self.is_orderly) {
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
        let [source, there] = self.places();
        assert!(
            fs::read(there.volume("data").join("archive")).unwrap() == self.archive
                && there.has("Deployment", "db")
        );
        assert_eq!(annotation(&there.get(CLAIM, "data"), "drover.io/copy-state"), "Complete");
        assert_ne!(
            fs::read(there.volume("data").join("ruled")).unwrap(),
            b"",
            "it is from before the pre rule"
        );
        let maps = there.names("ConfigMap").iter().filter(|name| name.starts_with("map-")).count();
        let objects = (maps, there.get("ConfigMap", "map-0")["data"]["key"] == "changed");
        assert_eq!(objects, if self.is_orderly { (MAPS - 1, true) } else { (MAPS, false) });
        let (copy, original) = (log(there), log(source));
        if self.is_orderly {
            assert!(copy.starts_with(&self.at_first), "{}\n{copy}", self.at_first);
            assert!(copy.starts_with(&original) || original.starts_with(&copy), "{original}\n{copy}");
        }
    }
}

fn log(place: &Place) -> String {
    fs::read_to_string(place.volume("data").join("log")).unwrap_or_default()
}
