//! The places of SQS: a region or an endpoint, an account and a queue.

use shardbridge_core::ports::places::{Reads, Site, Writes};
use url::Url;

use super::{NamedQueue, ReceiverOptions, Service};
use crate::common::site;

pub fn reads(options: &ReceiverOptions) -> Reads {
    Reads::one(
        site(&options.service, Some(&options.queue)),
        "",
        &options.queue.name,
    )
}

pub fn writes(service: &Service, queue: Option<&NamedQueue>) -> Writes {
    Writes {
        site: site(service, queue),
        address: queue.map(|queue| queue.name.clone()),
        ..Writes::default()
    }
}

/// Only a queue's URL shows its account. Without one, the profile stands for the account.
fn site(service: &Service, queue: Option<&NamedQueue>) -> Site {
    let parse = |url: &Option<String>| Url::parse(url.as_deref()?).ok();
    let endpoint = parse(&service.endpoint).and_then(|url| {
        Some(site::authority(
            url.host_str()?,
            url.port_or_known_default()?,
        ))
    });
    let account = (queue.and_then(|queue| parse(&queue.url)))
        .and_then(|url| Some(url.path().rsplit_once('/')?.0.to_owned()));
    let parts = [
        endpoint,
        service.region.clone(),
        account.or(service.profile.clone()),
    ];
    Site::named(format!(
        "sqs://{}",
        parts.map(Option::unwrap_or_default).join("/")
    ))
}
