//! What `drover plan` says.

use std::collections::BTreeSet;
use std::process::Command;

use super::*;

pub struct Plan {
    pub code: i32,
    pub report: Value,
}

pub fn plan(scene: &Scene, flags: &str) -> Plan {
    let arguments = format!("plan {} -p dst -n {ADMIN} -o json {flags}", scene.name);
    let output = Command::new(DROVER).args(arguments.split_whitespace()).output().unwrap();
    let report = serde_json::from_slice(&output.stdout);
    let report = report.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    Plan { code: output.status.code().unwrap(), report }
}

impl Plan {
    #[track_caller]
    pub fn finds(&self, severity: &str, check: &str, words: &[&str]) -> &Self {
        let is_it = |finding: &Value| {
            let text = finding.to_string();
            finding["severity"] == severity
                && finding["check"] == check
                && words.iter().all(|word| text.contains(word))
        };
        assert!(
            items(&self.report["findings"]).iter().any(is_it),
            "no {check} with {words:?}: {:#}",
            self.report
        );
        self
    }

    /// What it says beside one object, given as `Kind name`.
    #[track_caller]
    pub fn remarks(&self, object: &str, words: &[&str]) -> &Self {
        let (kind, name) = object.split_once(' ').unwrap();
        let is_it = |change: &&Value| {
            let object = text(&change["object"]);
            object.starts_with(&format!("{kind} ")) && object.ends_with(&format!("/{name}"))
        };
        let change = items(&self.report["changes"]).iter().find(is_it);
        assert_mentions(change.map_or("", |change| text(&change["reason"])), words);
        self
    }

    /// As `Action name`.
    pub fn changes(&self) -> Vec<String> {
        let name = |change: &Value| text(&change["object"]).rsplit('/').next().unwrap().to_owned();
        items(&self.report["changes"])
            .iter()
            .map(|change| format!("{} {}", text(&change["action"]), name(change)))
            .collect()
    }

    pub fn writes(&self) -> BTreeSet<String> {
        let writes =
            |change: &String| ["Create", "Update", "Purge"].iter().any(|verb| change.starts_with(verb));
        self.changes().into_iter().filter(writes).collect()
    }
}
