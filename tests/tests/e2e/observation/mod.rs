//! What a router shows of itself.

mod api;
mod dashboard;
mod demo;
mod grafana;
mod latency;
mod metrics;
mod tap;
mod traces;
