//! Every real MQTT broker that runs here, behind one face.

use std::process::Command;

use super::{Client, Mosquitto};
use crate::rabbitmq::{RabbitMq, unique_name};
use crate::{Process, Scratch, free_port, profile_directory, wait_until};

/// A make of broker. Only tests in a module called `conda` may use `Mosquitto20` and `RabbitMq4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brand {
    /// Debian's 2.0.11.
    Mosquitto11,
    /// conda-forge's 2.0.20.
    Mosquitto20,
    /// Debian's RabbitMQ with its plugin, which has only MQTT 3.1.1.
    RabbitMq3,
    /// conda-forge's RabbitMQ with its plugin.
    RabbitMq4,
    /// rumqttd's listener for MQTT 5.
    Rumqttd,
    /// Its listener for 3.1.1, which hangs up on any other version.
    Rumqttd311,
}

impl Brand {
    /// Every brand, in the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::Mosquitto11,
        Self::Mosquitto20,
        Self::RabbitMq3,
        Self::RabbitMq4,
        Self::Rumqttd,
        Self::Rumqttd311,
    ];

    /// Whether it has MQTT 5.
    pub const fn speaks_5(self) -> bool {
        !matches!(self, Self::RabbitMq3 | Self::Rumqttd311)
    }

    /// Whether it is one of the Mosquittos.
    pub const fn is_mosquitto(self) -> bool {
        matches!(self, Self::Mosquitto11 | Self::Mosquitto20)
    }
}

/// A broker with its default settings. A RabbitMQ is shared, so topics and client ids come from [`name`](Self::name).
pub struct Broker {
    brand: Brand,
    port: u16,
    suffix: String,
    mosquitto: Option<Mosquitto>,
    _rumqttd: Option<(Process, Scratch)>,
}

impl Broker {
    /// Starts one, and waits until it listens.
    #[track_caller]
    pub fn start(brand: Brand) -> Self {
        match brand {
            Brand::Mosquitto11 => Self::of_mosquitto(brand, Mosquitto::start()),
            Brand::Mosquitto20 => {
                Self::of_mosquitto(brand, Mosquitto::setup().conda_build().start())
            }
            Brand::RabbitMq3 => Self::at(brand, RabbitMq::shared().mqtt_port()),
            Brand::RabbitMq4 => Self::at(brand, RabbitMq::shared_conda().mqtt_port()),
            Brand::Rumqttd | Brand::Rumqttd311 => {
                let port = free_port();
                Self {
                    _rumqttd: Some(start_rumqttd(if brand.speaks_5() { 5 } else { 4 }, port)),
                    ..Self::at(brand, port)
                }
            }
        }
    }

    /// For a Mosquitto with settings of its own.
    pub fn of_mosquitto(brand: Brand, mosquitto: Mosquitto) -> Self {
        let port = mosquitto.port();
        Self {
            mosquitto: Some(mosquitto),
            ..Self::at(brand, port)
        }
    }

    fn at(brand: Brand, port: u16) -> Self {
        let is_shared = matches!(brand, Brand::RabbitMq3 | Brand::RabbitMq4);
        let suffix = if is_shared {
            unique_name("")
        } else {
            String::new()
        };
        Self {
            brand,
            port,
            suffix,
            mosquitto: None,
            _rumqttd: None,
        }
    }

    /// `stem`, made unique if the broker is shared.
    pub fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.suffix)
    }

    /// The port of its listener.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its listener as a `tcp://` URL.
    pub fn url(&self) -> String {
        format!("tcp://127.0.0.1:{}", self.port)
    }

    /// A new client, of the newest version that it speaks.
    #[track_caller]
    pub fn client(&self) -> Client {
        match self.brand.speaks_5() {
            true => Client::connect(self.port),
            false => Client::connect_v311(self.port),
        }
    }

    /// The Mosquitto, if it is one.
    pub fn mosquitto(&mut self) -> Option<&mut Mosquitto> {
        self.mosquitto.as_mut()
    }
}

/// It has no defaults, so the limits are those of the config that it generates.
#[track_caller]
fn start_rumqttd(version: u8, port: u16) -> (Process, Scratch) {
    let program = std::env::var_os("SHARDBRIDGE_TEST_RUMQTTD").map_or_else(
        || profile_directory().with_file_name("servers/rumqttd/bin/rumqttd"),
        Into::into,
    );
    let directory = Scratch::create();
    let config = format!(
        "id = 0\n\
         [router]\n\
         max_connections = 10010\nmax_outgoing_packet_count = 200\nmax_segment_size = 104857600\nmax_segment_count = 10\n\
         [v{version}.1]\n\
         name = 'test'\nlisten = '127.0.0.1:{port}'\nnext_connection_delay_ms = 1\n\
         [v{version}.1.connections]\n\
         connection_timeout_ms = 60000\nmax_payload_size = 20480\nmax_inflight_count = 100\n"
    );
    let file = directory.write("rumqttd.toml", config);
    let process = Process::spawn(
        "rumqttd",
        Command::new(program).args(["-q", "-c"]).arg(file),
    );
    wait_until("rumqttd to listen", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (process, directory)
}
