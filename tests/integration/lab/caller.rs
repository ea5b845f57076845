//! A web server that says which cluster it is on, and a client that keeps calling one.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::*;

/// The addresses of the two clusters' first nodes.
pub const NODES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];

pub type Reply = Result<String, String>;

/// Calls 20 times a second.
pub struct Caller {
    /// In the order in which they came.
    answers: Arc<Mutex<Vec<Reply>>>,
    running: (Sender<()>, JoinHandle<()>),
}

/// A container that answers on port 8080 with its node's address, or at `/name` with its pod's name. When it is told to
/// stop, it first runs `on_stop`.
pub fn server(on_stop: &str) -> Value {
    let script = format!(
        "trap '{on_stop}; exit' TERM; mkdir -p /tmp/www; cd /tmp/www; echo $NODE >index.html; hostname >name; httpd -p 8080; \
         while :; do sleep 1 & wait; done"
    );
    json!({
        "name": "server",
        "image": "lab.local/busybox:1",
        "command": ["sh", "-c", script],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "ports": [{"name": "web", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
    })
}

pub fn node_port_for(app: &str) -> Value {
    json!({"spec": {"type": "NodePort", "selector": {"app": app}, "ports": [{"name": "web", "port": 80, "targetPort": "web"}]}})
}

/// Of a Service at the source.
pub fn node_port(service: &Value) -> String {
    format!("{}:{}", NODES[0], service["spec"]["ports"][0]["nodePort"])
}

pub fn call(address: &str, path: &str) -> Reply {
    let exchange = || {
        let (mut socket, mut reply) = (TcpStream::connect(address)?, String::new());
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        socket.read_to_string(&mut reply).map(|_| reply)
    };
    let reply = exchange().map_err(|error| error.to_string())?;
    let body = reply.split_once("\r\n\r\n").filter(|(head, body)| head.contains(" 200 ") && !body.is_empty());
    body.map(|(_, body)| body.trim().to_owned()).ok_or(reply.clone())
}

impl Caller {
    pub fn start(address: String) -> Self {
        Self::asking(address, "/")
    }

    /// Whether or not the last call has been answered.
    pub fn asking(address: String, path: &'static str) -> Self {
        Self::with(move |_, answers| {
            let address = address.clone();
            Some(thread::spawn(move || {
                // The times tell a call that was under way at a stop from one that was held.
                let (began, now) = (jiff::Timestamp::now(), jiff::Timestamp::now);
                let answer = call(&address, path).map_err(|why| format!("{began:.2} to {:.2}: {why}", now()));
                answers.lock().push(answer);
            }))
        })
    }

    /// One call at a time. Each has its number for a query.
    pub fn in_turn(address: String, path: &'static str) -> Self {
        Self::with(move |number, answers| {
            let answer = call(&address, &format!("{path}?{number}"));
            answers.lock().push(answer);
            None
        })
    }

    fn with(begin: impl Fn(u64, Arc<Mutex<Vec<Reply>>>) -> Option<JoinHandle<()>> + Send + 'static) -> Self {
        let (answers, (stop, stopped)) = (Arc::<Mutex<Vec<_>>>::default(), channel());
        let shared = answers.clone();
        let work = thread::spawn(move || {
            let ticks = (0..).take_while(|_| {
                stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout)
            });
            let calls: Vec<_> = ticks.filter_map(|number| begin(number, shared.clone())).collect();
            calls.into_iter().for_each(|call| call.join().unwrap());
        });
        Self { answers, running: (stop, work) }
    }

    /// Waits for a few more that end with these words.
    #[track_caller]
    pub fn hears(&self, words: &str) {
        let known = self.answers.lock().len();
        let count =
            || self.answers.lock()[known..].iter().flatten().filter(|answer| answer.ends_with(words)).count();
        until(&format!("answers with {words:?}"), || count() >= 5);
    }

    pub fn failures(&self) -> Vec<String> {
        self.answers.lock().iter().filter_map(|answer| answer.clone().err()).collect()
    }

    pub fn stop(self) -> Vec<Reply> {
        drop(self.running.0);
        self.running.1.join().unwrap();
        self.answers.lock().clone()
    }

    /// Who has answered, in order, each once for as long as it went on.
    pub fn answerers(&self) -> Vec<String> {
        let mut all: Vec<_> = self.answers.lock().iter().flatten().cloned().collect();
        all.dedup();
        all
    }
}

impl Place {
    /// Of every kind but pods, which drain.
    pub fn bridge_parts(&self) -> Vec<String> {
        let kinds = ["ConfigMap", "Deployment", "NetworkPolicy", "PodDisruptionBudget", "Secret", "Service"];
        let is_one = |part: &Value| part["metadata"]["labels"]["drover.io/component"] == "bridge";
        let named = |kind| {
            self.list(kind)
                .into_iter()
                .filter(is_one)
                .map(move |part| format!("{kind} {}", text(&part["metadata"]["name"])))
        };
        kinds.into_iter().flat_map(named).collect()
    }

    /// As `drover get bridges` has them.
    pub fn bridges(&self) -> Vec<Value> {
        let listed =
            drover(&format!("get bridges -n {} --context {} -o json", self.namespace, self.side.context))
                .unwrap();
        items(&serde_json::from_str::<Value>(&listed).unwrap()["items"]).to_vec()
    }
}
