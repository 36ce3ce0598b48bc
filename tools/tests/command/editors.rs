//! `schema` and `completions`.

use serde_json::{Value, json};

use crate::support::Site;

#[test]
fn the_schema_has_the_nested_keys_and_each_transports_options() {
    let printed = Site::new("").execute("schema").expect(0).stdout;
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let entry = |section: &str| &schema["properties"][section]["items"];

    let route = entry("routes");
    assert_eq!(route["additionalProperties"], false);
    let on_expired = &route["properties"]["policy"]["properties"]["on_expired"];
    assert_eq!(on_expired["anyOf"][0]["enum"], json!(["dlq", "drop"]));
    assert!(entry("tests")["properties"]["expect"]["description"].is_string());

    let variants = entry("sessions")["allOf"].as_array().unwrap();
    let is_mqtt = |variant: &&Value| variant["if"]["properties"]["transport"]["const"] == "mqtt";
    let options = &variants.iter().find(is_mqtt).unwrap()["then"]["properties"]["options"];
    let session = &options["properties"]["session"]["properties"];
    assert!(session["broker_url"].is_object());
    assert_eq!(session["reconnect_timeout"]["deprecated"], true);
    let senders = entry("senders").to_string();
    assert!(
        senders.contains("queue_url")
            && !schema
                .to_string()
                .contains("create the subscription's queue"),
        "a refused key is offered"
    );
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let site = Site::new("");
    for shell in ["bash", "zsh", "fish"] {
        let script = site
            .execute(&format!("completions {shell}"))
            .expect(0)
            .stdout;
        assert!(
            script.contains("explain") && script.contains("hdr-log"),
            "{shell}"
        );
    }
    site.execute("completions sh").expect(2).said("bash");
}
