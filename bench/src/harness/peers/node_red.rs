//! Node-RED as a peer: `mqtt in`, one function node with the rules, and `mqtt out`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::stub::TOPIC_FILTER;
use crate::harness::subject::Subject;

/// No editor and no HTTP server. Its MQTT nodes have no option for `TCP_NODELAY`, so all sockets get it.
const SETTINGS: &str = r#"
const net = require("net");
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...parameters) {
    return connect.apply(this, parameters).setNoDelay(true);
};
module.exports = {
    uiHost: "127.0.0.1",
    httpAdminRoot: false,
    httpNodeRoot: false,
    credentialSecret: false,
    flowFile: "flows.json",
    logging: { console: { level: "warn" } },
};
"#;

/// The payload goes on as it came, which spares Node-RED writing the JSON again.
pub const RULES: &str = r#"
const body = JSON.parse(msg.payload);
const region = body.metadata?.region;
const urgent = body.priority === "high" && (region === "us-west-1" || region === "eu-west-1");
msg.topic = urgent ? "processed/urgent" : "processed/routine";
return msg;
"#;

/// What [`REBUILD`](crate::harness::workload::REBUILD) does.
pub const RESHAPING: &str = r#"
const body = JSON.parse(msg.payload);
const zone = body.metadata.region.toUpperCase();
msg.payload = JSON.stringify({seq: body.seq, urgent: body.priority === "high", zone, count: body.count2 * 2, end: body.end});
msg.topic = "processed/reshaped";
return msg;
"#;

/// The executable that `--node-red` names, or else the one on PATH.
pub fn find(flag: Option<&Path>) -> Result<PathBuf> {
    let path = flag
        .map(Path::to_owned)
        .or_else(|| super::find_on_path("node-red"));
    let path = path.filter(|path| path.is_file()).with_context(|| {
        let place = flag.map_or("on PATH".to_owned(), |path| {
            format!("at {}", path.display())
        });
        format!(
            "there is no Node-RED {place}; install it with `npm install -g node-red` (it needs \
             Node.js 22.9 or later), name it with --node-red, or leave it out of --peers"
        )
    })?;
    Ok(std::path::absolute(path)?)
}

/// Starts it on the broker at `port`.
pub fn start(
    program: &Path,
    function: &str,
    scratch: TempDir,
    port: u16,
    window: u16,
) -> Result<Subject> {
    let directory = scratch.path();
    fs::write(directory.join("settings.js"), SETTINGS)?;
    fs::write(
        directory.join("flows.json"),
        flows(function, port, window).to_string(),
    )?;
    // npm installs it beside the `node` that it needs, which may not be on PATH.
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let search = program
        .parent()
        .map(Path::to_owned)
        .into_iter()
        .chain(std::env::split_paths(&inherited));
    let mut command = Command::new(program);
    command
        .env("PATH", std::env::join_paths(search)?)
        .env("NODE_ENV", "production");
    command.args(["--no-telemetry", "--userDir"]).arg(directory);
    command.arg("--settings").arg(directory.join("settings.js"));
    Subject::of_command(command, scratch)
}

fn flows(function: &str, port: u16, window: u16) -> Value {
    let connection = |id: &str| {
        json!({
            "id": id, "type": "mqtt-broker", "broker": "127.0.0.1", "port": port,
            "clientid": format!("node-red-{id}"), "autoConnect": true, "protocolVersion": 5,
            "keepalive": 60, "cleansession": true, "receiveMaximum": window,
        })
    };
    json!([
        {"id": "flow", "type": "tab"},
        connection("source"),
        connection("sink"),
        {
            "id": "in", "z": "flow", "type": "mqtt in", "broker": "source", "topic": TOPIC_FILTER,
            "qos": "1", "datatype": "utf8", "inputs": 0, "wires": [["rules"]],
        },
        {"id": "rules", "z": "flow", "type": "function", "func": function, "outputs": 1, "wires": [["out"]]},
        {"id": "out", "z": "flow", "type": "mqtt out", "broker": "sink", "topic": "", "qos": "1", "retain": "false", "wires": []},
    ])
}
