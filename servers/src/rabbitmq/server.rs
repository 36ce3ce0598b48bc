//! A throwaway RabbitMQ.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use super::Client;
use super::node::{Build, FEW_SCHEDULERS, Node};
use crate::{Authority, Identity, Scratch, free_port, profile_directory};

/// A running broker with the user `guest`. Its first listener is plain; a second one may speak TLS.
///
/// A start takes seconds, so tests use [`shared`](Self::shared) unless they stop the broker or change its settings.
pub struct RabbitMq {
    node: Node,
    setup: RabbitMqSetup,
}

/// The settings of a broker that has yet to start.
pub struct RabbitMqSetup {
    build: Build,
    /// Erlang's flags for their count.
    schedulers: &'static str,
    port: u16,
    tls_port: u16,
    mqtt_port: u16,
    settings: Vec<String>,
    plugins: Vec<String>,
    directory: Scratch,
}

/// `stem` with a suffix that no other call gets, for queues and exchanges on a shared broker.
pub fn unique_name(stem: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("{stem}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The URL by which `guest` reaches a plain listener, or a [`Proxy`](crate::Proxy) in front of one.
pub fn url_of(port: u16) -> String {
    format!("amqp://guest:guest@127.0.0.1:{port}/%2f")
}

impl RabbitMqSetup {
    /// Uses conda-forge's RabbitMQ 4.2 in place of Debian's.
    ///
    /// Only tests in a module called `conda` may do so: `tests/run` leaves those out without micromamba.
    pub fn conda_build(mut self) -> Self {
        let server = match std::env::var_os("SHARDBRIDGE_TEST_CONDA_RABBITMQ") {
            Some(path) => PathBuf::from(path),
            None => profile_directory()
                .with_file_name("servers/rabbitmq-server/lib/rabbitmq/sbin/rabbitmq-server"),
        };
        let scripts = server.parent().expect("the server is in a directory");
        self.build = Build {
            scripts: scripts.to_owned(),
            erlang: scripts.join("../../../bin"),
        };
        self
    }

    /// Adds a line of `rabbitmq.conf`.
    pub fn setting(mut self, line: &str) -> Self {
        self.settings.push(line.to_owned());
        self
    }

    /// Sets the Erlang terms of `advanced.config`.
    pub fn advanced_config(self, terms: &str) -> Self {
        self.directory.write("advanced.config", terms);
        self
    }

    /// Leaves the count of schedulers at Erlang's default, for a node whose speed is measured.
    pub fn on_all_cores(mut self) -> Self {
        self.schedulers = "";
        self
    }

    /// The script that will start the broker, if the build is installed.
    pub fn server_script(&self) -> PathBuf {
        self.build.scripts.join("rabbitmq-server")
    }

    /// Enables a plugin, such as `rabbitmq_amqp1_0`.
    pub fn plugin(mut self, name: &str) -> Self {
        self.plugins.push(name.to_owned());
        self
    }

    fn with_mqtt(self) -> Self {
        let listener = format!("mqtt.listeners.tcp.1 = 127.0.0.1:{}", self.mqtt_port);
        self.plugin("rabbitmq_mqtt").setting(&listener)
    }

    /// Adds the TLS listener, which with `client_authority` demands a certificate issued by it.
    pub fn tls(mut self, server: &Identity, client_authority: Option<&Path>) -> Self {
        self.settings.extend([
            format!("listeners.ssl.1 = 127.0.0.1:{}", self.tls_port),
            format!("ssl_options.certfile = {}", server.cert_file.display()),
            format!("ssl_options.keyfile = {}", server.key_file.display()),
        ]);
        match client_authority {
            Some(file) => self
                .setting(&format!("ssl_options.cacertfile = {}", file.display()))
                .setting("ssl_options.verify = verify_peer")
                .setting("ssl_options.fail_if_no_peer_cert = true"),
            None => self.setting("ssl_options.verify = verify_none"),
        }
    }

    /// Starts the broker, and waits until it listens.
    #[track_caller]
    pub fn start(self) -> RabbitMq {
        let settings = self.settings.join("\n");
        self.directory.write(
            "rabbitmq.conf",
            format!("listeners.tcp.1 = 127.0.0.1:{}\n{settings}\n", self.port),
        );
        self.directory
            .write("plugins", format!("[{}].\n", self.plugins.join(",")));
        RabbitMq {
            node: self.spawn(),
            setup: self,
        }
    }

    /// As [`start`](Self::start), for a broker in a `static`: it and its files go when the test process ends.
    #[track_caller]
    pub fn start_shared(self) -> RabbitMq {
        let mut broker = self.start();
        broker.node.remove_at_exit(broker.setup.directory.path());
        broker
    }

    #[track_caller]
    fn spawn(&self) -> Node {
        let name = format!("test{}", self.port);
        Node::start(&self.build, self.schedulers, &name, self.directory.path())
    }
}

impl RabbitMq {
    /// The `max_message_size` of [`shared_conda`](Self::shared_conda).
    pub const CONDA_MESSAGE_BYTES_MAX: usize = 1 << 20;

    /// Debian's RabbitMQ with its AMQP 1.0 and MQTT plugins, one for all tests of this process. Name what you declare by [`unique_name`].
    pub fn shared() -> &'static Self {
        static BROKER: LazyLock<RabbitMq> = LazyLock::new(|| {
            RabbitMq::setup()
                .plugin("rabbitmq_amqp1_0")
                .with_mqtt()
                .start_shared()
        });
        &BROKER
    }

    /// As [`shared`](Self::shared), with [the conda build](RabbitMqSetup::conda_build).
    ///
    /// It offers SASL PLAIN, ANONYMOUS and EXTERNAL. Its TLS listener is `localhost`, and wants a certificate from
    /// [`conda_authority`](Self::conda_authority).
    pub fn shared_conda() -> &'static Self {
        static BROKER: LazyLock<RabbitMq> = LazyLock::new(|| {
            let authority = RabbitMq::conda_authority();
            let mut broker = (RabbitMq::setup().conda_build().with_mqtt())
                .tls(&authority.issue("localhost"), Some(&authority.cert_file))
                .plugin("rabbitmq_auth_mechanism_ssl")
                .setting("auth_mechanisms.1 = PLAIN")
                .setting("auth_mechanisms.2 = ANONYMOUS")
                .setting("auth_mechanisms.3 = EXTERNAL")
                .setting("ssl_cert_login_from = common_name")
                .setting(&format!(
                    "max_message_size = {0}\nmqtt.max_packet_size_authenticated = {0}",
                    RabbitMq::CONDA_MESSAGE_BYTES_MAX
                ))
                .start_shared();
            broker.node.remove_at_exit(authority.directory());
            broker
        });
        &BROKER
    }

    /// The issuer of the certificates that [`shared_conda`](Self::shared_conda) presents and trusts.
    pub fn conda_authority() -> &'static Authority {
        static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::create("shared"));
        &AUTHORITY
    }

    /// Starts Debian's RabbitMQ for one test alone.
    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    /// Begins the settings of Debian's RabbitMQ.
    pub fn setup() -> RabbitMqSetup {
        RabbitMqSetup {
            // The commands on PATH are wrappers that switch to the system's user and directories.
            build: Build {
                scripts: "/usr/lib/rabbitmq/bin".into(),
                erlang: "/usr/bin".into(),
            },
            schedulers: FEW_SCHEDULERS,
            port: free_port(),
            tls_port: free_port(),
            mqtt_port: free_port(),
            settings: Vec::new(),
            plugins: Vec::new(),
            directory: Scratch::create(),
        }
    }

    /// The port of the plain listener.
    pub fn port(&self) -> u16 {
        self.setup.port
    }

    /// The MQTT port of a shared broker.
    pub fn mqtt_port(&self) -> u16 {
        self.setup.mqtt_port
    }

    /// The port of the [TLS listener](RabbitMqSetup::tls).
    pub fn tls_port(&self) -> u16 {
        self.setup.tls_port
    }

    /// The plain listener as an `amqp://` URL that logs in as `guest`.
    pub fn url(&self) -> String {
        url_of(self.port())
    }

    /// A new client of the plain listener.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.url())
    }

    /// The process id of the Erlang node.
    pub fn pid(&self) -> u32 {
        self.node.process.pid()
    }

    /// Whether the node has not exited yet.
    pub fn is_running(&mut self) -> bool {
        self.node.process.is_running()
    }

    /// The broker's log since its latest start.
    pub fn log(&self) -> String {
        self.node.process.log()
    }

    /// Runs `rabbitmqctl`, which takes about a second, and returns what it printed.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        self.node.control(arguments)
    }

    /// Adds a user who may do everything in the default virtual host.
    #[track_caller]
    pub fn add_user(&self, username: &str, password: &str) {
        self.control(&["add_user", username, password]);
        self.control(&["set_permissions", username, ".*", ".*", ".*"]);
    }

    /// Raises or clears the memory alarm, under which the broker blocks every connection that publishes.
    #[track_caller]
    pub fn set_memory_alarm(&mut self, raised: bool) {
        let watermark = if raised { "0" } else { "0.4" };
        self.control(&["set_vm_memory_high_watermark", watermark]);
    }

    /// Stops the broker in good order.
    #[track_caller]
    pub fn stop(&mut self) {
        self.node.end(Signal::TERM);
    }

    /// Ends the broker as a crash would.
    #[track_caller]
    pub fn kill(&mut self) {
        self.node.end(Signal::KILL);
    }

    /// Stops the broker if it runs, and starts it again on the same ports and data. Clients must be made anew.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.node = self.setup.spawn();
    }
}
