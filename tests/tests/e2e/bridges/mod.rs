//! EMS-style bridges, made in `shardbridge admin`. Queues are on RabbitMQ, and topics there or on MQTT.

/// Turns `fn name(topics: Topics)` into `name::rabbitmq` and `name::mqtt`.
macro_rules! on_both_brokers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::bridges::rig::Topics;

            #[test]
            fn rabbitmq() {
                super::$name(Topics::RabbitMq);
            }

            #[test]
            fn mqtt() {
                super::$name(Topics::Mqtt);
            }
        }
    )+};
}

mod restarts;
mod retiring;
mod rig;
mod shapes;
mod shell;
mod transcript;
mod transports;
