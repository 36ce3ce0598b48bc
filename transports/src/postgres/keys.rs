//! The store of leases and keys.

use std::io;
use std::time::Duration;

use shardbridge_core::ports::cluster::{ClusterStore, Failure, Reply, Request};

use super::options::Options;
use super::requests::{self, EXPIRE};
use super::schema::KEYS;
use super::session::Session;

pub struct Keys(Session);

impl Keys {
    pub fn new(options: &Options) -> io::Result<Self> {
        Session::new(options, &KEYS).map(Self)
    }
}

impl ClusterStore for Keys {
    fn call(&mut self, request: &Request, limit: Duration) -> Result<Reply, Failure> {
        let mut has_sent_commit = false;
        let outcome = self.0.run(limit, async |client| {
            client.batch_execute(&[KEYS.begin, EXPIRE].concat()).await?;
            let reply = requests::carry_out(client, request).await?;
            has_sent_commit = true;
            client.batch_execute("COMMIT").await?;
            Ok(reply)
        });
        match outcome {
            Err(failure) if has_sent_commit && matches!(request, Request::Transaction { .. }) => {
                Err(Failure::OutcomeUnknown(failure.to_string()))
            }
            outcome => outcome,
        }
    }
}
