//! A chart, and the real Helm to manage its release.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;

pub struct Chart {
    /// `helm` or `helm3`.
    program: &'static str,
    directory: TempDir,
}

impl Chart {
    pub fn new(program: &'static str, template: &str) -> Self {
        let directory = TempDir::new().unwrap();
        fs::create_dir(directory.path().join("templates")).unwrap();
        fs::write(directory.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")
            .unwrap();
        fs::write(directory.path().join("templates/all.yaml"), template).unwrap();
        Self { program, directory }
    }

    pub fn path(&self) -> &str {
        self.directory.path().to_str().unwrap()
    }

    /// In the chart's directory.
    #[track_caller]
    pub fn helm(&self, place: &Place, arguments: &str) -> String {
        let (_calm, mut helm) = (CALM.read_recursive(), Command::new(self.program));
        helm.current_dir(&self.directory).args([
            "--kube-context",
            place.side.context,
            "-n",
            &place.namespace,
        ]);
        output(helm.args(arguments.split(' '))).unwrap()
    }
}
