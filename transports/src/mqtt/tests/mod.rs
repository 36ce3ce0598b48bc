//! The link against a scripted broker, in memory and on virtual time. rumqttc, which shares no code
//! with the link, writes and reads the broker's packets.

mod codec;
mod config;
mod connection;
mod leftovers;
mod machine;
mod mosquitto;
mod quirks;
mod receiving;
mod rig;
mod sending;
mod tls;
