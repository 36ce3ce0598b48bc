//! A session's options. The address may hold a password, so no message repeats it.

use shardbridge_core::syntax::Section;

use crate::amqp10::connection::{Broker, Login};
use crate::net::url::{Protocol, TlsOptions};

const AMQP: Protocol = Protocol {
    plain: (&["amqp"], 5672),
    secure: (&["amqps", "amqp+ssl"], 5671),
    default_host: None,
    has_path: false,
    form: "write it like `amqp://host:5672`, and set `username`, `password` and `vhost` beside it",
};

#[derive(Clone, Copy, PartialEq)]
enum Mechanism {
    Plain,
    Anonymous,
    External,
}

pub fn read_broker(session: &Section<'_>) -> Broker {
    let mut broker = Broker::new("", 0);
    match session.get("address") {
        Some(setting) => match (setting.text()).map(|text| read_url(text.trim(), session)) {
            Some(Ok(located)) => broker = located,
            Some(Err(cause)) => setting.error(format!("`address` {cause}")),
            None => {}
        },
        None => session.error(
            "`options.session.address` is missing; add it, as in `address: amqp://localhost:5672`",
        ),
    }
    let text = |key| session.get(key)?.text().filter(|text| !text.is_empty());
    broker.login = read_login(session, &broker.login);
    broker.container_id = text("container_id").unwrap_or_default().into();
    if let Some(vhost) = text("vhost") {
        broker.hostname = format!("vhost:{vhost}");
    }
    if let Some(setting) = session.get("connect_timeout")
        && let Some(timeout) = setting.duration()
    {
        if timeout.is_zero() {
            setting
                .error("`connect_timeout` is 0, so no attempt could succeed; set it to `30s`, say");
        }
        broker.connect_timeout = timeout;
    }
    if let Some(setting) = session.get("idle_timeout")
        && let Some(timeout) = setting.duration()
    {
        if !timeout.is_zero() && timeout.as_secs() == 0 {
            setting.error("`idle_timeout` is under a second; raise it, or set `0s` for none");
        }
        broker.idle_timeout = timeout;
    }
    let frame_size = session.get("max_frame_size");
    if let Some(size_bytes) = frame_size.and_then(|setting| setting.size(4 << 10..=1 << 20)) {
        broker.frame_bytes_max = size_bytes as u32;
    }
    broker
}

fn read_url(text: &str, session: &Section<'_>) -> Result<Broker, String> {
    let server = AMQP.parse(text)?;
    Ok(Broker {
        tls: TlsOptions::of(session).secure(&server, &AMQP)?,
        login: Login::Plain {
            username: server.username().unwrap_or_default(),
            password: server.password().unwrap_or_default(),
        },
        ..Broker::new(&server.host, server.port)
    })
}

fn read_login(session: &Section<'_>, from_url: &Login) -> Login {
    let (url_username, url_password) = match from_url {
        Login::Plain { username, password } => (username.as_str(), password.as_str()),
        _ => ("", ""),
    };
    let text = |key| session.get(key)?.text();
    let username = text("username").unwrap_or(url_username).to_owned();
    let password = text("password").unwrap_or(url_password).to_owned();
    let has_credentials = !username.is_empty() || !password.is_empty();
    let setting = (session.get("sasl_mechanism")).filter(|setting| setting.text() != Some(""));
    let chosen = setting.as_ref().and_then(|setting| {
        setting.choice(&[
            ("plain", Mechanism::Plain),
            ("anonymous", Mechanism::Anonymous),
            ("external", Mechanism::External),
        ])
    });
    if let Some(setting) = &setting
        && has_credentials
        && chosen.is_some_and(|chosen| chosen != Mechanism::Plain)
    {
        setting.warn("only `plain` uses the user name and the password; remove them");
    }
    match chosen {
        Some(Mechanism::External) => {
            let tls = session.section("tls");
            if let Some(setting) = setting
                && tls
                    .get("cert_file")
                    .or_else(|| tls.get("cert_pem"))
                    .is_none()
            {
                setting.error(
                    "`external` logs in by a client certificate; set `tls.cert_file` and `tls.key_file`",
                );
            }
            Login::External
        }
        Some(Mechanism::Anonymous) => Login::Anonymous,
        None if !has_credentials => Login::Anonymous,
        _ => {
            if username.is_empty() && !session.is_misspelt("username") {
                session.error("a login by password needs a `username`; add one");
            } else if username.contains('\0') || password.contains('\0') {
                session.error("SASL allows no NUL in a `username` or a `password`; remove it");
            }
            Login::Plain { username, password }
        }
    }
}
