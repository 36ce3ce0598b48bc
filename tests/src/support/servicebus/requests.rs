//! The request nodes: `$cbs`, and each entity's `$management`.
//!
//! They spell a response's fields differently, as Azure's do.

use fe2o3_amqp::types::definitions::{Error, ErrorCondition};
use fe2o3_amqp::types::messaging::{AmqpValue, ApplicationProperties, Body, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};

use super::namespace::{LOCK_LOST, Namespace, Operation, SERVER_BUSY, SESSION_LOCK_LOST};
use super::tokens::{self, Grant, Rights, now_ms};
use super::wire;
use crate::support::amqp10::{self, Message};

const UNAUTHORIZED: &str = "amqp:unauthorized-access";

/// A status code and a body.
type Answer = Result<(i32, Value), Error>;

/// Answers a request to `$cbs`. A valid token replaces the grant for its audience.
pub fn cbs(namespace: &mut Namespace, grants: &mut Vec<Grant>, request: &Message) -> Message {
    let names = ["status-code", "status-description", "error-condition"];
    respond(request, names, put_token(namespace, grants, request))
}

/// Answers a request to the `$management` of the entity at `path`.
pub fn management(namespace: &mut Namespace, path: &str, request: &Message) -> Message {
    let answer = text(request, "operation").and_then(|operation| match operation {
        "com.microsoft:renew-lock" => renew_lock(namespace, path, request),
        "com.microsoft:renew-session-lock" => renew_session_lock(namespace, path, request),
        "com.microsoft:peek-message" => peek(namespace, path, request),
        other => Err(wire::error("amqp:not-implemented", other)),
    });
    let names = ["statusCode", "statusDescription", "errorCondition"];
    respond(request, names, answer)
}

fn put_token(namespace: &mut Namespace, grants: &mut Vec<Grant>, request: &Message) -> Answer {
    if text(request, "operation")? != "put-token" {
        return Err(bad("operation"));
    }
    // The Python SDK calls its shared access signatures `jwt`.
    if !["servicebus.windows.net:sastoken", "jwt"].contains(&text(request, "type")?) {
        return Err(bad("type"));
    }
    let Body::Value(AmqpValue(Value::String(token))) = &request.body else {
        return Err(bad("body"));
    };
    namespace.attempt(Operation::PutToken)?;
    let audience = text(request, "name")?;
    let grant = match (namespace.entra_tokens.get(token), tokens::path_of(audience)) {
        (Some(&expires_ms), Some(scope))
            if expires_ms > now_ms() && text(request, "type")? == "jwt" =>
        {
            Ok(Grant {
                scope,
                rights: Rights::Manage,
                expires_ms,
            })
        }
        _ => tokens::verify(&namespace.keys, token, audience),
    };
    let grant = grant.map_err(|why| {
        namespace.counts.tokens_refused += 1;
        wire::error(UNAUTHORIZED, why)
    })?;
    namespace.counts.tokens_accepted += 1;
    grants.retain(|earlier| earlier.scope != grant.scope);
    grants.push(grant);
    Ok((202, Value::Null))
}

fn renew_lock(namespace: &mut Namespace, path: &str, request: &Message) -> Answer {
    let Some(Value::Array(values)) = argument(request, "lock-tokens") else {
        return Err(bad("lock-tokens"));
    };
    let tokens = values.iter().map(|value| match value {
        Value::Uuid(uuid) => Ok(*uuid.as_inner()),
        _ => Err(bad("lock-tokens")),
    });
    let tokens = tokens.collect::<Result<Vec<_>, _>>()?;
    namespace.attempt(Operation::RenewLock)?;
    let Some(until_ms) = namespace.store(path)?.renew(&tokens) else {
        namespace.counts.locks_lost += 1;
        return Err(wire::error(LOCK_LOST, "The lock supplied is invalid."));
    };
    let expirations = vec![Value::Timestamp(until_ms.into()); tokens.len()];
    Ok((200, entry("expirations", Value::Array(expirations.into()))))
}

fn renew_session_lock(namespace: &mut Namespace, path: &str, request: &Message) -> Answer {
    let Some(Value::String(id)) = argument(request, "session-id") else {
        return Err(bad("session-id"));
    };
    let store = namespace.store(path)?;
    let until_ms = now_ms() + store.options.lock.as_millis() as i64;
    let lock = (store.session_locks.get_mut(id))
        .ok_or_else(|| wire::error(SESSION_LOCK_LOST, "The session lock has expired."))?;
    lock.until_ms = until_ms;
    namespace.counts.session_renewals += 1;
    Ok((200, entry("expiration", Value::Timestamp(until_ms.into()))))
}

fn peek(namespace: &mut Namespace, path: &str, request: &Message) -> Answer {
    let Some(&Value::Long(from)) = argument(request, "from-sequence-number") else {
        return Err(bad("from-sequence-number"));
    };
    let Some(&Value::Int(count @ 1..)) = argument(request, "message-count") else {
        return Err(bad("message-count"));
    };
    let found = namespace.store(path)?.peek(from).take(count as usize);
    let found = found.map(|stored| entry("message", Value::Binary(stored.encode().into())));
    Ok(match Vec::from_iter(found) {
        messages if messages.is_empty() => (204, Value::Null),
        messages => (200, entry("messages", Value::List(messages))),
    })
}

fn respond(request: &Message, names: [&str; 3], answer: Answer) -> Message {
    let [code_name, description_name, condition_name] = names;
    let mut fields = ApplicationProperties::default();
    let mut add = |name: &str, value| fields.0.insert(name.into(), value);
    let (code, description, body) = match answer {
        Ok((code, body)) => (code, "OK".into(), body),
        Err(error) => {
            let ErrorCondition::Custom(condition) = error.condition else {
                unreachable!("`wire::error` makes every error");
            };
            let code = match condition.as_str() {
                UNAUTHORIZED => 401,
                "amqp:not-found" => 404,
                LOCK_LOST | SESSION_LOCK_LOST => 410,
                "amqp:internal-error" => 500,
                "amqp:not-implemented" => 501,
                SERVER_BUSY => 503,
                _ => 400,
            };
            add(condition_name, SimpleValue::Symbol(condition));
            (code, error.description.unwrap_or_default(), Value::Null)
        }
    };
    add(code_name, SimpleValue::Int(code));
    add(description_name, SimpleValue::String(description));
    Message {
        properties: Some(Properties {
            correlation_id: (request.properties.clone()).and_then(|fields| fields.message_id),
            ..Properties::default()
        }),
        application_properties: Some(fields),
        ..amqp10::value(body)
    }
}

fn text<'a>(request: &'a Message, name: &str) -> Result<&'a str, Error> {
    match (request.application_properties.as_ref()).and_then(|fields| fields.0.get(name)) {
        Some(SimpleValue::String(text)) => Ok(text),
        _ => Err(bad(name)),
    }
}

fn argument<'a>(request: &'a Message, name: &str) -> Option<&'a Value> {
    match &request.body {
        Body::Value(AmqpValue(Value::Map(map))) => map.get(&Value::String(name.into())),
        _ => None,
    }
}

fn entry(name: &str, value: Value) -> Value {
    Value::Map([(Value::String(name.into()), value)].into_iter().collect())
}

fn bad(name: &str) -> Error {
    let text = format!("The request's {name} is missing or not valid.");
    wire::error("com.microsoft:argument-error", text)
}
