//! Every manifest in the manual, against the real API server.

use std::fs;
use std::process::Command;

use crate::lab::*;

/// The server keeps a spec's unknown fields, so that the daemon can name them.
fn unknown_fields(value: &Value, schema: &Value) -> Vec<String> {
    let listed = items(value).iter().flat_map(|item| unknown_fields(item, &schema["items"]));
    let fields = value.as_object().into_iter().flatten().filter(|_| schema["properties"].is_object());
    let named = fields.flat_map(|(name, field)| match &schema["properties"][name] {
        Value::Null if !["apiVersion", "kind", "metadata"].contains(&name.as_str()) => vec![name.clone()],
        schema => unknown_fields(field, schema),
    });
    listed.chain(named).collect()
}

#[test]
fn the_manuals_manifests_are_accepted_and_so_are_its_helm_values() {
    let (scene, file) = (Scene::new("examples"), tempfile::NamedTempFile::new().unwrap());
    let pages = fs::read_dir(project("docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .chain([project("README.md").into()]);
    let manual: String = pages.filter_map(|page| fs::read_to_string(page).ok()).collect();
    let (crds, mut count) = (SRC.cluster().list(CRD), 0);
    for block in manual.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        for mut document in serde_saphyr::from_multiple::<Value>(block).unwrap() {
            if block.starts_with("# values.yaml") {
                fs::write(&file, block).unwrap();
                output(
                    Command::new("helm")
                        .args(["template", &project("deploy/chart"), "--values"])
                        .arg(file.path()),
                )
                .unwrap();
            } else if document["kind"] != "Kustomization" {
                assert!(
                    document["kind"].is_string(),
                    "an example must be a whole object, so that it can be checked: {block}"
                );
                document["metadata"]["namespace"] = scene.name.clone().into();
                fs::write(&file, document.to_string()).unwrap();
                let flags = ["create", "--dry-run=server", "--validate=strict", "--filename"];
                output(Command::new("kubectl").args(flags).arg(file.path())).unwrap();
                let crd = crds
                    .iter()
                    .find(|crd| crd["spec"]["names"]["kind"] == document["kind"])
                    .unwrap_or(&Value::Null);
                assert_eq!(
                    unknown_fields(&document, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]),
                    [""; 0]
                );
                count += 1;
            }
        }
    }
    assert!(count >= 8);
}
