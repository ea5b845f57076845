//! A CSI driver that answers as it is told to, and whose volumes a real kubelet can mount.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
pub use tonic::Code;
use tonic::Status;

use super::api::{RUNTIME, Side};
use super::*;
use crate::csi::{self, Field, Fields, Reply};

pub const EXPANDS: u64 = 9;
pub const COUNTS_WRITERS: u64 = 13;
pub const MODIFIES: u64 = 14;
const NODE_EXPANDS: u64 = 3;

#[derive(Clone, Debug)]
pub enum Answer {
    Ok,
    /// Success, with this capacity, and whether a node must follow.
    Grown(u64, bool),
    /// With a message that quotes the request's secrets, as a careless driver's might.
    Refuse(Code),
    /// Until the next script, which then answers.
    Hang,
    Disconnect,
}

/// A call to modify or expand.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub request: Fields,
    is_expansion: bool,
}

pub struct Driver {
    plugin: Arc<Plugin>,
    servers: Mutex<Vec<AbortOnDropHandle<()>>>,
}

struct Plugin {
    name: String,
    side: &'static Side,
    controller: Vec<u64>,
    node: Vec<u64>,
    is_ready: AtomicBool,
    /// By volume. The last answer repeats.
    scripts: Mutex<HashMap<String, VecDeque<Answer>>>,
    rescripted: Notify,
    calls: Mutex<Vec<Call>>,
}

impl Driver {
    /// Not yet listening. It expands on nodes unless its controller can do nothing of use.
    pub fn new(side: &'static Side, name: &str, controller: &[u64]) -> Self {
        let is_useless = controller == [COUNTS_WRITERS];
        let plugin = Plugin {
            name: name.to_owned(),
            side,
            controller: controller.to_vec(),
            node: if is_useless { vec![] } else { vec![NODE_EXPANDS] },
            is_ready: true.into(),
            scripts: Mutex::default(),
            rescripted: Notify::new(),
            calls: Mutex::default(),
        };
        Self { plugin: plugin.into(), servers: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.plugin.name
    }

    /// The socket's directory, as the node sees it.
    pub fn home(&self) -> String {
        self.plugin.home()
    }

    pub fn socket(&self) -> PathBuf {
        self.plugin.outside(&format!("{}/csi.sock", self.home()))
    }

    pub fn files(&self, volume: &str) -> PathBuf {
        let directory = self.plugin.outside(&format!("{}/{volume}", self.home()));
        std::fs::create_dir_all(&directory).unwrap();
        directory
    }

    pub fn start(&self) {
        self.listen(self.socket());
    }

    pub fn stop(&self) {
        for server in self.servers.lock().drain(..) {
            server.abort();
            let _ = RUNTIME.block_on(server);
        }
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.plugin.is_ready.store(is_ready, Ordering::Relaxed);
    }

    /// Returns once the first node's kubelet knows it.
    pub fn register(&self) {
        self.listen(self.registration());
        let node = format!("{}-node", self.plugin.side.context);
        self.plugin.side.cluster().wait("CSINode", &node, |node| {
            items(&node["spec"]["drivers"]).iter().any(|driver| driver["name"] == self.name())
        });
    }

    pub fn script(&self, volume: &str, answers: &[Answer]) {
        self.plugin.scripts.lock().insert(volume.to_owned(), answers.iter().cloned().collect());
        self.plugin.rescripted.notify_waiters();
    }

    pub fn calls(&self, volume: &str) -> Vec<Call> {
        self.plugin.calls.lock().iter().filter(|call| call.request.text(1) == volume).cloned().collect()
    }

    /// The kubelet sends this path, escaped, as the authority. h2 takes escapes only before an `@`.
    fn registration(&self) -> PathBuf {
        self.plugin.outside(&format!("/var/lib/kubelet/plugins_registry/{}@sock", self.name()))
    }

    fn listen(&self, socket: PathBuf) {
        let (plugin, _runtime) = (self.plugin.clone(), RUNTIME.enter());
        self.servers
            .lock()
            .push(csi::serve(&socket, move |method, request| plugin.clone().handle(method, request)));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.registration());
    }
}

impl Plugin {
    fn home(&self) -> String {
        format!("/var/lib/kubelet/plugins/{}", self.name)
    }

    fn outside(&self, path: &str) -> PathBuf {
        format!("{}/{}/root{path}", std::env::var("LAB_STATE").unwrap(), self.side.context).into()
    }

    async fn handle(self: Arc<Self>, method: String, request: Fields) -> Reply {
        let on_node = async |script: String| {
            let side = self.side;
            tokio::task::spawn_blocking(move || side.on_node(&script)).await.unwrap();
            Fields::default()
        };
        let (home, volume) = (self.home(), request.text(1));
        Some(Ok(match method.as_str() {
            "/csi.v1.Identity/Probe" if !self.is_ready.load(Ordering::Relaxed) => {
                Fields::of(1, Fields::default())
            }
            "/csi.v1.Controller/ControllerModifyVolume" => return self.follow_script(request, false).await,
            "/csi.v1.Controller/ControllerExpandVolume" => return self.follow_script(request, true).await,
            "/pluginregistration.Registration/GetInfo" => Fields::of(1, "CSIPlugin")
                .and(2, &*self.name)
                .and(3, &*format!("{home}/csi.sock"))
                .and(4, "1.0.0"),
            "/pluginregistration.Registration/NotifyRegistrationStatus" | "/csi.v1.Node/NodeExpandVolume" => {
                Fields::default()
            }
            "/csi.v1.Node/NodeGetInfo" => Fields::of(1, "node"),
            "/csi.v1.Node/NodePublishVolume" => {
                let (files, target) = (format!("{home}/{volume}"), request.text(4));
                on_node(format!(
                    "mkdir -p {files} {target}; mountpoint -q {target} || mount --bind {files} {target}"
                ))
                .await
            }
            "/csi.v1.Node/NodeUnpublishVolume" => {
                on_node(format!("umount {0}; rmdir {0}; true", request.text(2))).await
            }
            _ => match csi::introduce(&method, &self.name, &self.controller, &self.node) {
                Some(answer) => answer,
                None => return Some(Err(Status::unimplemented(method))),
            },
        }))
    }

    async fn follow_script(&self, request: Fields, is_expansion: bool) -> Reply {
        let call = Call { at: Instant::now(), request, is_expansion };
        let mut answer = self.next_answer(&call);
        self.calls.lock().push(call.clone());
        while let Answer::Hang = answer {
            let rescripted = self.rescripted.notified();
            answer = self.next_answer(&call);
            if let Answer::Hang = answer {
                rescripted.await;
            }
        }
        Some(match answer {
            Answer::Ok if is_expansion => Ok(Fields::of(1, call.size())),
            Answer::Ok => Ok(Fields::default()),
            Answer::Grown(bytes, needs_node) => Ok(Fields::of(1, bytes).and(2, u64::from(needs_node))),
            Answer::Refuse(code) => {
                Err(Status::new(code, format!("the driver says no {:?}", call.secrets())))
            }
            Answer::Hang | Answer::Disconnect => return None,
        })
    }

    fn next_answer(&self, call: &Call) -> Answer {
        match self.scripts.lock().get_mut(&call.request.text(1)) {
            Some(script) if script.len() > 1 => script.pop_front().unwrap(),
            Some(script) => script[0].clone(),
            None => Answer::Ok,
        }
    }
}

impl Call {
    /// The class's `tier`, or the size in GiB.
    pub fn wish(&self) -> String {
        if self.is_expansion { format!("{}Gi", self.size() >> 30) } else { self.parameters()["tier"].clone() }
    }

    pub fn parameters(&self) -> BTreeMap<String, String> {
        map(&self.request, 3)
    }

    pub fn secrets(&self) -> BTreeMap<String, String> {
        map(&self.request, if self.is_expansion { 3 } else { 2 })
    }

    /// The access mode, and the file system and its first flag unless it is a block device.
    pub fn capability(&self) -> (u64, Option<[String; 2]>) {
        let capability = messages(&self.request, 4).remove(0);
        let mount = messages(&capability, 2).pop().map(|mount| [mount.text(1), mount.text(2)]);
        assert_eq!(messages(&capability, 1).len(), usize::from(mount.is_none()));
        (number(&messages(&capability, 3)[0]), mount)
    }

    fn size(&self) -> u64 {
        number(&messages(&self.request, 2)[0])
    }
}

fn messages(fields: &Fields, tag: u32) -> Vec<Fields> {
    let decode = |field: &Field| match field {
        Field::Bytes(bytes) => Fields::decode(&bytes[..]).unwrap(),
        Field::Number(_) => panic!("field {tag} is no message"),
    };
    fields.get(tag).map(decode).collect()
}

fn map(fields: &Fields, tag: u32) -> BTreeMap<String, String> {
    messages(fields, tag).iter().map(|entry| (entry.text(1), entry.text(2))).collect()
}

/// A message's first field.
fn number(fields: &Fields) -> u64 {
    let Some(Field::Number(number)) = fields.get(1).next() else { panic!("no number in {fields:?}") };
    *number
}
