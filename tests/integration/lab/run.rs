//! A Migration, and what its status says.

use super::*;

pub struct Run {
    pub place: Place,
    pub name: String,
}

/// The status of a Migration that has ended.
pub struct Ended(pub Value);

impl Run {
    pub fn status(&self) -> Value {
        self.place.get("Migration", &self.name)["status"].clone()
    }

    #[track_caller]
    pub fn wait(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let is_decided =
            |migration: &Value| holds(&migration["status"]) || migration["status"]["stage"] == "Final";
        let status = self.place.wait("Migration", &self.name, is_decided)["status"].clone();
        assert!(holds(&status), "it ended first: {status:#}");
        status
    }

    /// Returns once the first volume's pass has got past so many bytes.
    #[track_caller]
    pub fn wait_for_bytes(&self, bytes: u64) -> Value {
        self.wait(|status| status["volumes"][0]["bytesSent"].as_u64() > Some(bytes))
    }

    #[track_caller]
    pub fn end(&self) -> Ended {
        Ended(self.wait(|status| status["stage"] == "Final"))
    }

    #[track_caller]
    pub fn cancel(&self) {
        self.place.delete("Migration", &self.name);
    }
}

impl Ended {
    #[track_caller]
    fn is(self, state: &str, condition: &str, words: &[&str]) -> Self {
        assert!(self.0["status"] == state, "expected {state}: {:#}", self.0);
        assert_eq!(
            [&self.0["conditions"][0]["type"], &self.0["conditions"][0]["status"]],
            [condition, "True"]
        );
        assert_mentions(text(&self.0["reason"]), words);
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(
            self.count("numOfMigratedResources"),
            self.count("totalNumberOfResources"),
            "{:#}",
            self.0
        );
        self.is("Successful", "Complete", &[])
    }

    #[track_caller]
    pub fn failed(self, words: &[&str]) -> Self {
        self.is("Failed", "Failed", words)
    }

    #[track_caller]
    pub fn torn(self, words: &[&str]) -> Self {
        assert_eq!(
            [&self.volume()["status"], &self.volume()["consistency"]],
            ["PartialSuccess", "Live"],
            "{:#}",
            self.0
        );
        self.is("PartialSuccess", "Failed", words)
    }

    /// Exactly these objects, each as `Kind/name`, failed.
    #[track_caller]
    pub fn failed_only(self, objects: &[&str]) -> Self {
        assert_eq!(self.with_status("Failed"), objects, "{:#}", self.0);
        self.is("PartialSuccess", "Failed", &[])
    }

    pub fn count(&self, field: &str) -> u64 {
        self.0["summary"][field].as_u64().unwrap()
    }

    /// As `Kind/name`, in order.
    pub fn with_status(&self, state: &str) -> Vec<String> {
        let entries = items(&self.0["resources"]).iter().filter(|entry| entry["status"] == state);
        let mut names: Vec<_> = entries.map(label).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn says(self, object: &str, words: &[&str]) -> Self {
        let entry = items(&self.0["resources"]).iter().find(|entry| label(entry) == object);
        assert!(entry.is_some(), "no entry for {object}: {:#}", self.0);
        assert_mentions(text(&entry.unwrap()["reason"]), words);
        self
    }

    pub fn volume(&self) -> &Value {
        &self.0["volumes"][0]
    }
}

fn label(entry: &Value) -> String {
    format!("{}/{}", text(&entry["kind"]), text(&entry["name"]))
}
