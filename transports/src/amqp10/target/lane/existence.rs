//! RabbitMQ 3's plugin lets a sender attach to a queue that does not exist, and then accepts and discards its messages.
//! It does refuse a receiver, so one without credit asks first.

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::receiver::CreditMode;

use crate::amqp10::connection::{Connection, unique_name};
use crate::amqp10::failure::Failure;

/// Fails if `address` is such a queue.
pub async fn check(connection: &Connection, address: &str) -> Result<(), Failure> {
    if !connection.peer().is_rabbitmq_3 || !address.starts_with("/amq/queue/") {
        return Ok(());
    }
    let (mut session, name) = (
        connection.session().await?,
        unique_name("shardbridge-probe-"),
    );
    let probe = Receiver::builder().name(&name).source(address).target(name);
    let attached = probe
        .credit_mode(CreditMode::Manual)
        .attach(&mut session)
        .await;
    let _ = session.end().await;
    match attached.map_err(Failure::from) {
        // Any other refusal may only mean that this user does not read.
        Err(failure)
            if failure
                .condition()
                .is_some_and(|it| it.name == "amqp:not-found") =>
        {
            Err(failure)
        }
        _ => Ok(()),
    }
}
