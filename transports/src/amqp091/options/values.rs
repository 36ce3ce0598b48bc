//! Names, flags and argument tables.

use amq_protocol::types::{AMQPValue, FieldTable};
use shardbridge_core::message::Value;
use shardbridge_core::syntax::{Content, Section, Setting};

use crate::amqp091::broker::{read_name, short_string};
use crate::amqp091::topology::{ExchangeKind, Traits};

const NESTING_MAX: usize = 16;

pub fn read_flag(section: &Section<'_>, key: &str) -> Option<bool> {
    section.get(key)?.flag()
}

pub fn read_exchange_kind(section: &Section<'_>) -> Option<ExchangeKind> {
    let setting = section.get("exchange_type")?;
    if setting.text()?.starts_with("x-") {
        return read_name(section, "exchange_type").map(ExchangeKind::Exactly);
    }
    let kinds = ["direct", "topic", "fanout", "headers"].map(|kind| (kind, kind));
    Some(ExchangeKind::Exactly(setting.choice(&kinds)?.into()))
}

pub fn read_traits(section: &Section<'_>, arguments_key: &str) -> Traits {
    Traits {
        durable: read_flag(section, "durable").unwrap_or(true),
        auto_delete: read_flag(section, "auto_delete").unwrap_or(false),
        arguments: (section
            .get(arguments_key)
            .map(|setting| read_table(&setting, 0)))
        .unwrap_or_default(),
    }
}

pub fn read_table(setting: &Setting<'_>, depth: usize) -> FieldTable {
    let mut table = FieldTable::default();
    for entry in setting.section().entries() {
        let name = short_string(&entry, entry.name, "the name of this argument");
        if let Some((name, value)) = name.zip(read_value(&entry, depth)) {
            table.insert(name, value);
        }
    }
    table
}

fn read_value(setting: &Setting<'_>, depth: usize) -> Option<AMQPValue> {
    Some(match &setting.node.content {
        Content::Scalar(scalar) => match setting.value()? {
            Value::Null => AMQPValue::Void,
            Value::Bool(flag) => AMQPValue::Boolean(flag),
            Value::Float(number) => AMQPValue::Double(number),
            Value::Int(_) => AMQPValue::LongLongInt(setting.integer(i64::MIN..=i64::MAX)?),
            _ => AMQPValue::LongString(scalar.text.as_str().into()),
        },
        _ if depth == NESTING_MAX => {
            setting.error(format!(
                "arguments nest at most {NESTING_MAX} deep; flatten them"
            ));
            return None;
        }
        Content::Map(_) => AMQPValue::FieldTable(read_table(setting, depth + 1)),
        Content::List(_) => {
            let items = setting.list();
            let values = items.iter().filter_map(|item| read_value(item, depth + 1));
            AMQPValue::FieldArray(values.collect::<Vec<_>>().into())
        }
    })
}
