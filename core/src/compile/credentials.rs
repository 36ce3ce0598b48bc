//! `credentials_uri`: a login and certificates from a file in GoBridge's form.
//!
//! They become the ordinary options of their entry before that is read, and rotate as any value from a file does.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::nodes;
use crate::ports::Transport;
use crate::syntax::{Content, Key, Node, Report, Section, Setting, ValueFile};

const KEY: &str = "credentials_uri";

/// Fills in the options of each entry that has the key. What the entry says itself stays.
pub(super) fn expand(root: &mut Node, report: &Report, transports: &[Arc<dyn Transport>]) {
    // What is wrong with the entries themselves is reported when they are read.
    let unheard = Report::new("");
    let bridge = Section::root(root, &unheard).section("bridge");
    let directory = bridge.get("credentials_dir").and_then(|path| path.text());
    let directory = report.directory().join(directory.unwrap_or("credentials"));
    let Content::Map(sections) = &mut root.content else {
        return;
    };
    for (name, list) in sections {
        let (Some(name), Content::List(entries)) = (name.scalar(), &mut list.content) else {
            continue;
        };
        for entry in entries {
            let keys = option_keys(&Section::root(entry, &unheard), &name.text, transports);
            let Some(keys) = keys.filter(|keys| has(keys, KEY)) else {
                continue;
            };
            let options = Section::root(entry, report).section("options");
            if let Some(addition) = read(&options, &directory, keys) {
                nodes::merge(entry, nodes::entry("options", addition));
            }
        }
    }
}

/// What the options of an entry with the key may say.
fn option_keys(
    entry: &Section<'_>,
    list: &str,
    transports: &[Arc<dyn Transport>],
) -> Option<&'static [Key]> {
    let transport = (entry.section("options").get(KEY))
        .and_then(|_| super::endpoints::read_transport(&entry.get("transport")?, transports));
    let keys = transport.map(|position| transports[position].keys());
    keys.and_then(|keys| match list {
        "sessions" => keys.session,
        "receivers" => Some(keys.receiver),
        "senders" => Some(keys.sender),
        _ => None,
    })
}

fn has(keys: &[Key], name: &str) -> bool {
    keys.iter().any(|key| key.name == name)
}

fn read(options: &Section<'_>, directory: &Path, keys: &[Key]) -> Option<Node> {
    let uri = options.get(KEY)?;
    let credentials = load(&uri, directory)?;
    let addition = match has(keys, "session") {
        true => session_options(&credentials, &options.section("session").section("tls")),
        false => endpoint_options(&credentials["Password"], keys),
    };
    let Some(addition) = addition else {
        uri.error(format!(
            "{} holds nothing to log in with; write {{\"credentials\": {{\"Password\": {{\"Username\": \"NAME\", \"Password\": \"SECRET\"}}}}}} there",
            uri.shown()
        ));
        return None;
    };
    let mut node = nodes::node(&addition, uri.node.position);
    conceal(&mut node, uri.text()?);
    Some(node)
}

fn load(uri: &Setting<'_>, directory: &Path) -> Option<Value> {
    let Some(name) = uri.text()?.trim().strip_prefix("file://") else {
        uri.error("`credentials_uri` reads only `file://NAME`; have the secret written to a file, and name that here or as `password: ${file:PATH}`");
        return None;
    };
    let name = name.strip_suffix(".json").unwrap_or(name);
    let (file, contents) = ValueFile::read(directory.join(format!("{name}.json")));
    let path = file.path().display().to_string();
    uri.report.note_value_file(file);
    // The parser's own words could quote the secret.
    let parse = |contents: String| {
        serde_json::from_str::<Value>(&contents).map_err(|error| {
            format!(
                "{path} is not JSON, from line {} and column {} on; correct it",
                error.line(),
                error.column()
            )
        })
    };
    let document = contents
        .map_err(|error| {
            format!(
                "cannot read {path}: {error}; `bridge.credentials_dir` says where such files are"
            )
        })
        .and_then(parse);
    let document = document.map_err(|cause| uri.error(cause)).ok()?;
    Some(document["credentials"].clone())
}

/// `None` for an empty login, which must not turn into an anonymous one.
fn session_options(credentials: &Value, own_tls: &Section<'_>) -> Option<Value> {
    let (login, tls) = (&credentials["Password"], &credentials["TLS"]);
    let mut session = Map::new();
    if !login.is_null() {
        session.insert("username".into(), text(&login["Username"])?.into());
        session.insert("password".into(), text(&login["Password"])?.into());
    }
    let authorities = tls["CAPEMs"].as_array().into_iter().flatten();
    let authorities = Value::from(Vec::from_iter(authorities.filter_map(text)).join("\n"));
    let mut certificates = Map::new();
    for (stem, pem) in [
        ("ca_cert", &authorities),
        ("cert", &tls["CertPEM"]),
        ("key", &tls["KeyPEM"]),
    ] {
        if let Some(pem) = text(pem).filter(|_| own_tls.get(&format!("{stem}_file")).is_none()) {
            certificates.insert(format!("{stem}_pem"), pem.into());
        }
    }
    if tls["InsecureSkipVerify"] == true {
        certificates.insert("insecure_skip_verify".into(), true.into());
    }
    if !certificates.is_empty() {
        session.insert("tls".into(), certificates.into());
    }
    let has_own_files = tls.is_object() && own_tls.entries().next().is_some();
    (!session.is_empty() || has_own_files).then(|| json!({"session": session}))
}

/// The login, under the names that `keys` have for it.
fn endpoint_options(login: &Value, keys: &[Key]) -> Option<Value> {
    let (name, secret) = (text(&login["Username"]), text(&login["Password"])?);
    Some(if has(keys, "access_key_id") {
        json!({"access_key_id": name?, "secret_access_key": secret})
    } else if !has(keys, "connection") {
        json!({"api_key": secret})
    } else if secret.contains("Endpoint=") {
        json!({"connection": {"connection_string": secret}})
    } else {
        json!({"connection": {"client_id": name?, "client_secret": secret}})
    })
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Has messages show the URI in place of each value.
fn conceal(node: &mut Node, uri: &str) {
    match &mut node.content {
        Content::Scalar(scalar) => scalar.written = Some(uri.into()),
        Content::Map(entries) => entries
            .iter_mut()
            .for_each(|(_, value)| conceal(value, uri)),
        Content::List(_) => {}
    }
}
