//! The OpenAPI description against the server. That serves no path but a described one, and these tests show the reverse.

use serde_json::Value;
use shardbridge_tests::free_port;
use shardbridge_tests::http::{Client, Request};

use super::{assert_refused, plain, start};
use crate::http::receiver::{assert_accepted, numbered, to_stdout};

const DESCRIPTION: &str = "/api/v1/openapi.json";

#[test]
fn each_described_operation_is_served_and_guarded_and_no_other_is() {
    let (_router, admin) = start(&plain());
    let description = admin.json(DESCRIPTION);
    assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));
    let mut unserved = Vec::new();
    for (template, operations) in description["paths"].as_object().unwrap() {
        // No route has this id, so no stream is opened.
        let path = template
            .replace("{name}", "main.js")
            .replace(['{', '}'], "");
        for method in ["GET", "POST", "PUT", "DELETE", "OPTIONS"] {
            let response = admin.client.send(&admin.request(method, &path, ""));
            let Some(operation) = operations.get(method.to_lowercase()) else {
                assert_refused(&response, 405, template);
                assert!(!response.header("allow").unwrap().contains(method));
                continue;
            };
            if response.status == 405
                || response.status == 404 && response.text().contains("nothing is served")
            {
                unserved.push(format!("{method} {template}"));
            }
            let keyless = admin.client.send(&Request::new(method, &path, ""));
            assert_eq!(
                keyless.status == 401,
                operation.get("security").is_none(),
                "{method} {path}"
            );
        }
    }
    assert!(unserved.is_empty(), "{unserved:?}");
    assert_refused(&admin.get("status/more"), 404, DESCRIPTION);

    let mut connection = admin.client.connect();
    connection
        .write(&Request::new("HEAD", DESCRIPTION, "").to_bytes())
        .unwrap();
    assert_eq!(connection.head().unwrap().status, 200);
}

#[test]
fn answers_have_the_described_keys_and_types() {
    let port = free_port();
    let (_router, admin) = start(&to_stdout(port).address("{missing}"));
    assert_accepted(&Client::new(port).send(&numbered(1)));
    let description = admin.json(DESCRIPTION);
    for (method, template, body) in [
        ("get", "monitor/live", ""),
        ("get", "monitor/ready", ""),
        ("get", "admin/status", ""),
        ("get", "admin/topology", ""),
        ("get", "admin/dlq", ""),
        ("post", "admin/reload", ""),
        ("post", "admin/routes/{id}/pause", ""),
        (
            "post",
            "admin/routes/{id}/explain",
            r#"{"headers": {"missing": "a"}}"#,
        ),
    ] {
        let template = format!("/api/v1/{template}");
        let request = admin.request(
            &method.to_uppercase(),
            &template.replace("{id}", "main"),
            body,
        );
        let response = admin.client.send(&request);
        let described =
            &description["paths"][&template][method]["responses"][response.status.to_string()];
        assert_conforms(
            &response.json(),
            &described["content"]["application/json"]["schema"],
            &description,
            &template,
        );
    }
}

fn assert_conforms(value: &Value, schema: &Value, description: &Value, place: &str) {
    assert!(schema.is_object(), "{place} is not described");
    if let Some(reference) = schema["$ref"].as_str() {
        return assert_conforms(
            value,
            description.pointer(&reference[1..]).unwrap(),
            description,
            place,
        );
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    assert!(
        schema
            .get("type")
            .is_none_or(|kinds| kinds.to_string().contains(kind)),
        "{place} is {value}"
    );
    assert!(
        schema["enum"]
            .as_array()
            .is_none_or(|values| values.contains(value)),
        "{place} is {value}"
    );
    for key in schema["required"].as_array().into_iter().flatten() {
        assert!(
            value.get(key.as_str().unwrap()).is_some(),
            "{place} lacks {key}"
        );
    }
    if let Some(items) = schema.get("items") {
        for item in value.as_array().unwrap() {
            assert_conforms(item, items, description, place);
        }
    }
    if schema
        .get("properties")
        .or(schema.get("additionalProperties"))
        .is_some()
    {
        for (key, member) in value.as_object().unwrap() {
            let schema = schema["properties"]
                .get(key)
                .unwrap_or(&schema["additionalProperties"]);
            assert_conforms(member, schema, description, &format!("{place}.{key}"));
        }
    }
}
