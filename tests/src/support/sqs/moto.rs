//! moto, the SQS emulator.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{Queue, wire};
use crate::{free_port, wait_until};

pub(super) const REGION: &str = "us-east-1";

/// Leaves the AWS SDK in `command` no way to a real account: no metadata service, no profile files, dummy keys,
/// and a default endpoint on which nothing listens.
pub(crate) fn keep_from_aws(command: &mut Command) {
    static CLOSED_PORT: LazyLock<u16> = LazyLock::new(free_port);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"AWS_") {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ACCESS_KEY_ID", "test")
        .env("AWS_SECRET_ACCESS_KEY", "test")
        .env("AWS_REGION", REGION)
        .env("AWS_CONFIG_FILE", "/dev/null")
        .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        .env(
            "AWS_ENDPOINT_URL",
            format!("http://127.0.0.1:{}", *CLOSED_PORT),
        );
}

/// A running moto. Its queues end with it, so a [`Proxy`](crate::Proxy) stands in for a restart.
pub struct Moto {
    port: u16,
    /// It exits when its standard input closes, so even a shared one ends with the test process.
    child: Child,
}

impl Moto {
    /// The instance that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Moto> = LazyLock::new(Moto::start);
        &SHARED
    }

    /// Starts an instance for one test.
    pub fn start() -> Self {
        let python = std::env::var_os("SHARDBRIDGE_TEST_PYTHON")
            .expect("SHARDBRIDGE_TEST_PYTHON names a Python with moto; tests/run installs one");
        let port = free_port();
        let mut command = Command::new(python);
        keep_from_aws(&mut command);
        command
            .args(["-c", include_str!("serve.py"), &port.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        let child = command.spawn().expect("start SHARDBRIDGE_TEST_PYTHON");
        let mut moto = Self { port, child };
        wait_until("moto to listen", || {
            let status = moto.child.try_wait().expect("poll a child");
            assert_eq!(status, None, "moto ended");
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
        moto
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL, for the option `endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A new standard queue.
    pub fn queue(&self) -> Queue {
        self.create_queue(&Self::unique_name(), json!({}))
    }

    /// A new FIFO queue.
    pub fn fifo_queue(&self) -> Queue {
        self.create_queue(&format!("{}.fifo", Self::unique_name()), json!({}))
    }

    /// A queue name that no other test uses.
    pub fn unique_name() -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        format!("queue-{}", COUNT.fetch_add(1, Ordering::Relaxed))
    }

    /// Creates a queue with attributes such as `{"VisibilityTimeout": "2"}`. A name in `.fifo` makes it FIFO.
    pub fn create_queue(&self, name: &str, attributes: Value) -> Queue {
        self.create_queue_in(REGION, name, attributes)
    }

    /// As [`create_queue`](Self::create_queue), in another region than the routers' default.
    pub fn create_queue_in(&self, region: &str, name: &str, attributes: Value) -> Queue {
        Queue::create(self.port, region, name, attributes)
    }

    /// Makes it refuse every key, that of the tests' own client too, or accept all again. Not for the shared one.
    pub fn refuse_logins(&self, refuses: bool) {
        let unchecked_requests = if refuses { "0" } else { "inf" };
        let headers = "Content-Type: text/plain\r\n";
        let answer = wire::post(
            self.port,
            "/moto-api/reset-auth",
            headers,
            unchecked_requests,
        );
        assert_eq!(answer.expect("reach moto").status, 200);
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
