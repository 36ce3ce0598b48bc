//! The HTTP receiver. A request is held open until its message is safe, so its 200 is the ack.
//!
//! [`request`] checks its [`auth`] and has its [`body`] read, [`decode`] makes the message, and [`intake`]
//! hands that to the shard. A refused request stays the client's: nothing is dead-lettered for it.

mod auth;
mod body;
mod credentials;
mod decode;
mod intake;
mod options;
mod repeats;
mod request;

use std::sync::Arc;

use http::{Response, StatusCode};
use shardbridge_core::message::Limits;
use shardbridge_core::ports::{Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan};

use super::Paths;
use super::server::{self, Body, Listener};
use crate::edge::{self, Down, Feed, Source};
use intake::Intake;
pub(super) use options::KEYS;
use options::{Format, Options};
use request::Requests;

/// Plans one link for each receiver.
pub(super) fn plan_all(endpoints: &Endpoints<'_>, paths: &mut Paths) -> Vec<LinkPlan> {
    let plans = endpoints.receivers.iter().map(|receiver| {
        let name = format!("receiver {:?}", receiver.id);
        let options = Options::read(receiver, endpoints.settings, endpoints.receivers.len());
        paths.claim(&options.path, &name, &receiver.options);
        LinkPlan {
            name: name.clone(),
            receivers: vec![ReceiverPlan {
                id: receiver.id.clone(),
                text_headers: options.format == Format::Raw,
                is_http: true,
                ..ReceiverPlan::default()
            }],
            senders: Vec::new(),
            per_shard: false,
            ordered_acks: false,
            connector: Arc::new(Planned {
                name,
                listener: Listener::from_settings(endpoints.settings, &receiver.entry),
                options,
            }),
        }
    });
    plans.collect()
}

#[derive(Clone)]
struct Planned {
    name: String,
    /// Absent only in a config with errors, which never runs.
    listener: Option<Listener>,
    options: Options,
}

impl Connector for Planned {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let receiver = Receiver {
            planned: self.clone(),
            limits: setup.limits,
        };
        edge::receiver(&self.name, &setup, receiver)
    }

    fn source_can_wait(&self) -> bool {
        false
    }
}

struct Receiver {
    planned: Planned,
    limits: Limits,
}

impl Source for Receiver {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let Planned {
            listener, options, ..
        } = &self.planned;
        let listener = listener.as_ref().ok_or("the `http` section has errors")?;
        let intake = Arc::new(Intake::new(feed.clone(), options.ack_timeout));
        let requests = Requests::new(options.clone(), self.limits, intake.clone());
        let mount = listener.mount(&options.path, Arc::new(requests)).await?;
        feed.up();
        intake.pass_acknowledgements().await;
        mount.close().await;
        Ok(())
    }
}

/// Why a request gets no 200.
struct Refusal {
    status: StatusCode,
    /// The cause and the fix, for the client.
    cause: String,
}

impl Refusal {
    fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self {
            status,
            cause: cause.into(),
        }
    }

    /// The same request may succeed later.
    fn for_now(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    fn into_response(self) -> Response<Body> {
        server::refusal(self.status, &self.cause)
    }
}
