//! Sends messages in concurrent batches, and finds out which one a failed batch is about.

pub(super) mod backlog;
pub(super) mod urls;

use std::sync::Mutex;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    MessageSystemAttributeNameForSends, MessageSystemAttributeValue, SendMessageBatchRequestEntry,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shardbridge_core::message::Reason;
use shardbridge_core::ports::{Outcome, Room};

use super::failure::{Blame, Failure};
use super::limits::BATCH_ENTRIES_MAX;
use super::options::{NamedQueue, SenderOptions};
use super::{client, mapping};
use crate::edge::{Down, DownKind, Parcel, Sends, Target, lock};
use backlog::{Backlog, Entry};
use urls::Urls;

const REQUESTS_MAX: usize = 16;
/// Looked up by a sender that has no queue of its own. It need not exist.
const PROBED_QUEUE: &str = "shardbridge-probe";
/// So many unclear failures in a row are no longer put down to single messages.
const UNCLEAR_RUN_MAX: usize = 2;

/// A full batch for every request, and one more behind each. Waiting here counts towards `send_timeout`.
pub const WINDOW: Room = Room {
    messages: 2 * REQUESTS_MAX * BATCH_ENTRIES_MAX,
    bytes: 16 << 20,
};

impl Target for SenderOptions {
    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let client = client::connect(&self.service)
            .await
            .map_err(|failure| failure.cause)?;
        let queue = match &self.queue {
            Some(queue) => Some(
                (client::resolve(&client, queue).await)
                    .map_err(|failure| failure.about(&queue.name))?,
            ),
            None => None,
        };
        let connection = Connection {
            options: self,
            queue,
            sends,
            client,
            urls: Mutex::default(),
        };
        match &connection.queue {
            Some(queue) => {
                (connection.find(queue).await).map_err(|failure| failure.about(&queue.name))?
            }
            None => connection.reach().await.map_err(|failure| failure.cause)?,
        }
        sends.up();

        let (mut backlog, mut parcels, mut requests) =
            (Backlog::default(), Vec::new(), FuturesUnordered::new());
        loop {
            while requests.len() < REQUESTS_MAX
                && let Some(batch) = backlog.next_batch()
            {
                requests.push(connection.deliver(batch));
            }
            tokio::select! {
                is_open = sends.take(&mut parcels) => {
                    if !is_open {
                        return Ok(());
                    }
                    parcels.drain(..).for_each(|parcel| connection.enqueue(&parcel, &mut backlog));
                }
                Some((batch, result)) = requests.next() => {
                    backlog.finish(&batch);
                    let Err(failure) = result else { continue };
                    let cause = failure.about(&batch[0].queue_name);
                    let is_passing = matches!(failure.blame, Blame::Throttling | Blame::Unclear);
                    if is_passing || connection.stops_everything(&failure) {
                        // What the other requests achieve need not be sent again.
                        requests.count().await;
                        let kind = if is_passing { DownKind::HandBack } else { DownKind::Outage };
                        return Err(Down { kind, ..cause.into() });
                    }
                    // Those behind the batch must not overtake it if the queue appears just now.
                    for ticket in backlog.abandon(&batch[0].queue_name) {
                        sends.report(ticket, Outcome::AddressRefused(cause.clone()));
                    }
                }
            }
        }
    }
}

struct Connection<'a> {
    options: &'a SenderOptions,
    /// The sender's own queue, by its real name.
    queue: Option<NamedQueue>,
    sends: &'a Sends,
    client: Client,
    urls: Mutex<Urls>,
}

impl Connection<'_> {
    /// Checks that the sender's own queue is there.
    async fn find(&self, queue: &NamedQueue) -> Result<(), Failure> {
        let Some(url) = &queue.url else {
            return self.url_of(&queue.name).await.map(drop);
        };
        lock(&self.urls).insert(&queue.name, url);
        client::verify(&self.client, url).await
    }

    /// Checks that SQS answers, and knows the credentials.
    async fn reach(&self) -> Result<(), Failure> {
        match client::look_up(&self.client, PROBED_QUEUE).await {
            Err(failure) if !matches!(failure.blame, Blame::Queue | Blame::Permission) => {
                Err(failure)
            }
            _ => Ok(()),
        }
    }

    async fn url_of(&self, queue_name: &str) -> Result<String, Failure> {
        if let Some(url) = lock(&self.urls).get(queue_name) {
            return Ok(url);
        }
        let url = client::look_up(&self.client, queue_name).await?;
        lock(&self.urls).insert(queue_name, &url);
        Ok(url)
    }

    fn enqueue(&self, parcel: &Parcel, backlog: &mut Backlog) {
        let address = String::from_utf8_lossy(&parcel.address);
        let queue_name = self.queue.as_ref().map_or(&*address, |queue| &queue.name);
        match mapping::encode(parcel, queue_name, self.options) {
            Ok(message) => backlog.push(Entry::new(parcel, queue_name, message)),
            Err(reason) => self.sends.report(parcel.ticket, Outcome::Rejected(reason)),
        }
    }

    fn stops_everything(&self, failure: &Failure) -> bool {
        match failure.blame {
            Blame::Service => true,
            Blame::Queue => self.options.queue.is_some(),
            Blame::Permission | Blame::Throttling | Blame::Unclear | Blame::Message(_) => false,
        }
    }

    /// Sends a batch and reports on its entries. An error is about the queue or the service.
    async fn deliver(&self, batch: Vec<Entry>) -> (Vec<Entry>, Result<(), Failure>) {
        let results = match self.send(&batch).await {
            Ok(results) => results,
            Err(failure)
                if batch.len() > 1
                    && matches!(failure.blame, Blame::Message(_) | Blame::Unclear) =>
            {
                self.send_singly(&batch).await
            }
            Err(failure) => vec![Err(failure); batch.len()],
        };
        // The entries without a result come again, in their order, once the connection has ended.
        let mut obstacle = (results.last().cloned())
            .filter(|_| results.len() < batch.len())
            .and_then(Result::err);
        for (entry, result) in batch.iter().zip(results) {
            let outcome = match result {
                Ok(()) => {
                    self.sends.count_adapted(entry.message.fields_adapted);
                    Outcome::Accepted
                }
                // Left unreported too.
                Err(failure) if self.stops_everything(&failure) => {
                    obstacle = Some(failure);
                    continue;
                }
                Err(failure) => {
                    let cause = failure.about(&entry.queue_name);
                    match failure.blame {
                        Blame::Message(code) => Outcome::Rejected(Reason::new(code, cause)),
                        Blame::Unclear => Outcome::Refused(cause),
                        Blame::Throttling => {
                            obstacle = Some(failure);
                            Outcome::Unavailable {
                                cause,
                                retry_after: None,
                            }
                        }
                        Blame::Service | Blame::Queue | Blame::Permission => {
                            obstacle.get_or_insert(failure);
                            Outcome::AddressRefused(cause)
                        }
                    }
                }
            };
            self.sends.report(entry.ticket, outcome);
        }
        (batch, obstacle.map_or(Ok(()), Err))
    }

    /// For a batch that failed as a whole, perhaps over one of its messages. It stops short if that
    /// seems not to be so.
    async fn send_singly(&self, batch: &[Entry]) -> Vec<Result<(), Failure>> {
        let (mut results, mut unclear_run) = (Vec::new(), 0);
        for entry in batch {
            let result = self
                .send(std::slice::from_ref(entry))
                .await
                .and_then(|mut results| results.remove(0));
            match result.as_ref().map_err(|failure| failure.blame) {
                Ok(()) | Err(Blame::Message(_)) => unclear_run = 0,
                Err(Blame::Unclear) => unclear_run += 1,
                Err(Blame::Service | Blame::Throttling | Blame::Queue | Blame::Permission) => {
                    results.resize(batch.len(), result);
                    break;
                }
            }
            results.push(result);
            if unclear_run == UNCLEAR_RUN_MAX {
                break;
            }
        }
        results
    }

    /// One request, with a result for each entry.
    async fn send(&self, batch: &[Entry]) -> Result<Vec<Result<(), Failure>>, Failure> {
        let url = self.url_of(&batch[0].queue_name).await?;
        let entries = batch
            .iter()
            .enumerate()
            .map(|(id, entry)| self.request_entry(id, entry));
        let call = self
            .client
            .send_message_batch()
            .queue_url(url)
            .set_entries(Some(entries.collect()));
        let output = Box::pin(call.send()).await?;
        let result = |id: usize| {
            let id = id.to_string();
            match output.failed.iter().find(|entry| entry.id == id) {
                Some(entry) => Err(Failure::of_entry(entry)),
                None if output.successful.iter().any(|entry| entry.id == id) => Ok(()),
                None => Err(Failure::new(
                    Blame::Service,
                    "the answer says nothing of a message; check `endpoint`",
                )),
            }
        };
        Ok((0..batch.len()).map(result).collect())
    }

    fn request_entry(
        &self,
        id: usize,
        Entry { message, .. }: &Entry,
    ) -> SendMessageBatchRequestEntry {
        let mut entry = SendMessageBatchRequestEntry::builder()
            .id(id.to_string())
            .message_body(&message.body)
            .set_message_group_id(message.group_id.clone())
            .set_message_deduplication_id(message.deduplication_id.clone())
            .set_delay_seconds(Some(self.options.delay_s as i32).filter(|delay_s| *delay_s > 0));
        for (name, attribute) in &message.attributes {
            entry = entry.message_attributes(name, attribute.into());
        }
        if let Some(trace_header) = &message.trace_header {
            let value = MessageSystemAttributeValue::builder()
                .data_type("String")
                .string_value(trace_header);
            entry = entry.message_system_attributes(
                MessageSystemAttributeNameForSends::AwsTraceHeader,
                value.build().expect("the data type is set"),
            );
        }
        entry.build().expect("the id and the body are set")
    }
}
