//! A receiver's calls to its queue.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName,
};

use super::leases::Claim;
use crate::sqs::client::{self, CALL_TIMEOUT, within};
use crate::sqs::failure::Failure;
use crate::sqs::limits::{self, BATCH_ENTRIES_MAX};
use crate::sqs::options::{NamedQueue, ReceiverOptions};

/// Short enough to try again before the default visibility timeout ends.
const EXTENSION_TIMEOUT: Duration = Duration::from_secs(5);

/// The entries of a batch that failed. Their ids are the claims' tags.
pub type Answer = Result<Vec<BatchResultErrorEntry>, Failure>;

#[derive(Clone)]
pub struct Queue {
    client: Client,
    url: String,
    pub name: String,
}

impl Queue {
    pub async fn connect(options: &ReceiverOptions) -> Result<Self, Failure> {
        let client = client::connect(&options.service).await?;
        let NamedQueue { name, url, .. } = client::resolve(&client, &options.queue).await?;
        let url = match url {
            Some(url) => url,
            None => client::look_up(&client, &name).await?,
        };
        Ok(Self { client, url, name })
    }

    pub async fn verify(&self) -> Result<(), Failure> {
        client::verify(&self.client, &self.url).await
    }

    pub async fn receive(
        &self,
        options: &ReceiverOptions,
        wait_s: u64,
    ) -> Result<Vec<Message>, Failure> {
        // With this id, the SDK's retry gets the messages of a lost answer, which block their groups.
        let attempt_id =
            limits::is_fifo(&self.name).then(|| format!("{:032x}", fastrand::u128(..)));
        let call = (self.client.receive_message())
            .queue_url(&self.url)
            .max_number_of_messages(BATCH_ENTRIES_MAX as i32)
            .wait_time_seconds(wait_s as i32)
            .visibility_timeout(options.visibility_s as i32)
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::All)
            .set_receive_request_attempt_id(attempt_id);
        let output = within(Duration::from_secs(wait_s) + CALL_TIMEOUT, call.send()).await?;
        Ok(output.messages.unwrap_or_default())
    }

    pub async fn delete(&self, claims: &[Claim]) -> Answer {
        let entry = |claim: &Claim| {
            let entry = DeleteMessageBatchRequestEntry::builder()
                .id(claim.tag.to_string())
                .receipt_handle(&claim.handle);
            entry.build().expect("the id and the handle are set")
        };
        let call = self
            .client
            .delete_message_batch()
            .queue_url(&self.url)
            .set_entries(Some(claims.iter().map(entry).collect()));
        Ok(within(CALL_TIMEOUT, call.send()).await?.failed)
    }

    pub async fn change_visibility(&self, claims: &[Claim]) -> Answer {
        let entry = |claim: &Claim| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(claim.tag.to_string())
                .receipt_handle(&claim.handle)
                .visibility_timeout(claim.visibility_s as i32);
            entry.build().expect("the id and the handle are set")
        };
        let call = self
            .client
            .change_message_visibility_batch()
            .queue_url(&self.url)
            .set_entries(Some(claims.iter().map(entry).collect()));
        Ok(within(EXTENSION_TIMEOUT, call.send()).await?.failed)
    }
}
