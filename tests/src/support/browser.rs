//! Headless Chromium, driven through chromedriver by the WebDriver protocol.

use std::process::Command;

use serde_json::{Value, json};

use super::http::{Client, Request};
use crate::wait::poll;
use crate::{Process, Scratch, free_port};

const FLAGS: [&str; 15] = [
    "--headless=new",
    "--window-size=1280,1000",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    // The sandbox cannot start as root or in most containers, and the only pages are our own.
    "--no-sandbox",
    // With a pipe, Chromium ends when its driver does.
    "--remote-debugging-pipe",
    // An endless animation would take a core from the other tests.
    "--force-prefers-reduced-motion",
    // The rest keep it off the network: nothing but 127.0.0.1 resolves, and its own services are off.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=AutofillServerCommunication,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints",
];

/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// One tab with a fresh profile. Elements are named by CSS selectors.
pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
    _home: Scratch,
}

impl Browser {
    /// Starts the driver and the browser.
    #[track_caller]
    pub fn start() -> Self {
        let (port, home) = (free_port(), Scratch::create());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}"));
        command.envs(["HOME", "TMPDIR"].map(|name| (name, home.path())));
        let driver = Process::spawn("chromedriver", &mut command);
        let client = Client::new(port);
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": FLAGS},
            "goog:loggingPrefs": {"browser": "WARNING", "performance": "INFO"},
        }}});
        let answer = client.send(&Request::post_json("/session", &wanted)).json();
        let Some(id) = answer["value"]["sessionId"].as_str() else {
            panic!("Chromium did not start: {answer}");
        };
        Self {
            client,
            session: format!("/session/{id}"),
            _driver: driver,
            _home: home,
        }
    }

    /// Goes to an address, and waits until its page has loaded.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.send("url", json!({"url": url})).expect("open a page");
    }

    /// Gives the page a screen of this width, as a phone's.
    #[track_caller]
    pub fn narrow_to(&self, width: u32) {
        let screen =
            json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.send("goog/cdp/execute", command)
            .expect("resize the page");
    }

    /// The browser's own `back` or `refresh`.
    #[track_caller]
    pub fn navigate(&self, command: &str) {
        self.send(command, json!({})).expect("navigate");
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.send("execute/sync", script).expect("run a script")
    }

    /// The text of each visible match.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility()).map(e => e.textContent)",
            json!(selector)
        ));
        serde_json::from_value(texts).expect("a list of texts")
    }

    /// Waits until a visible match contains `text`.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let is_shown = || self.texts(selector).iter().any(|own| own.contains(text));
        if poll(|| is_shown().then_some(())).is_none() {
            let (texts, console) = (self.texts(selector), self.console());
            panic!("{selector} never showed {text:?}, but {texts:?}; the console has {console:?}");
        }
    }

    /// Clicks the first match, once a user could.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Replaces the text of a field by typing.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    /// The console's warnings and errors since the last call. A breach of the page's policy is among them.
    #[track_caller]
    pub fn console(&self) -> Vec<String> {
        self.log("browser")
    }

    /// The addresses that pages have asked a server for since the last call.
    #[track_caller]
    pub fn requests(&self) -> Vec<String> {
        let address = |event: &String| {
            let event: Value = serde_json::from_str(event).expect("an event is JSON");
            let url = event["message"]["params"]["request"]["url"].as_str()?;
            let is_internal = url.starts_with("data:") || url.starts_with("chrome");
            (!is_internal).then(|| url.to_owned())
        };
        self.log("performance").iter().filter_map(address).collect()
    }

    #[track_caller]
    fn log(&self, kind: &str) -> Vec<String> {
        let entries = self.send("se/log", json!({"type": kind})).expect("a log");
        (entries.as_array().expect("a log is a list").iter())
            .map(|entry| entry["message"].as_str().expect("a message").to_owned())
            .collect()
    }

    /// Tries until the element is there, in reach, and not replaced in the meantime.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = || {
            let found = self.send(
                "element",
                json!({"using": "css selector", "value": selector}),
            )?;
            let id = found[ELEMENT].as_str().expect("an element's id");
            self.send(&format!("element/{id}/{action}"), body.clone())
        };
        if poll(|| attempt().ok()).is_none() {
            attempt().unwrap_or_else(|error| panic!("cannot {action} {selector}: {error}"));
        }
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Result<Value, String> {
        let request = Request::post_json(&format!("{}/{command}", self.session), &body);
        let response = self.client.send(&request);
        let value = response.json()["value"].take();
        match response.status {
            200 => Ok(value),
            _ => Err(value["message"].to_string()),
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This waits for Chromium to end, so that it writes nothing to a directory that is being removed.
        let _ = self
            .client
            .try_send(&Request::new("DELETE", &self.session, ""));
    }
}
