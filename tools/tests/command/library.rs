//! The library, as an embedding program uses it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardbridge::{
    Builder, Config, Entry, Envelope, Error, JsonPath, Processed, Route, Router, SendError,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn config(route: Route) -> Config {
    let endpoints = Config::new()
        .receiver(Entry::app("in"))
        .sender(Entry::app("out"));
    endpoints
        .binding("a", "out", "a/${{literal}}")
        .binding("b", "out", "b")
        .route(route)
}

fn route() -> Route {
    Route::new("r", "in", ["a", "b"]).set("policy.backoff.initial", "1ms")
}

/// Publishes each payload with itself as the header `h`, and gives the deliveries as `address payload`.
fn deliveries(builder: Builder, payloads: &[&'static str]) -> Vec<String> {
    let (directory, seen) = (
        tempfile::tempdir().unwrap(),
        Arc::<Mutex<Vec<String>>>::default(),
    );
    let record = seen.clone();
    let sink = move |address: &str, message: &Envelope| {
        record.lock().unwrap().push(format!(
            "{address} {}",
            String::from_utf8_lossy(message.payload())
        ));
        Ok(())
    };
    let mut router = builder
        .data_dir(directory.path())
        .sink("out", sink)
        .start()
        .unwrap();
    let inlet = router.inlet("in").unwrap();
    for payload in payloads {
        let mut message = Envelope::new(*payload);
        message.set_header("h", *payload);
        inlet.publish(message).wait().unwrap();
    }
    drop(inlet);
    assert!(router.wait(PATIENCE).unwrap());
    assert_eq!(router.stop().received, payloads.len() as u64);
    seen.lock().unwrap().clone()
}

#[test]
fn routes_written_in_code_select_by_id_and_by_header() {
    let by_id = Router::from_config(config(route().match_by_id("b")));
    assert_eq!(deliveries(by_id, &["x"]), ["b x"]);
    let by_header = Router::from_config(config(
        route().match_by_header("h", [("007", "a"), ("7", "b")]),
    ));
    assert_eq!(
        deliveries(by_header, &["007", "7", "8"]),
        ["a/${literal} 007", "b 7"]
    );
}

#[test]
fn a_custom_match_sees_what_a_custom_processor_made() {
    let path: JsonPath = "$.to".parse().unwrap();
    let config = config(route().match_with("by-payload").set("processors", ["wrap"]));
    let builder = Router::from_config(config.processor(Entry::new("wrap").set("type", "wrap")))
        .processor("wrap", |message: &mut Envelope| match message.payload() {
            b"drop" => Processed::Drop,
            b"divert" => Processed::RouteTo("b".into()),
            word => {
                let wrapped = format!(r#"{{"to":"{}"}}"#, String::from_utf8_lossy(word));
                message.set_payload(wrapped.as_bytes());
                Processed::Pass
            }
        })
        .match_function("by-payload", move |message, binding| {
            message.json(&path) == Some(binding.into())
        });
    assert_eq!(
        deliveries(builder, &["b", "drop", "c", "divert"]),
        [r#"b {"to":"b"}"#, "b divert"]
    );
}

#[test]
fn a_sink_that_is_unavailable_now_and_then_gets_everything_in_order() {
    let (directory, seen) = (
        tempfile::tempdir().unwrap(),
        Arc::<Mutex<Vec<u32>>>::default(),
    );
    let (record, mut calls) = (seen.clone(), 0);
    let sink = move |_: &str, message: &Envelope| {
        calls += 1;
        if calls % 50 == 0 {
            return Err(SendError::Unavailable("busy".into()));
        }
        record
            .lock()
            .unwrap()
            .push(str::from_utf8(message.payload()).unwrap().parse().unwrap());
        Ok(())
    };
    let builder = Router::from_config(config(route().match_by_id("b"))).shards(3);
    let mut router = builder
        .data_dir(directory.path())
        .sink("out", sink)
        .start()
        .unwrap();
    let inlet = router.inlet("in").unwrap();
    let publish = |number: u32| {
        let mut message = Envelope::new(number.to_string());
        message.set_source("one-key");
        inlet.publish(message)
    };
    let pending: Vec<_> = (0..2000).map(publish).collect();
    pending
        .into_iter()
        .for_each(|pending| pending.wait().unwrap());
    crate::support::wait_for("the last", || {
        (seen.lock().unwrap().len() >= 2000).then_some(())
    });
    assert_eq!(router.stop().dead_lettered, 0);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..2000));
}

#[test]
fn a_sink_that_panics_fails_the_router_and_its_publishers() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Router::from_config(config(route().match_by_id("b"))).data_dir(directory.path());
    let mut router = builder
        .sink("out", |_: &str, _: &Envelope| panic!("on purpose"))
        .start()
        .unwrap();
    assert!(
        router
            .inlet("in")
            .unwrap()
            .publish(Envelope::new("x"))
            .wait()
            .is_err()
    );
    assert_eq!(
        router.wait(PATIENCE).unwrap_err().to_string(),
        r#"sender "out": its sink panicked"#
    );
}

#[test]
fn mistakes_are_errors_of_start() {
    let directory = tempfile::tempdir().unwrap();
    let start = |route| {
        Router::from_config(config(route))
            .data_dir(directory.path())
            .start()
            .err()
            .unwrap()
    };
    let Error::Config(errors) = start(route().match_by_id("b").set("ordring", "strict")) else {
        panic!("not a config error")
    };
    assert_eq!(
        errors,
        [r#"route "r": unknown key `ordring`; did you mean `ordering`?"#]
    );
    assert!(
        start(route().match_by_id("b"))
            .to_string()
            .contains("it has no sink")
    );
}
