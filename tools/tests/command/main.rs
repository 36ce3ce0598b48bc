//! The `shardbridge` command as a user runs it, on the transports that need no broker.

mod admin;
mod alerts;
mod bridges;
mod check;
mod demo;
mod dlq;
mod dlq_delete;
mod dlq_edit;
mod dlq_redrive;
mod editors;
mod explain;
mod include;
mod init;
mod library;
mod limits;
#[cfg(feature = "http")]
mod liveness;
mod loops;
mod man;
mod notify;
mod package;
mod pause;
mod run;
mod status;
mod store;
mod support;
mod tap;
mod test;
mod top;
