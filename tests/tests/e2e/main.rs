//! Black-box tests of the `shardbridge` command on real servers. `docs/internals/testing.md` says how to run them.

mod amqp10;
mod bridges;
mod certificates;
mod cluster;
mod commands;
mod contract;
mod delivery;
mod drivers;
mod first_hour;
mod gobridge;
mod http;
mod kafka;
mod loops;
mod mqtt;
mod nats;
mod observation;
mod processors;
mod rabbitmq;
mod reload;
mod rig;
mod routing;
mod servicebus;
mod sqs;
mod stdio;
mod storage;
