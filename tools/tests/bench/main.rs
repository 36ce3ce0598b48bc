//! `shardbridge-bench` as a user runs it.

mod brokered;
mod command;
mod own_routes;
mod plot;
