//! Sending containers to another registry.

use serde_json::Value;

use crate::api::{Object, RegistryRewrite};

pub fn is_valid(RegistryRewrite { from, to }: &RegistryRewrite) -> bool {
    [from, to]
        .iter()
        .all(|place| !place.trim_matches('/').is_empty() && !place.contains("://") && !place.contains(' '))
}

/// At any depth, since every kind keeps its pod templates somewhere else.
pub fn rewrite(rewrites: &[RegistryRewrite], object: &mut Object) {
    if rewrites.is_empty() {
        return;
    }
    object.visit_maps(&mut |map| {
        let lists = map.iter_mut().filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"));
        let containers = lists.filter_map(|(_, list)| list.as_array_mut()).flatten();
        for image in containers.filter_map(|container| container.get_mut("image")) {
            if let Some(moved) = image.as_str().and_then(|image| moved(rewrites, image)) {
                *image = Value::String(moved);
            }
        }
    });
}

fn moved(rewrites: &[RegistryRewrite], image: &str) -> Option<String> {
    let is_a_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (host, path) =
        image.split_once('/').filter(|(first, _)| is_a_host(first)).unwrap_or(("docker.io", image));
    let library = if host == "docker.io" && !path.contains('/') { "library/" } else { "" };
    let full = format!("{host}/{library}{path}");
    rewrites.iter().find_map(|RegistryRewrite { from, to }| {
        let rest = full.strip_prefix(from.trim_end_matches('/'))?.strip_prefix('/')?;
        Some(format!("{}/{rest}", to.trim_end_matches('/')))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_matches_by_whole_names_and_short_images_are_dockers() {
        let rewrites = [("old.io/team", "new.io"), ("docker.io", "mirror.io/hub/")]
            .map(|(from, to)| RegistryRewrite { from: from.into(), to: to.into() });
        let cases = [
            ("old.io/team/app:1", Some("new.io/app:1")),
            ("old.io/teams/app", None),
            ("old.io:5000/team/app", None),
            ("nginx:1.2", Some("mirror.io/hub/library/nginx:1.2")),
            ("bitnami/redis@sha256:00", Some("mirror.io/hub/bitnami/redis@sha256:00")),
        ];
        for (image, expected) in cases {
            assert_eq!(moved(&rewrites, image).as_deref(), expected);
        }
    }
}
