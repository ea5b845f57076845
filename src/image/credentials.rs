//! The credentials that Docker or Podman has for a registry.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError as Problem, DockerCredential, get_credential_from_reader};
use oci_client::secrets::RegistryAuth;

use super::error::{ImageError, Result};
use super::name::Name;

/// What `docker login` calls Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// How a helper says that it has none: docker/docker-credential-helpers, credentials/error.go.
const NOT_FOUND: &str = "credentials not found";
/// Azure's registries take an identity token as the password of this user.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub struct Credentials {
    pub file: PathBuf,
    pub secret: RegistryAuth,
}

enum Store {
    Docker(PathBuf),
    /// It may hold a login for a part of a registry.
    Podman(PathBuf),
}

impl Credentials {
    pub fn find(name: &Name) -> Result<Option<Self>> {
        let variable =
            |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        first_of(&stores(variable), name)
    }
}

fn stores(variable: impl Fn(&str) -> Option<PathBuf>) -> Vec<Store> {
    let or_at_home = |name, usual| variable(name).or_else(|| Some(variable("HOME")?.join(usual)));
    let podmans = |directory: PathBuf| directory.join("containers/auth.json");
    let with_no_session = format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw());
    let stores = [
        variable("REGISTRY_AUTH_FILE").map(Store::Podman),
        or_at_home("DOCKER_CONFIG", ".docker").map(|directory| Store::Docker(directory.join("config.json"))),
        Some(Store::Podman(variable("XDG_RUNTIME_DIR").map_or(with_no_session.into(), podmans))),
        or_at_home("XDG_CONFIG_HOME", ".config").map(podmans).map(Store::Podman),
    ];
    stores.into_iter().flatten().collect()
}

fn first_of(stores: &[Store], name: &Name) -> Result<Option<Credentials>> {
    stores.iter().find_map(|store| store.look_up(name).transpose()).transpose()
}

impl Store {
    fn look_up(&self, name: &Name) -> Result<Option<Credentials>> {
        let (Self::Docker(file) | Self::Podman(file)) = self;
        let failure = |cause| ImageError::Credentials { file: file.clone(), host: name.host().into(), cause };
        let contents = match std::fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            // Root's podman keeps that directory to itself.
            Err(_) if file.starts_with("/run/containers") => return Ok(None),
            read => read.map_err(|error| failure(error.to_string()))?,
        };
        if contents.trim_ascii().is_empty() {
            return Ok(None);
        }
        for key in self.keys(name) {
            let (user, password) = match get_credential_from_reader(&*contents, &key) {
                Ok(DockerCredential::UsernamePassword(user, password)) => (user, password),
                Ok(DockerCredential::IdentityToken(token)) => (TOKEN_USER.to_owned(), token),
                Err(Problem::NoCredentialConfigured) => continue,
                Err(Problem::HelperFailure { stdout, .. }) if stdout.contains(NOT_FOUND) => continue,
                Err(problem) => return Err(failure(describe(problem))),
            };
            if !password.is_empty() {
                let secret = RegistryAuth::Basic(user, password);
                return Ok(Some(Credentials { file: file.clone(), secret }));
            }
        }
        Ok(None)
    }

    /// The most particular first.
    fn keys(&self, name: &Name) -> Vec<String> {
        match (self, name.host()) {
            (Self::Docker(_), "docker.io") => vec![DOCKER_HUB.to_owned()],
            (Self::Docker(_), host) => vec![host.to_owned()],
            (Self::Podman(_), host) => {
                let whole = Path::new(host).join(name.repository());
                whole
                    .ancestors()
                    .map(|part| part.display().to_string())
                    .filter(|key| !key.is_empty())
                    .collect()
            }
        }
    }
}

/// Never with what a helper printed, which could be the secret.
fn describe(problem: Problem) -> String {
    match problem {
        Problem::HelperFailure { helper, .. } => format!("its helper, {helper}, failed"),
        Problem::HelperCommunicationError => "the credential helper that it names is not on PATH".to_owned(),
        Problem::MalformedHelperResponse => "its credential helper gave no user and secret".to_owned(),
        Problem::ConfigReadError => "it is not the JSON that a login writes".to_owned(),
        _ => "its entry is damaged".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_file_with_an_entry_gives_its_most_particular_one() {
        let home = tempfile::tempdir().unwrap();
        let write = |file: &str, keys: &[&str]| {
            let entry = |key: &&str| (key.to_string(), json!({"username": key, "password": "secret"}));
            let (path, auths) = (home.path().join(file), serde_json::Map::from_iter(keys.iter().map(entry)));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, json!({"auths": auths}).to_string()).unwrap();
        };
        write(".docker/config.json", &[DOCKER_HUB, "https://a.example"]);
        write("containers/auth.json", &["a.example", "b.example", "b.example/team"]);
        write(".config/containers/auth.json", &["b.example", "c.example:5000"]);
        let stores = stores(|name| ["HOME", "XDG_RUNTIME_DIR"].contains(&name).then(|| home.path().into()));
        let user = |name: &str| match first_of(&stores, &name.parse().unwrap()) {
            Ok(Some(Credentials { secret: RegistryAuth::Basic(user, _), .. })) => user,
            Ok(_) => "nobody".to_owned(),
            Err(error) => error.to_string(),
        };
        for (name, expected) in [
            ("me/drover:1", DOCKER_HUB),
            ("a.example/drover:1", "https://a.example"),
            ("b.example/team/drover:1", "b.example/team"),
            ("b.example/teams/drover:1", "b.example"),
            ("c.example:5000/drover:1", "c.example:5000"),
            ("c.example/drover:1", "nobody"),
        ] {
            assert_eq!(user(name), expected);
        }

        std::fs::write(home.path().join(".docker/config.json"), r#"{"auths": "hunter2"}"#).unwrap();
        let refusal = user("a.example/drover:1");
        assert!(refusal.contains("config.json gives no") && !refusal.contains("hunter2"), "{refusal}");
    }
}
