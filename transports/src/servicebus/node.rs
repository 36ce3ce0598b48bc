//! Requests to `$cbs` and to an entity's `$management`, one at a time.
//!
//! fe2o3-amqp's management client neither watches for a detachment while it waits nor shows an
//! error's condition, so the two links are our own.

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Message, MessageId, Outcome, Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use fe2o3_amqp::{Receiver, Sender};
use futures_util::FutureExt;

use crate::amqp10::connection::{Connection, unique_name};
use crate::amqp10::failure::{Condition, Failure};

pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";

pub type Request = Message<AmqpValue<Value>>;

/// The body of a success, or why the service refused.
pub type Answer = Result<Value, Condition>;

/// Naming the receiver's link keeps that from counting as idle.
pub fn management_request(
    operation: &str,
    link_name: &str,
    (name, value): (&str, Value),
) -> Request {
    let fields = ApplicationProperties::builder()
        .insert("operation", operation)
        .insert("associated-link-name", link_name);
    Message::builder()
        .application_properties(fields.build())
        .value(Value::Map(
            [(Value::from(name), value)].into_iter().collect(),
        ))
        .build()
}

pub struct Node {
    address: String,
    links: Option<Box<Links>>,
}

impl Node {
    /// Nothing is attached before the first request.
    pub fn new(address: String) -> Self {
        Self {
            address,
            links: None,
        }
    }

    /// Attaches again if the service has detached the links since the last request.
    pub async fn ask(
        &mut self,
        connection: &Connection,
        request: Request,
    ) -> Result<Answer, Failure> {
        let exchange = async {
            if self.links.is_some() {
                match self.attempt(connection, request.clone()).await {
                    Err(Failure::Link(_)) => {}
                    other => return other,
                }
            }
            self.attempt(connection, request).await
        };
        // The library's futures are large, and each caller's would hold them again.
        connection.call(Box::pin(exchange)).await
    }

    async fn attempt(
        &mut self,
        connection: &Connection,
        request: Request,
    ) -> Result<Answer, Failure> {
        let mut links = match self.links.take() {
            Some(links) => links,
            None => Box::pin(Links::attach(connection, &self.address)).await?,
        };
        let result = Box::pin(links.exchange(request)).await;
        match result {
            Ok(_) => self.links = Some(links),
            // Its links end with it.
            Err(_) => drop(links.session.end().await),
        }
        result
    }
}

struct Links {
    session: SessionHandle<()>,
    requests: Sender,
    replies: Receiver,
    reply_to: String,
    last_id: u64,
}

impl Links {
    async fn attach(connection: &Connection, address: &str) -> Result<Box<Self>, Failure> {
        let mut session = connection.session().await?;
        let (name, reply_to) = (
            unique_name("shardbridge-ask-"),
            unique_name("shardbridge-reply-"),
        );
        let attaching = async {
            let requests = Sender::builder().name(&name).source(&name).target(address);
            let requests = requests.attach(&mut session).await?;
            let replies = Receiver::builder()
                .name(&reply_to)
                .source(address)
                .target(&reply_to);
            Ok((
                requests,
                replies.auto_accept(true).attach(&mut session).await?,
            ))
        };
        match Box::pin(attaching).await {
            Ok((requests, replies)) => Ok(Box::new(Self {
                session,
                requests,
                replies,
                reply_to,
                last_id: 0,
            })),
            Err(failure) => {
                let _ = session.end().await;
                Err(failure)
            }
        }
    }

    async fn exchange(&mut self, mut request: Request) -> Result<Answer, Failure> {
        if let Some(detached) = self.requests.on_detach().now_or_never() {
            return Err(detached.into());
        }
        self.last_id += 1;
        let id = Some(MessageId::from(format!("request-{}", self.last_id)));
        request.properties = Some(Properties {
            message_id: id.clone(),
            reply_to: Some(self.reply_to.clone()),
            ..Properties::default()
        });
        let mut outcome = Box::pin(self.requests.send_batchable(request).await?.fuse());
        loop {
            tokio::select! {
                biased;
                reply = self.replies.recv::<Body<Value>>() => {
                    let reply = reply?.into_message();
                    if reply.properties.as_ref().is_some_and(|own| own.correlation_id == id) {
                        return Ok(read(reply));
                    }
                }
                outcome = &mut outcome => match outcome? {
                    Outcome::Accepted(_) => {}
                    Outcome::Rejected(rejected) => return Err(Failure::Link(rejected.error.map(Into::into))),
                    _ => return Err(Failure::Link(None)),
                },
                detached = self.requests.on_detach() => return Err(detached.into()),
            }
        }
    }
}

/// The two kinds of node spell a reply's fields differently.
pub fn read(reply: Message<Body<Value>>) -> Answer {
    let fields = reply.application_properties.unwrap_or_default().0;
    let field = |names: [&str; 2]| names.into_iter().find_map(|name| fields.get(name));
    let text = |names| match field(names) {
        Some(SimpleValue::String(text)) => Some(text.as_str()),
        Some(SimpleValue::Symbol(text)) => Some(text.as_str()),
        _ => None,
    };
    let status = match field(["status-code", "statusCode"]) {
        Some(&SimpleValue::Int(code)) => i64::from(code),
        Some(&SimpleValue::Uint(code)) => i64::from(code),
        Some(&SimpleValue::Long(code)) => code,
        _ => 0,
    };
    let implied = match (status, reply.body) {
        (200..300, Body::Value(AmqpValue(value))) => return Ok(value),
        (200..300, _) => return Ok(Value::Null),
        (401, _) => UNAUTHORIZED,
        (404, _) => "amqp:not-found",
        (408, _) => "com.microsoft:timeout",
        (410, _) => "com.microsoft:message-lock-lost",
        (429 | 503, _) => "com.microsoft:server-busy",
        (400..500, _) => "amqp:not-allowed",
        _ => "amqp:internal-error",
    };
    let name = text(["error-condition", "errorCondition"]).unwrap_or(implied);
    let description = text(["status-description", "statusDescription"]).unwrap_or_default();
    Err(Condition::new(name, description))
}
