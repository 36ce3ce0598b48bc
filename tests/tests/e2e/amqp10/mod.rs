//! The AMQP 1.0 transport, in what the contract does not cover.

mod plugin;
mod rig;
mod scripted;
mod subscriptions;

/// On RabbitMQ 4.2.
mod conda {
    mod bounds;
    mod links;
    mod logins;
    mod messages;
    mod outcomes;
}
