//! Looking after the queues that have no consumer, on a connection where a refusal costs no deliveries.

use std::time::Duration;

use super::client::{Connection, Failure};
use super::receiver::Consumer;
use super::subscriptions::{Check, Finding, consume};

/// The time between two inspections.
pub const INTERVAL: Duration = Duration::from_secs(1);

/// Runs the checks, on the connection of the last inspection if there is one, and gives that back.
pub async fn inspect(
    consumer: &Consumer,
    checks: Vec<Check>,
    connection: Option<Connection>,
) -> (Vec<Finding>, Option<Connection>) {
    let mut findings = Vec::new();
    if checks.is_empty() {
        if let Some(connection) = connection {
            // Nothing depends on the answer.
            let _ = connection.close().await;
        }
        return (findings, None);
    }
    let run = async {
        let mut connection = match connection {
            Some(connection) => connection,
            None => consumer.connect(" (checking queues)", 1).await?,
        };
        for check in &checks {
            let outcome = check.run(consumer, &mut connection).await;
            findings.push(Finding {
                position: check.position,
                trouble: consumer.trouble_of(outcome, &mut connection).await?,
            });
        }
        Ok::<_, Failure>(connection)
    };
    // A connection that fails says nothing of a queue, and the next inspection opens another.
    let connection = run.await.ok();
    (findings, connection)
}

impl Check {
    async fn run(&self, consumer: &Consumer, connection: &mut Connection) -> Result<(), Failure> {
        if !self.was_in_trouble {
            match self.queue.find(connection).await {
                Err(Failure::Channel(_)) => connection.open_channel().await?,
                found => return found,
            }
        }
        self.queue.set_up(connection).await?;
        if self.was_in_trouble {
            consumer.check_kind(&self.queue.name, connection).await?;
        }
        if self.needs_trial {
            connection.limit_prefetch(1).await?;
            let trial = consume(
                &self.queue.name,
                "trial".into(),
                consumer.is_exclusive(),
                None,
            );
            connection.call(trial).await?;
            connection.close_channel().await?;
            connection.open_channel().await?;
        }
        Ok(())
    }
}
