//! The SDK's client, with the standard chains of credentials and regions.

use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;

use super::failure::{Blame, Failure};
use super::options::{NamedQueue, Search, Service};

/// How long a call may take with the SDK's own retries, unless it is a poll or a send.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A new client. It reads the profile files afresh, so that corrected credentials need no restart.
pub async fn connect(service: &Service) -> Result<Client, Failure> {
    let http = aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .build_https();
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone());
    if let Some(region) = &service.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(profile) = &service.profile {
        loader = loader.profile_name(profile);
    }
    if let Some(endpoint) = &service.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let shared = Box::pin(loader.load()).await;
    if shared.region().is_none() {
        return Err(Failure::new(
            Blame::Service,
            "no region is known; set `region`, or AWS_REGION",
        ));
    }
    let mut config = aws_sdk_sqs::config::Builder::from(&shared);
    // The standard chain would prefer keys in the environment to the profile that the user chose.
    if let Some(profile) = &service.profile {
        let context = ProviderConfig::without_region()
            .with_region(shared.region().cloned())
            .with_behavior_version(shared.behavior_version())
            .with_http_client(http);
        config = config.credentials_provider(
            ProfileFileCredentialsProvider::builder()
                .configure(&context)
                .profile_name(profile)
                .build(),
        );
    }
    if let Some(keys) = &service.keys {
        config = config.credentials_provider(keys.clone());
    }
    Ok(Client::from_conf(config.build()))
}

/// Awaits a call for at most `timeout`.
pub async fn within<T, E>(
    timeout: Duration,
    call: impl Future<Output = Result<T, SdkError<E>>>,
) -> Result<T, Failure>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    // The SDK's futures are kilobytes long, and would be copied with each future around them.
    match tokio::time::timeout(timeout, Box::pin(call)).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Failure::new(
            Blame::Service,
            format!("SQS did not answer within {timeout:?}"),
        )),
    }
}

pub async fn look_up(client: &Client, queue_name: &str) -> Result<String, Failure> {
    let output = within(
        CALL_TIMEOUT,
        client.get_queue_url().queue_name(queue_name).send(),
    )
    .await?;
    output.queue_url.ok_or_else(|| {
        Failure::new(
            Blame::Service,
            "the answer has no queue URL; check `endpoint`",
        )
    })
}

/// The queue with its real name, if it is described by its tags.
pub async fn resolve(client: &Client, queue: &NamedQueue) -> Result<NamedQueue, Failure> {
    let Some(search) = &queue.search else {
        return Ok(queue.clone());
    };
    let name_of = |url: &str| url.rsplit('/').next().unwrap_or_default().to_owned();
    let cause = match &find_tagged(client, search).await?[..] {
        [url] => {
            return Ok(NamedQueue {
                name: name_of(url),
                url: Some(url.clone()),
                search: None,
            });
        }
        [] => "no queue has these tags; tag one, or correct `queue_tags`".into(),
        [one, other, ..] => format!(
            "both {:?} and {:?} have these tags; add a tag, or `queue_name_prefix`",
            name_of(one),
            name_of(other)
        ),
    };
    Err(Failure::new(Blame::Queue, cause))
}

async fn find_tagged(client: &Client, search: &Search) -> Result<Vec<String>, Failure> {
    const SEARCHED_MAX: i32 = 1000;
    let call = (client.list_queues())
        .set_queue_name_prefix(search.name_prefix.clone())
        .max_results(SEARCHED_MAX);
    let listed = within(CALL_TIMEOUT, call.send()).await?;
    if listed.next_token.is_some() {
        let cause = format!(
            "at most {SEARCHED_MAX} queues are searched; narrow them with `queue_name_prefix`"
        );
        return Err(Failure::new(Blame::Queue, cause));
    }
    let mut found = Vec::new();
    for url in listed.queue_urls.unwrap_or_default() {
        let tags = match within(
            CALL_TIMEOUT,
            client.list_queue_tags().queue_url(&url).send(),
        )
        .await
        {
            // It was deleted after the listing.
            Err(failure) if failure.blame == Blame::Queue => continue,
            answer => answer?.tags.unwrap_or_default(),
        };
        if (search.tags.iter()).all(|(name, value)| tags.get(name) == Some(value)) {
            found.push(url);
        }
    }
    Ok(found)
}

/// Checks that the queue at `url` is there, without touching a message.
pub async fn verify(client: &Client, url: &str) -> Result<(), Failure> {
    let call = (client.get_queue_attributes())
        .queue_url(url)
        .attribute_names(QueueAttributeName::QueueArn);
    match within(CALL_TIMEOUT, call.send()).await {
        // A policy may allow sending or receiving, and nothing else.
        Err(failure) if failure.blame != Blame::Permission => Err(failure),
        _ => Ok(()),
    }
}
