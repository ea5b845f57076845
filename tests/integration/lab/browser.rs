//! A real browser, through WebDriver: Chromium, or WebKit if `LAB_BROWSER` says so.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, kill_process};

use super::*;

pub struct Browser {
    /// The driver, and any display that it needs.
    processes: Vec<Child>,
    session: String,
}

fn is_webkit() -> bool {
    std::env::var("LAB_BROWSER").is_ok_and(|name| name == "webkit")
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let port = free_port();
        let mut browser = Self { processes: Vec::new(), session: format!("http://127.0.0.1:{port}/session") };
        let (mut driver, wanted) = if is_webkit() { browser.webkit() } else { chromium() };
        browser.processes.push(driver.arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap());
        until("the driver", || fetch(&format!("http://127.0.0.1:{port}/status"), &[]).is_ok());
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("{}/{}", browser.session, text(&session["sessionId"]));
        browser.send("/url", json!({"url": url}));
        browser
    }

    /// It has no headless mode.
    fn webkit(&mut self) -> (Command, Value) {
        let mut display =
            Command::new("Xvfb").args(["-displayfd", "1"]).stdout(Stdio::piped()).spawn().unwrap();
        let number = BufReader::new(display.stdout.take().unwrap()).lines().next();
        self.processes.push(display);
        let mut driver = Command::new("WebKitWebDriver");
        driver.env("DISPLAY", format!(":{}", number.unwrap().unwrap())).env("GDK_BACKEND", "x11");
        (driver, json!({}))
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        let answer = fetch(&format!("{}{command}", self.session), &["--data", &body.to_string()]).unwrap();
        answer.parse::<Value>().unwrap()["value"].take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// All that a person would see, once it has these words.
    #[track_caller]
    pub fn shows(&self, words: &[&str]) -> String {
        let read = || text(&self.evaluate("document.body.innerText")).to_owned();
        eventually(&format!("{words:?}"), || {
            Some(read()).filter(|page| words.iter().all(|word| page.contains(word)))
        })
    }

    /// Only Chromium's driver gives the console away.
    #[track_caller]
    pub fn assert_quiet_console(&self) {
        if !is_webkit() {
            assert_eq!(self.send("/se/log", json!({"type": "browser"})), json!([]));
        }
    }
}

fn chromium() -> (Command, Value) {
    let mut flags = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-component-update",
        "--no-proxy-server",
    ];
    flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
    (Command::new("chromedriver"), wanted)
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = fetch(&self.session, &["--request", "DELETE"]);
        for process in self.processes.iter_mut().rev() {
            // A display that is killed leaves its socket behind.
            let _ = kill_process(Pid::from_child(process), Signal::TERM).map(|()| process.wait());
        }
    }
}
