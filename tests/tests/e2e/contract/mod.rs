//! The contract that every transport meets: one set of cases, run against each real broker that speaks it.
//!
//! A new transport needs a file in `peers`, and its entries below.

mod message;
mod peer;
mod peers;
mod receiving;
mod route;
mod sending;

use message::{Message, assert_kept};
use peer::{Source, Target};

/// Makes a test of each case for one peer, which must account for them all: as `runs`, as `[Peer]` to run on a
/// stand-in, or with the reason why the case cannot apply.
macro_rules! contract {
    ($side:ident $module:ident: $peer:ident { $($case:ident: $verdict:tt,)+ }) => {
        mod $module {
            const _: crate::contract::$side::Cases = crate::contract::$side::Cases { $($case: (),)+ };
            $(contract!(@case $side $peer $case $verdict);)+
        }
    };
    (@case $side:ident $peer:ident $case:ident runs) => {
        #[test]
        fn $case() {
            crate::contract::$side::$case::<crate::contract::peers::$peer>();
        }
    };
    (@case $side:ident $peer:ident $case:ident [$stand_in:ident]) => {
        contract!(@case $side $stand_in $case runs);
    };
    (@case $side:ident $peer:ident $case:ident $reason:literal) => {};
}

/// Makes a test of each source with each target.
macro_rules! pairs {
    ($(from { $($module:ident: $source:ident),+ } to $targets:tt)+) => {
        mod pairs {
            $($(pairs!(@from $module $source $targets);)+)+
        }
    };
    (@from $module:ident $source:ident { $($test:ident: $target:ident),+ }) => {
        mod $module {
            use crate::contract::{carries_subject_and_headers, peers};
            $(
                #[test]
                fn $test() {
                    carries_subject_and_headers::<peers::$source, peers::$target>();
                }
            )+
        }
    };
}

fn carries_subject_and_headers<S: Source, T: Target>() {
    let (source, target) = route::peers::<S, T>();
    let _router = route::router_between(&source, &target).started();
    let message = Message::with_typed_headers();

    source.offer(vec![message.clone()]);

    let expected = message.through(S::carried).through(T::carried);
    assert_kept(&[expected], &route::wait_for_messages(&target, 1));
}

pairs!(
    from { mqtt: Mqtt, amqp091: Amqp091, sqs: Sqs, http: Http }
    to { to_mqtt: Mqtt, to_amqp091: Amqp091, to_sqs: Sqs, to_webhook: Webhook, to_sse: Sse }
);

contract!(receiving from_mqtt: Mqtt {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: runs,
    a_missing_queue_is_not_ready: "a subscription needs nothing to exist",
});

contract!(sending to_mqtt: Mqtt {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: runs,
    a_bad_rendered_address_fails_one_message: runs,
});

contract!(receiving from_mqtt_on_rabbitmq: MqttOnRabbitMq3 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    keeps_the_message: "3.1.1 has no headers",
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: runs,
    a_missing_queue_is_not_ready: "a subscription needs nothing to exist",
});

contract!(sending to_mqtt_on_rabbitmq: MqttOnRabbitMq3 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: "it states no limit on a packet that it would refuse",
    keeps_the_message: "3.1.1 has no headers",
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: "by default it takes every topic",
    a_bad_rendered_address_fails_one_message: "by default it takes every topic",
});

contract!(receiving from_rumqttd: Rumqttd {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: "it sends a hundred whatever the Receive Maximum, so none is seen to stay",
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: "by default it has no passwords",
    a_missing_queue_is_not_ready: "a subscription needs nothing to exist",
});

contract!(sending to_rumqttd: Rumqttd {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: "it states no limit on a packet that it would refuse",
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: "by default it has no passwords",
    a_missing_address_holds_messages: "by default it takes every topic",
    a_bad_rendered_address_fails_one_message: "by default it takes every topic",
});

contract!(receiving from_amqp10_on_rabbitmq_3: Amqp10OnRabbitMq3 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: runs,
    a_missing_queue_is_not_ready: runs,
});

contract!(sending to_amqp10_on_rabbitmq_3: Amqp10OnRabbitMq3 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: "it states no limit on a message",
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: runs,
    a_bad_rendered_address_fails_one_message: runs,
});

contract!(receiving from_amqp091: Amqp091 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: runs,
    a_missing_queue_is_not_ready: runs,
});

contract!(sending to_amqp091: Amqp091 {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: runs,
    a_bad_rendered_address_fails_one_message: runs,
});

contract!(receiving from_sqs: Sqs {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: runs,
    a_missing_queue_is_not_ready: runs,
});

contract!(sending to_sqs: Sqs {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: runs,
    a_bad_rendered_address_fails_one_message: runs,
});

contract!(receiving from_http: Http {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: "the router is the server, and the first case restarts it",
    pushes_back: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_is_not_ready: "the router checks passwords, and presents none",
    a_missing_queue_is_not_ready: "the router makes its own path",
});

contract!(sending to_webhook: Webhook {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: runs,
    pushes_back: runs,
    tells_transient_from_permanent: runs,
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: runs,
    a_missing_address_holds_messages: runs,
    a_bad_rendered_address_fails_one_message: runs,
});

contract!(sending to_sse: Sse {
    acks_only_after_acceptance: runs,
    resumes_after_a_restart: "the router is the server, and the first case has its client leave and return",
    pushes_back: runs,
    tells_transient_from_permanent: "a client cannot refuse a message",
    keeps_the_message: runs,
    shuts_down_cleanly: runs,
    a_wrong_password_holds_messages: "the router checks passwords, and presents none",
    a_missing_address_holds_messages: "the router makes its own path",
    a_bad_rendered_address_fails_one_message: "the address is only passed on",
});

/// The peers that need conda-forge's brokers.
mod conda {
    pairs!(
        from { amqp10: Amqp10 }
        to { to_mqtt: Mqtt, to_amqp091: Amqp091, to_amqp10: Amqp10, to_sqs: Sqs, to_webhook: Webhook, to_sse: Sse }
        from { mqtt: Mqtt, amqp091: Amqp091, sqs: Sqs, http: Http }
        to { to_amqp10: Amqp10 }
    );

    contract!(receiving from_mosquitto: Mosquitto20 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: runs,
        a_missing_queue_is_not_ready: "a subscription needs nothing to exist",
    });

    contract!(sending to_mosquitto: Mosquitto20 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        tells_transient_from_permanent: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_holds_messages: runs,
        a_missing_address_holds_messages: runs,
        a_bad_rendered_address_fails_one_message: runs,
    });

    contract!(receiving from_mqtt_on_rabbitmq: MqttOnRabbitMq4 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: runs,
        a_missing_queue_is_not_ready: "a subscription needs nothing to exist",
    });

    contract!(sending to_mqtt_on_rabbitmq: MqttOnRabbitMq4 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        tells_transient_from_permanent: "it states no limit on a packet that it would refuse",
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_holds_messages: runs,
        a_missing_address_holds_messages: "by default it takes every topic",
        a_bad_rendered_address_fails_one_message: "by default it takes every topic",
    });

    contract!(receiving from_amqp091: Amqp091OnRabbitMq4 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: runs,
        a_missing_queue_is_not_ready: runs,
    });

    contract!(sending to_amqp091: Amqp091OnRabbitMq4 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        tells_transient_from_permanent: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_holds_messages: runs,
        a_missing_address_holds_messages: runs,
        a_bad_rendered_address_fails_one_message: runs,
    });

    contract!(receiving from_amqp10: Amqp10 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: runs,
        a_missing_queue_is_not_ready: runs,
    });

    contract!(sending to_amqp10: Amqp10 {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        tells_transient_from_permanent: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_holds_messages: runs,
        a_missing_address_holds_messages: runs,
        a_bad_rendered_address_fails_one_message: runs,
    });
}

/// All that can run against a real namespace has this module's name.
mod servicebus {
    pairs!(
        from { servicebus: ServiceBus }
        to { to_mqtt: Mqtt, to_amqp091: Amqp091, to_servicebus: ServiceBus, to_sqs: Sqs, to_webhook: Webhook, to_sse: Sse }
        from { mqtt: Mqtt, amqp091: Amqp091, sqs: Sqs, http: Http }
        to { to_servicebus: ServiceBus }
    );

    mod conda {
        pairs!(
            from { servicebus: ServiceBus } to { to_amqp10: Amqp10 }
            from { amqp10: Amqp10 } to { to_servicebus: ServiceBus }
        );
    }

    contract!(receiving from_servicebus: ServiceBus {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: [ScriptedServiceBus],
        pushes_back: [ScriptedServiceBus],
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: [ScriptedServiceBus],
        a_missing_queue_is_not_ready: [ScriptedServiceBus],
    });

    contract!(sending to_servicebus: ServiceBus {
        acks_only_after_acceptance: [ScriptedServiceBus],
        resumes_after_a_restart: [ScriptedServiceBus],
        pushes_back: [ScriptedServiceBus],
        tells_transient_from_permanent: [ScriptedServiceBus],
        keeps_the_message: runs,
        shuts_down_cleanly: [ScriptedServiceBus],
        a_wrong_password_holds_messages: [ScriptedServiceBus],
        a_missing_address_holds_messages: [ScriptedServiceBus],
        a_bad_rendered_address_fails_one_message: [ScriptedServiceBus],
    });
}

/// What `runs` here uses the cluster that `SHARDBRIDGE_TEST_KAFKA` names, if any.
mod kafka {
    pairs!(
        from { kafka: Kafka } to { to_mqtt: Mqtt, to_amqp091: Amqp091, to_kafka: Kafka, to_jetstream: JetStream, to_webhook: Webhook }
        from { mqtt: Mqtt, amqp091: Amqp091, jetstream: JetStream, http: Http } to { to_kafka: Kafka }
    );

    contract!(receiving from_kafka: Kafka {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: [MockKafka],
        pushes_back: "a broker does not know what a consumer has fetched; see `kafka::receiving`",
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: [MockKafka],
        a_missing_queue_is_not_ready: [MockKafka],
    });

    contract!(sending to_kafka: Kafka {
        acks_only_after_acceptance: [MockKafka],
        resumes_after_a_restart: [MockKafka],
        pushes_back: [MockKafka],
        tells_transient_from_permanent: [MockKafka],
        keeps_the_message: runs,
        shuts_down_cleanly: [MockKafka],
        a_wrong_password_holds_messages: [MockKafka],
        a_missing_address_holds_messages: [MockKafka],
        a_bad_rendered_address_fails_one_message: [MockKafka],
    });
}

mod nats {
    pairs!(
        from { jetstream: JetStream } to { to_mqtt: Mqtt, to_amqp091: Amqp091, to_jetstream: JetStream, to_webhook: Webhook }
        from { mqtt: Mqtt, amqp091: Amqp091, http: Http } to { to_jetstream: JetStream }
    );

    contract!(receiving from_jetstream: JetStream {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_is_not_ready: runs,
        a_missing_queue_is_not_ready: runs,
    });

    contract!(sending to_jetstream: JetStream {
        acks_only_after_acceptance: runs,
        resumes_after_a_restart: runs,
        pushes_back: runs,
        tells_transient_from_permanent: runs,
        keeps_the_message: runs,
        shuts_down_cleanly: runs,
        a_wrong_password_holds_messages: runs,
        a_missing_address_holds_messages: runs,
        a_bad_rendered_address_fails_one_message: runs,
    });
}
