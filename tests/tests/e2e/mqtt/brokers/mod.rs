//! What MQTT promises beyond the contract, on every real broker with its default settings.
//!
//! A copy too many would take the same way as later messages, so those prove that there is none.

mod mirrors;
mod subscriptions;

use serde_json::json;
use shardbridge_tests::Config;
use shardbridge_tests::mqtt::{Broker, Message};

/// Makes a test of each case for each brand.
macro_rules! on_brokers {
    ($($module:ident: $brand:ident),+; $cases:tt) => {
        $(on_brokers!(@one $module $brand $cases);)+
    };
    (@one $module:ident $brand:ident { $($file:ident::$case:ident),+ $(,)? }) => {
        mod $module {
            $(
                #[test]
                fn $case() {
                    crate::mqtt::brokers::$file::$case(shardbridge_tests::mqtt::Brand::$brand);
                }
            )+
        }
    };
}

macro_rules! every_case {
    ($($module:ident: $brand:ident),+) => {
        on_brokers!($($module: $brand),+; {
            subscriptions::overlapping_filters_lose_nothing_that_was_queued,
            subscriptions::a_dot_in_a_filter_comes_through,
            subscriptions::a_shared_filter_works_or_the_router_is_not_ready,
            subscriptions::no_local_holds_whatever_the_broker_makes_of_it,
            subscriptions::qos_2_ends_in_one_copy,
            subscriptions::a_session_that_another_client_has_reset_is_subscribed_again,
            subscriptions::a_reconnect_replays_no_retained_value,
            mirrors::a_two_way_mirror_makes_one_copy,
            mirrors::a_prefixed_mirror_makes_one_copy,
        });
    };
}

macro_rules! mosquitto_cases {
    ($module:ident: $brand:ident) => {
        on_brokers!($module: $brand; {
            subscriptions::a_session_that_was_lost_between_two_runs_is_logged,
            mirrors::retained_values_follow_on_5,
            mirrors::retained_values_follow_on_311,
            mirrors::equal_messages_from_both_sides_of_a_311_mirror_all_arrive,
            mirrors::a_reply_with_its_requests_headers_arrives,
            mirrors::every_legal_topic_is_forwarded,
        });
    };
}

every_case!(mosquitto: Mosquitto11, rabbitmq: RabbitMq3, rumqttd: Rumqttd, rumqttd_311: Rumqttd311);
mosquitto_cases!(mosquitto_mirror: Mosquitto11);

mod conda {
    every_case!(mosquitto: Mosquitto20, rabbitmq: RabbitMq4);
    mosquitto_cases!(mosquitto_mirror: Mosquitto20);
}

/// From `filters` at `source` to the same topic at `target`.
fn bridge(source: &Broker, target: &Broker, filters: &[&str]) -> Config {
    let topics = Vec::from_iter(filters.iter().map(|filter| json!({"topic": filter})));
    Config::mqtt_to_mqtt(&source.url(), &target.url())
        .session("source", "client_id", source.name("router-source"))
        .session("target", "client_id", target.name("router-target"))
        .set("receivers.in.topics", topics)
        .address("{source}")
}

fn texts(messages: &[Message]) -> Vec<(&str, &str)> {
    (messages.iter())
        .map(|message| (&*message.topic, message.text()))
        .collect()
}
