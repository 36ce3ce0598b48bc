//! The members' processes.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::gateway::{Entry, Gateway};
use crate::{Authority, Identity, Process, Scratch, free_port, wait_for, wait_until};

/// A running cluster. Its members are numbered from 0, and keep their ports and data across restarts.
pub struct Etcd {
    processes: Vec<Process>,
    setup: EtcdSetup,
}

/// The settings of a cluster that has yet to start.
pub struct EtcdSetup {
    members: Vec<Member>,
    tls: Option<(Authority, Identity)>,
    login: Option<(String, String)>,
    flags: Vec<String>,
    directory: Scratch,
}

struct Member {
    client_port: u16,
    peer_url: String,
}

impl Member {
    fn new() -> Self {
        Self {
            client_port: free_port(),
            peer_url: format!("http://127.0.0.1:{}", free_port()),
        }
    }
}

impl EtcdSetup {
    /// Sets the number of members, 1 by default.
    pub fn members(mut self, count: usize) -> Self {
        self.members.resize_with(count, Member::new);
        self
    }

    /// Makes clients use TLS. [`Etcd::authority`] issues the certificate.
    pub fn tls(mut self) -> Self {
        let authority = Authority::create("etcd authority");
        let server = authority.issue("127.0.0.1");
        self.tls = Some((authority, server));
        self
    }

    /// Admits only this user, who may read and write every key.
    pub fn password(mut self, username: &str, password: &str) -> Self {
        self.login = Some((username.to_owned(), password.to_owned()));
        self
    }

    /// Adds a flag for every member, such as `--auth-token-ttl=1`.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// Starts the members, and waits until each of them serves.
    #[track_caller]
    pub fn start(self) -> Etcd {
        let members = 0..self.members.len();
        let mut etcd = Etcd {
            processes: members.clone().map(|member| self.spawn(member)).collect(),
            setup: self,
        };
        members.for_each(|member| etcd.wait_until_healthy(member));
        if let Some((username, password)) = &etcd.setup.login {
            etcd.setup.gateway(0).require_login(username, password);
        }
        etcd
    }

    #[track_caller]
    fn spawn(&self, member: usize) -> Process {
        let (name, url) = (format!("member-{member}"), self.url(member));
        let peers: Vec<_> = (self.members.iter().enumerate())
            .map(|(index, peer)| format!("member-{index}={}", peer.peer_url))
            .collect();
        let peer_url = &self.members[member].peer_url;
        let mut command = Command::new("etcd");
        command
            .args(["--name", &name, "--data-dir"])
            .arg(self.directory.path().join(&name))
            .args(["--listen-client-urls", &url])
            .args(["--advertise-client-urls", &url])
            .args(["--listen-peer-urls", peer_url])
            .args(["--initial-advertise-peer-urls", peer_url])
            .args(["--initial-cluster", &peers.join(",")])
            // No test cuts the power, and a disk that other tests keep busy would cause elections.
            .args(["--unsafe-no-fsync", "--bcrypt-cost=4"]);
        if peers.len() == 1 {
            // A lone member has no one to wait for. This also allows leases of one second.
            command.args(["--heartbeat-interval=40", "--election-timeout=200"]);
        }
        if let Some((_, server)) = &self.tls {
            command.arg("--cert-file").arg(&server.cert_file);
            command.arg("--key-file").arg(&server.key_file);
        }
        Process::spawn(&format!("etcd {name}"), command.args(&self.flags))
    }

    fn url(&self, member: usize) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.members[member].client_port)
    }

    fn gateway(&self, member: usize) -> Gateway {
        let authority = self.tls.as_ref().map(|(authority, _)| authority);
        Gateway::new(self.members[member].client_port, authority)
    }
}

impl Etcd {
    /// Starts one member with nothing special.
    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    /// Begins the settings of a cluster.
    pub fn setup() -> EtcdSetup {
        EtcdSetup {
            members: vec![Member::new()],
            tls: None,
            login: None,
            flags: Vec::new(),
            directory: Scratch::create(),
        }
    }

    /// The port on which a member serves clients.
    pub fn port(&self, member: usize) -> u16 {
        self.setup.members[member].client_port
    }

    /// The client URLs of all members.
    pub fn endpoints(&self) -> Vec<String> {
        let members = 0..self.processes.len();
        members.map(|member| self.setup.url(member)).collect()
    }

    /// The certificate of the authority behind [`EtcdSetup::tls`].
    pub fn authority(&self) -> Option<PathBuf> {
        let (authority, _) = self.setup.tls.as_ref()?;
        Some(authority.cert_file.clone())
    }

    /// The value of `stores.lease` for this cluster, with its authority and login.
    pub fn lease_store(&self, lease_ttl: &str) -> Value {
        let mut options = json!({"endpoints": self.endpoints(), "lease_ttl": lease_ttl});
        if let Some(file) = self.authority() {
            options["tls"] = json!({"ca_cert_file": file});
        }
        if let Some((username, password)) = &self.setup.login {
            options["username"] = json!(username);
            options["password"] = json!(password);
        }
        json!({"type": "etcd", "options": options})
    }

    /// Every key, in order. Waits for a member that has a quorum.
    #[track_caller]
    pub fn entries(&mut self) -> Vec<Entry> {
        wait_for("etcd to list its keys", || {
            (self.gateways().into_iter()).find_map(|(_, gateway)| gateway.entries())
        })
    }

    /// The member that leads, once there is one.
    #[track_caller]
    pub fn leader(&mut self) -> usize {
        wait_for("etcd to have a leader", || {
            (self.gateways().into_iter())
                .find_map(|(member, gateway)| gateway.is_leader().then_some(member))
        })
    }

    /// A member's process, for its log and for signals.
    pub fn process(&mut self, member: usize) -> &mut Process {
        &mut self.processes[member]
    }

    /// Stops a member in good order: a leader first hands over.
    #[track_caller]
    pub fn stop(&mut self, member: usize) {
        self.processes[member].signal(Signal::TERM);
        self.processes[member].finish();
    }

    /// Sends a member SIGKILL, and waits until it is gone.
    #[track_caller]
    pub fn kill(&mut self, member: usize) {
        self.processes[member].signal(Signal::KILL);
        self.processes[member].finish();
    }

    /// Deletes the data of a member that is down.
    #[track_caller]
    pub fn erase(&self, member: usize) {
        let data = self.setup.directory.path().join(format!("member-{member}"));
        std::fs::remove_dir_all(data).expect("the member's data can be removed");
    }

    /// Starts every member that is down, and waits until all serve.
    #[track_caller]
    pub fn restart(&mut self) {
        for (member, process) in self.processes.iter_mut().enumerate() {
            if !process.is_running() {
                *process = self.setup.spawn(member);
            }
        }
        (0..self.processes.len()).for_each(|member| self.wait_until_healthy(member));
    }

    #[track_caller]
    fn wait_until_healthy(&mut self, member: usize) {
        let gateway = self.setup.gateway(member);
        wait_until("etcd to be healthy", || {
            assert!(self.processes[member].is_running(), "etcd has exited");
            gateway.is_healthy()
        });
    }

    /// The running members that let the user in.
    fn gateways(&mut self) -> Vec<(usize, Gateway)> {
        let setup = &self.setup;
        (self.processes.iter_mut().enumerate())
            .filter_map(|(member, process)| {
                let gateway = process.is_running().then(|| setup.gateway(member))?;
                match &setup.login {
                    Some((name, password)) => Some((member, gateway.log_in(name, password)?)),
                    None => Some((member, gateway)),
                }
            })
            .collect()
    }
}
