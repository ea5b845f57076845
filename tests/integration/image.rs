//! `drover image`, with a real registry and real runtimes.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::lab::*;

const PASSWORD: &str = "open-sesame";
/// That of the user `me`, in bcrypt.
const HTPASSWD: &str = "me:$2b$04$gq67jKi7lJeSLGCtV1fSQ.xAu8HIMe395vPBWq5cAP6TxK2DcxZDC";

/// It wants a password. It is on the loopback, which the source's first node shares with the tests.
struct Registry {
    process: Child,
    host: String,
    /// Also the home of its user.
    home: TempDir,
}

impl Registry {
    fn start(scheme: &str) -> Self {
        let (home, host) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": home.path().join("images")}},
            "auth": {"htpasswd": {"realm": "lab", "path": "htpasswd"}},
            "http": {"addr": host},
        });
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        if scheme == "https" {
            config["http"]["tls"] = json!({"certificate": "ca.pem", "key": "key.pem"});
        }
        let files = [
            ("config.yaml", config.to_string()),
            ("htpasswd", HTPASSWD.to_owned()),
            ("ca.pem", own.cert.pem()),
            ("key.pem", own.signing_key.serialize_pem()),
        ];
        files.iter().for_each(|(name, contents)| fs::write(home.path().join(name), contents).unwrap());
        let mut command = Command::new("docker-registry");
        command.args(["serve", "config.yaml"]).current_dir(&home).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = Self { process: command.spawn().unwrap(), host, home };
        until("the registry", || std::net::TcpStream::connect(&registry.host).is_ok());
        registry
    }

    fn login(&self, password: &str) -> Value {
        json!({"auths": {&self.host: {"username": "me", "password": password}}})
    }

    fn write(&self, file: &str, contents: impl ToString) {
        let path = self.home.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents.to_string()).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a script as its user, who has no other credentials. `$REF` is a name in this registry.
    fn shell(&self, script: &str) -> Result<String, String> {
        let (home, mut shell) = (self.home.path(), Command::new("bash"));
        let programs = Path::new(DROVER).parent().unwrap();
        shell.args(["-c", script]).current_dir(home).env_clear();
        shell.env("PATH", format!("{}:{}:/usr/bin:/bin", home.display(), programs.display()));
        shell.env("HOME", home).env("XDG_RUNTIME_DIR", home).env("REF", format!("{}/drover:1", self.host));
        let outcome = output(&mut shell);
        assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
        outcome
    }

    #[track_caller]
    fn report(&self, script: &str) -> Value {
        let printed = self.shell(&format!("{script} -o json")).unwrap();
        serde_json::Deserializer::from_str(&printed).into_iter().next().unwrap().unwrap()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The regular files of a tar.
fn unpack(archive: impl Read) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(archive);
    let files =
        archive.entries().unwrap().map(Result::unwrap).filter(|one| one.header().entry_type().is_file());
    let read = |mut file: tar::Entry<_>| {
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).unwrap();
        (file.path().unwrap().display().to_string(), contents)
    };
    files.map(read).collect()
}

#[test]
fn a_cutover_says_that_its_image_is_missing_and_goes_on_once_that_is_pushed_or_loaded() {
    let (scene, registry) = (Scene::new("image"), Registry::start("http"));
    let saved = registry.report("drover image save drover.tar --tag $REF");
    let (image, archive) = (text(&saved["moverImage"]), registry.home.path().join("drover.tar"));
    // The destination cannot reach the registry, so the source alone pulls.
    DST.on_node(&format!("ctr --namespace k8s.io images import {}", archive.display()));
    let login = registry.login(PASSWORD);
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login.to_string()}});
    scene.src.create("Secret", "registry", secret);
    scene.claim_with("data", &[("file", b"kept")]);
    scene.src.create(
        "Deployment",
        "web",
        workload(1, merged(pod("web"), json!({"spec": {"containers": [server(":")]}}))),
    );
    let address = node_port(&scene.src.create("Service", "web", node_port_for("web")));
    until("the site", || call(&address, "/").is_ok());

    let flags = format!("--local --to dst --cutover --bridge --mover-image {image}");
    let mut run = Daemon::command_with(
        &format!("migrate {} {flags}", scene.name),
        &[("DROVER_MOVER__IMAGE_PULL_SECRETS", "registry"), ("DROVER_TIMEOUTS__MOVER_START", "10m")],
    );
    until("word of the pull", || run.log().contains("drover image push"));
    assert_mentions(&run.log(), &["Waiting for a relay on the source", "cannot be pulled", "not found"]);
    registry.write(".docker/config.json", login);
    assert_mentions(
        &registry.shell("drover image push $REF --plain-http").unwrap(),
        &["Pushed", &format!("--mover-image {image}@{}", text(&saved["digest"]))],
    );

    assert!(run.exit().success());
    assert_mentions(run.log().split("`drover retire").last().unwrap(), &["--mover-image", image]);
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
    // The exit finds its Service by name.
    until("the bridge", || call(&address, "/").as_deref() == Ok(NODES[1]));
    for side in [&SRC, &DST] {
        side.on_node(&format!("ctr --namespace k8s.io images remove {image}"));
    }
}

#[test]
fn a_pull_that_keeps_failing_ends_the_run_before_its_mover_is_late() {
    let scene = Scene::new("unpulled");
    scene.claim_with("data", &[]);
    let arguments = format!("migrate {} --local --to dst --mover-image 127.0.0.1:1/absent:1", scene.name);
    let (start, mut run) =
        (Instant::now(), Daemon::command_with(&arguments, &[("DROVER_TIMEOUTS__MOVER_START", "40s")]));
    assert!(!run.exit().success() && start.elapsed() < Duration::from_secs(40));
    assert_mentions(&run.log(), &["Waiting for the mover", "did not start", "refused", "drover image push"]);
    scene.assert_no_movers();
}

#[test]
fn a_push_needs_trust_and_a_password_and_moves_no_tag_unasked() {
    let registry = Registry::start("https");
    let push = "drover image push $REF --ca-file ca.pem";
    let refuses = |script: &str, words: &[&str]| assert_mentions(&registry.shell(script).unwrap_err(), words);
    refuses("drover image push $REF", &["certificate", "--ca-file"]);
    refuses("drover image push $REF --ca-file key.pem", &["key.pem holds no certificate"]);
    refuses(push, &["wants credentials", "docker login"]);
    registry.write("containers/auth.json", registry.login("wrong"));
    refuses(push, &["refused the credentials from", "auth.json"]);

    let push = format!("DOCKER_CONFIG=elsewhere {push}");
    registry.write("elsewhere/config.json", json!({"credHelpers": {&registry.host: "lab"}}));
    refuses(&push, &["config.json", "not on PATH"]);
    let helper =
        format!("#!/bin/sh\ncat >/dev/null; echo '{}'", json!({"Username": "me", "Secret": PASSWORD}));
    registry.write("docker-credential-lab", format!("{helper}; exit 1"));
    refuses(&push, &["docker-credential-lab, failed"]);
    registry.write("docker-credential-lab", helper);

    // Another build, whose file has gone by the time that it runs.
    let other = format!("cp {DROVER} other; echo >>other; exec 3<other; rm other");
    let first = registry.report(&format!("{other}; {}", push.replace("drover", "/proc/self/fd/3")));
    refuses(&push, &["already another image", text(&first["digest"]), "--force"]);
    let second = registry.report(&format!("{push} --force"));
    assert_ne!(first["digest"], second["digest"]);
    assert_mentions(&registry.shell(&push).unwrap(), &["already has", text(&second["moverImage"])]);
}

#[test]
fn a_saved_image_holds_nothing_of_this_machine_and_a_failed_save_keeps_the_last() {
    let directory = TempDir::new().unwrap();
    let save = |before: &str, file: &str| {
        let script = format!("{before} {DROVER} image save {file} --tag drover:1");
        output(Command::new("bash").args(["-c", &script]).current_dir(&directory))
    };
    let read = || fs::read(directory.path().join("drover.tar")).unwrap();
    assert_mentions(
        &save("LD_PRELOAD=libz.so.1 SSL_CERT_FILE=absent", "drover.tar").unwrap(),
        &["images import drover.tar", "--mover-image docker.io/library/drover:1"],
    );
    let archive = read();
    assert_mentions(
        &save("trap '' XFSZ; ulimit -f 100;", "drover.tar").unwrap_err(),
        &["cannot write", "drover.tar"],
    );
    assert!(read() == archive && fs::read_dir(&directory).unwrap().count() == 1);
    assert_mentions(&save("", "absent/drover.tar").unwrap_err(), &["absent/drover.tar: No such file"]);
    assert_mentions(&save("mkfifo pipe;", "pipe").unwrap_err(), &["not a regular file"]);
    assert_mentions(
        &save("$(ldd /bin/sh | grep -o '/lib.*/ld-[^ ]*')", "other.tar").unwrap_err(),
        &["run drover itself"],
    );
    save("chmod 600 drover.tar;", "drover.tar").unwrap();
    assert_eq!(
        fs::metadata(directory.path().join("drover.tar")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let parts = unpack(&*archive);
    let parse = |path: &str| serde_json::from_slice::<Value>(&parts[path]).unwrap();
    let manifest = parse("manifest.json")[0].take();
    let config = parse(text(&manifest["Config"]))["config"].take();
    assert_eq!([&config["User"], &config["Cmd"]], [&json!("65532:65532"), &json!(["drover", "daemon"])]);
    let mut files = unpack(flate2::read::GzDecoder::new(&*parts[text(&manifest["Layers"][0])]));
    assert!(files["usr/local/bin/drover"] == fs::read(DROVER).unwrap());
    let roots = pem::parse_many(&files["etc/ssl/certs/ca-certificates.crt"]).unwrap();
    let mozillas = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| &**root);
    assert!(roots.iter().map(pem::Pem::contents).eq(mozillas));
    files.retain(|path, _| !path.contains(".so") || path.contains("libz"));
    assert_eq!(
        Vec::from_iter(files.keys()),
        ["etc/nsswitch.conf", "etc/ssl/certs/ca-certificates.crt", "usr/local/bin/drover"]
    );
}
