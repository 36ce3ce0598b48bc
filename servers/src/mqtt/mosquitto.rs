//! A throwaway Mosquitto.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use super::Client;
use crate::{Identity, Process, Scratch, free_port, profile_directory};

/// What a stock Mosquitto takes from a client without having acknowledged it.
pub const STOCK_RECEIVE_MAXIMUM: u16 = 20;
/// What it queues for a client, beyond which it drops silently.
pub const STOCK_QUEUE_MESSAGES: u16 = 1000;

/// `user` applies only under root, which would otherwise become a user that cannot read the scratch directory.
const COMMON_SETTINGS: &str = "user root\n";

/// A running broker. Its first listener is plain and anonymous; a second one may ask for TLS or a password.
pub struct Mosquitto {
    process: Process,
    setup: MosquittoSetup,
}

/// The settings of a broker that has yet to start.
pub struct MosquittoSetup {
    program: PathBuf,
    port: u16,
    guarded_port: u16,
    settings: Vec<String>,
    guards: Vec<String>,
    directory: Scratch,
}

impl MosquittoSetup {
    /// Uses conda-forge's build, which keeps to a client's Receive Maximum where Debian 12's does not.
    ///
    /// Only tests in a module called `conda` may do so: `tests/run` leaves those out without micromamba.
    pub fn conda_build(mut self) -> Self {
        self.program = match std::env::var_os("SHARDBRIDGE_TEST_CONDA_MOSQUITTO") {
            Some(path) => path.into(),
            None => profile_directory().with_file_name("servers/mosquitto/sbin/mosquitto"),
        };
        self
    }

    /// Sets the Receive Maximum that the broker announces, 20 by default.
    pub fn receive_maximum(self, count: u16) -> Self {
        self.setting(&format!("max_inflight_messages {count}"))
    }

    /// Lifts the limits, for a backlog that waits at the broker. By default it drops all but 1,000 messages.
    pub fn roomy(self) -> Self {
        (self.receive_maximum(1000))
            .setting("max_queued_messages 1000000")
            .setting("set_tcp_nodelay true")
    }

    /// Adds a line of `mosquitto.conf`, after the first listener.
    pub fn setting(mut self, line: &str) -> Self {
        self.settings.push(line.to_owned());
        self
    }

    /// Keeps sessions and their queues across [`Mosquitto::restart`].
    pub fn persistent(self) -> Self {
        let location = format!("persistence_location {}/", self.directory.path().display());
        self.setting("persistence true").setting(&location)
    }

    /// Refuses messages on the topics of `filter`, until [`Mosquitto::allow_all_topics`].
    pub fn deny_topics(self, filter: &str) -> Self {
        let file = self
            .directory
            .write("acl", format!("topic deny {filter}\ntopic readwrite #\n"));
        self.setting(&format!("acl_file {}", file.display()))
    }

    /// Makes the second listener admit only this user.
    pub fn password(mut self, username: &str, password: &str) -> Self {
        let file = self.directory.write("passwords", "");
        let mut command = Command::new("mosquitto_passwd");
        command.arg("-b").arg(&file).args([username, password]);
        assert_eq!(
            Process::spawn("mosquitto_passwd", &mut command)
                .finish()
                .code,
            Some(0)
        );
        self.guards.push(format!(
            "allow_anonymous false\npassword_file {}",
            file.display()
        ));
        self
    }

    /// Makes the second listener speak TLS, and with `client_authority` demand a certificate issued by it.
    pub fn tls(mut self, server: &Identity, client_authority: Option<&Path>) -> Self {
        self.guards
            .push(format!("certfile {}", server.cert_file.display()));
        self.guards
            .push(format!("keyfile {}", server.key_file.display()));
        if let Some(file) = client_authority {
            self.guards.push(format!(
                "cafile {}\nrequire_certificate true",
                file.display()
            ));
        }
        self
    }

    /// Makes the second listener speak WebSocket, which conda-forge's build cannot.
    pub fn websockets(mut self) -> Self {
        // Without a family, this kind of listener ignores its address and listens on all.
        self.guards
            .push("protocol websockets\nsocket_domain ipv4".into());
        self
    }

    /// Starts the broker, and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Mosquitto {
        Mosquitto {
            process: self.spawn(),
            setup: self,
        }
    }

    #[track_caller]
    fn spawn(&self) -> Process {
        let listener = |port, lines: &[String]| {
            format!(
                "listener {port} 127.0.0.1\nallow_anonymous true\n{}\n",
                lines.join("\n")
            )
        };
        let mut config = COMMON_SETTINGS.to_owned() + &listener(self.port, &self.settings);
        if !self.guards.is_empty() {
            // Only where needed: with it, 2.0.20 queues nothing for a client that is away.
            config.insert_str(0, "per_listener_settings true\n");
            config += &listener(self.guarded_port, &self.guards);
        }
        let file = self.directory.write("mosquitto.conf", config);
        let mut process =
            Process::spawn("mosquitto", Command::new(&self.program).arg("-c").arg(file));
        process.wait_for_log(" running");
        process
    }
}

impl Mosquitto {
    /// Starts the system's Mosquitto with its own defaults.
    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    /// Begins the settings of the system's Mosquitto.
    pub fn setup() -> MosquittoSetup {
        // Debian installs it outside an ordinary user's PATH.
        let debian = Path::new("/usr/sbin/mosquitto");
        MosquittoSetup {
            program: if debian.exists() {
                debian.into()
            } else {
                "mosquitto".into()
            },
            port: free_port(),
            guarded_port: free_port(),
            settings: Vec::new(),
            guards: Vec::new(),
            directory: Scratch::create(),
        }
    }

    /// The port of the plain listener.
    pub fn port(&self) -> u16 {
        self.setup.port
    }

    /// The port of the listener with TLS or a password.
    pub fn guarded_port(&self) -> u16 {
        self.setup.guarded_port
    }

    /// The plain listener as a `tcp://` URL.
    pub fn url(&self) -> String {
        format!("tcp://127.0.0.1:{}", self.port())
    }

    /// A new MQTT 5 client of the plain listener.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    /// The broker's process, for its log.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Stops the broker in good order: on SIGKILL it loses queued messages even with persistence.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.finish();
    }

    /// Stops the broker if it runs, and starts it again on the same ports.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.process = self.setup.spawn();
    }

    /// Lifts [`MosquittoSetup::deny_topics`] without closing any connection.
    #[track_caller]
    pub fn allow_all_topics(&mut self) {
        self.setup.directory.write("acl", "topic readwrite #\n");
        self.process.signal(Signal::HUP);
        self.process.wait_for_log("Reloading config");
    }
}
