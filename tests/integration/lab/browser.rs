//! Real Chromium, through ChromeDriver.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::*;

pub struct Browser {
    driver: Child,
    session: String,
    _output: Lines<BufReader<ChildStdout>>,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port =
            output.find_map(|line| Some(line.ok()?.split_once("successfully on port ")?.1.replace('.', "")));
        let mut browser =
            Self { driver, session: format!("http://127.0.0.1:{}/session", port.unwrap()), _output: output };
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--no-proxy-server",
        ];
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("{}/{}", browser.session, text(&session["sessionId"]));
        browser.send("/url", json!({"url": url}));
        browser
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

    pub fn console(&self) -> Value {
        self.send("/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = fetch(&self.session, &["--request", "DELETE"]);
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}
