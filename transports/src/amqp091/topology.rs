//! Exchanges, queues and bindings, declared on every connection so that a broker which lost them
//! gets them back. Names are [`ShortString`]s, whose length was checked where they were read.

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use super::client::{Connection, Failure, code};

/// How an exchange or a queue is made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traits {
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
}

impl Traits {
    pub fn durable() -> Self {
        Self {
            durable: true,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exchange {
    /// Empty for the default exchange.
    pub name: ShortString,
    pub kind: ExchangeKind,
    pub traits: Traits,
}

/// What the config says of an exchange's type.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ExchangeKind {
    /// Nothing: the exchange must exist.
    #[default]
    Existing,
    /// Any will do, and a missing exchange is made `direct`.
    Any,
    Exactly(ShortString),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub name: ShortString,
    pub traits: Traits,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub exchange: Exchange,
    pub routing_key: ShortString,
    pub arguments: FieldTable,
}

/// A queue to consume from.
#[derive(Clone, Debug)]
pub struct SourceQueue {
    pub name: ShortString,
    /// How to make it, once for each binding. With none it must exist.
    pub declarations: Vec<(Queue, Option<Binding>)>,
}

impl SourceQueue {
    /// Declares and binds it, or checks that it exists.
    pub async fn set_up(&self, connection: &mut Connection) -> Result<(), Failure> {
        if self.declarations.is_empty() {
            return self.find(connection).await;
        }
        for (queue, binding) in &self.declarations {
            queue.declare(connection).await?;
            if let Some(binding) = binding {
                queue.bind(binding, connection).await?;
            }
        }
        Ok(())
    }

    /// Checks that it exists.
    pub async fn find(&self, connection: &mut Connection) -> Result<(), Failure> {
        let look = queue::AMQPMethod::Declare(queue::Declare {
            queue: self.name.clone(),
            passive: true,
            ..Default::default()
        });
        connection.call(AMQPClass::Queue(look)).await.map(drop)
    }

    /// Whether the broker deletes it when its last consumer leaves, as far as the config tells.
    pub fn ends_with_consumer(&self) -> bool {
        (self.declarations.iter()).any(|(queue, _)| queue.traits.auto_delete)
    }

    /// Whether the broker serves one of its consumers at a time, as far as the config tells.
    pub fn has_single_consumer(&self) -> bool {
        self.declarations.iter().any(|(queue, _)| {
            let argument = queue
                .traits
                .arguments
                .inner()
                .get("x-single-active-consumer");
            argument == Some(&AMQPValue::Boolean(true))
        })
    }
}

impl Exchange {
    /// Whether a message's headers decide where it goes, as far as the config tells.
    pub fn routes_by_headers(&self) -> bool {
        matches!(&self.kind, ExchangeKind::Exactly(kind) if kind.as_str() == "headers")
            || matches!(self.name.as_str(), "amq.headers" | "amq.match")
    }

    /// Whether it is a topic exchange, as far as the config tells.
    pub fn routes_by_levels(&self) -> bool {
        matches!(&self.kind, ExchangeKind::Exactly(kind) if kind.as_str() == "topic")
            || self.name.as_str() == "amq.topic"
    }

    pub async fn declare(&self, connection: &mut Connection) -> Result<(), Failure> {
        let method = |kind: &ShortString, passive| {
            AMQPClass::Exchange(exchange::AMQPMethod::Declare(exchange::Declare {
                exchange: self.name.clone(),
                kind: kind.clone(),
                passive,
                durable: self.traits.durable,
                auto_delete: self.traits.auto_delete,
                arguments: self.traits.arguments.clone(),
                ..Default::default()
            }))
        };
        let (name, direct) = (self.name.as_str(), ShortString::from("direct"));
        match &self.kind {
            _ if name.is_empty() => Ok(()),
            kind if *kind == ExchangeKind::Existing || name.starts_with("amq.") => {
                connection.call(method(&direct, true)).await.map(drop)
            }
            ExchangeKind::Exactly(kind) => {
                // An exchange of another type would route wrongly.
                let is_harmless = |text: &str| !text.contains("arg 'type'");
                ensure(connection, |passive| method(kind, passive), is_harmless).await
            }
            _ => ensure(connection, |passive| method(&direct, passive), |_| true).await,
        }
    }
}

impl Queue {
    pub fn durable(name: ShortString) -> Self {
        let traits = Traits::durable();
        Self { name, traits }
    }

    pub async fn declare(&self, connection: &mut Connection) -> Result<(), Failure> {
        let method = |passive| {
            AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
                queue: self.name.clone(),
                passive,
                durable: self.traits.durable,
                auto_delete: self.traits.auto_delete,
                arguments: self.traits.arguments.clone(),
                ..Default::default()
            }))
        };
        ensure(connection, method, |_| true).await
    }

    /// Declares the binding, and its exchange.
    pub async fn bind(
        &self,
        binding: &Binding,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        binding.exchange.declare(connection).await?;
        let bind = queue::AMQPMethod::Bind(queue::Bind {
            queue: self.name.clone(),
            exchange: binding.exchange.name.clone(),
            routing_key: binding.routing_key.clone(),
            nowait: false,
            arguments: binding.arguments.clone(),
        });
        connection.call(AMQPClass::Queue(bind)).await.map(drop)
    }

    /// Binds it to an exchange that is declared already.
    pub async fn bind_by_key(
        &self,
        exchange: &ShortString,
        key: &ShortString,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        let bind = queue::AMQPMethod::Bind(queue::Bind {
            queue: self.name.clone(),
            exchange: exchange.clone(),
            routing_key: key.clone(),
            ..Default::default()
        });
        connection.call(AMQPClass::Queue(bind)).await.map(drop)
    }
}

/// Goes on after a refused declaration, where one bridge's queue must not hold up the others.
pub async fn tolerate(
    outcome: Result<(), Failure>,
    connection: &mut Connection,
) -> Result<(), Failure> {
    let Err(Failure::Channel(refusal)) = outcome else {
        return outcome;
    };
    tracing::warn!(
        "the broker refused to set up a bridge's queue: {}; see that it exists and is bound",
        refusal.text
    );
    connection.open_channel().await
}

/// Declares something, or makes do with what exists if the user may not declare it or it differs in
/// a way that `is_harmless`. The argument of `declaration` says whether it only looks.
async fn ensure(
    connection: &mut Connection,
    declaration: impl Fn(bool) -> AMQPClass,
    is_harmless: impl Fn(&str) -> bool,
) -> Result<(), Failure> {
    let refusal = match connection.call(declaration(false)).await {
        Err(Failure::Channel(refusal))
            if matches!(
                refusal.code,
                code::ACCESS_REFUSED | code::PRECONDITION_FAILED
            ) && is_harmless(&refusal.text) =>
        {
            refusal
        }
        other => return other.map(drop),
    };
    connection.open_channel().await?;
    match connection.call(declaration(true)).await {
        Ok(_) => {
            tracing::info!(
                "using what the broker has, as it refused a declaration: {}",
                refusal.text
            );
            Ok(())
        }
        Err(Failure::Channel(_)) => Err(Failure::Channel(refusal)),
        Err(failure) => Err(failure),
    }
}
