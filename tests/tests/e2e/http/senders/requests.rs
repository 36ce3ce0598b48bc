//! A webhook's headers, logins and redirects, and what its errors say.

use serde_json::{Value, json};
use shardbridge_tests::http::{Request, Response, Webhook};
use shardbridge_tests::{Router, wait_until};

use super::{config, feed, finish, numbered};

fn with_body(status: u16, body: impl ToString) -> Option<Response> {
    Some(Response {
        body: body.to_string().into(),
        ..Response::new(status)
    })
}

fn send(options: Value, lines: impl IntoIterator<Item = Value>) -> Router {
    let mut router = Router::new(config(options).address("out")).started();
    feed(&mut router, lines);
    finish(&mut router);
    router
}

#[test]
fn the_content_type_fits_the_payload_and_a_charset_is_no_encoding() {
    let webhook = Webhook::start();
    let lines = [
        json!({"payload": {"a": 1}, "properties": {"content_encoding": "utf-8", "content_type": "json"}}),
        json!({"payload_text": "on"}),
        json!({"payload_base64": "/wA="}),
        json!({"payload_text": "<a/>", "properties": {"content_type": "text/xml"}}),
    ];

    send(
        json!({"url": webhook.url("/"), "max_concurrency": 1}),
        lines,
    );

    let requests = webhook.requests();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|it| it.header("content-type").unwrap())),
        [
            "application/json",
            "text/plain; charset=utf-8",
            "application/octet-stream",
            "text/xml"
        ]
    );
    assert_eq!(requests[0].header("content-encoding"), None);
}

#[test]
fn a_templated_header_cannot_add_another() {
    let webhook = Webhook::start();
    let options = json!({
        "url": webhook.url("/"),
        "headers": {"X-Site": "site {$.site}"},
        "auth": {"type": "basic", "username": "Aladdin", "password": "open sesame"},
    });

    send(
        options,
        [
            json!({"payload": {"site": "a\r\nX-Admin: 1"}, "headers": {"Host": "other", "X-Site": "own"}}),
        ],
    );

    let [request] = &webhook.requests()[..] else {
        panic!("not one request")
    };
    assert_eq!(request.header("x-site"), Some("site%20a%0D%0AX-Admin:%201"));
    assert_eq!(request.header("x-admin"), None);
    assert_eq!(
        request.header("host"),
        Some(&*format!("127.0.0.1:{}", webhook.port()))
    );
    assert_eq!(
        request.header("authorization"),
        Some("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==")
    );
}

#[test]
fn one_oauth2_token_serves_until_it_is_refused() {
    let (webhook, issuer, mut issued) = (Webhook::start(), Webhook::start(), 0);
    issuer.answer_with(move |_| {
        issued += 1;
        with_body(
            200,
            json!({"access_token": format!("t{issued}"), "expires_in": 3600}),
        )
    });
    let is_revoked = |it: &Request| {
        it.json().as_u64() >= Some(5) && it.header("authorization") == Some("Bearer t1")
    };
    webhook.answer_with(move |request| {
        Some(Response::new(if is_revoked(request) { 401 } else { 200 }))
    });
    let auth = json!({"type": "oauth2", "token_url": issuer.url("/token"), "client_id": "a", "client_secret": "b", "scope": "x y"});

    send(
        json!({"url": webhook.url("/"), "auth": auth}),
        numbered(10, 1),
    );

    assert_eq!(
        Vec::from_iter(webhook.accepted().iter().map(Request::json)),
        Vec::from_iter(0..10)
    );
    let asked = issuer.requests();
    assert_eq!(
        (asked.len(), &*asked[0].text()),
        (2, "grant_type=client_credentials&scope=x+y")
    );
    assert_eq!(asked[0].header("authorization"), Some("Basic YTpi"));
}

#[test]
fn credentials_follow_a_redirect_only_within_the_origin() {
    let (first, other) = (Webhook::start(), Webhook::start());
    let elsewhere = other.url("/last");
    first.answer_with(move |request| {
        let location = if request.target == "/" {
            "/moved"
        } else {
            &elsewhere
        };
        Some(Response::new(307).with_header("Location", location))
    });
    let options =
        json!({"url": first.url("/"), "api_key": "hunter2", "headers": {"X-Own": "hunter2"}});

    send(options, numbered(1, 1));

    assert_eq!(
        first.requests()[1].header("authorization"),
        Some("Bearer hunter2")
    );
    let [request] = &other.requests()[..] else {
        panic!("not one request")
    };
    assert_eq!((&*request.method, &*request.text()), ("POST", "0"));
    assert!(!format!("{:?}", request.headers).contains("hunter2"));
}

#[test]
fn a_redirect_to_the_result_is_a_delivery() {
    for status in [302, 303] {
        let webhook = Webhook::start();
        webhook
            .answer_with(move |_| Some(Response::new(status).with_header("Location", "/result")));

        let router = send(json!({"url": webhook.url("/hook")}), numbered(3, 1));

        assert_eq!(
            (webhook.requests().len(), router.dead_letters().len()),
            (3, 0)
        );
    }
}

#[test]
fn an_error_is_quoted_without_the_secrets_that_it_echoes() {
    let webhook = Webhook::start();
    webhook.answer_with(|request| match request.json().as_u64() {
        Some(0) => with_body(422, "no such\nfield for hunter2"),
        _ => with_body(500, "the database is away"),
    });
    let options = json!({"url": webhook.url("/"), "api_key": "hunter2"});
    let mut router = Router::new(config(options)).started();

    feed(&mut router, numbered(2, 1));

    let letter = router.wait_for_dead_letters(1)[0].to_string();
    assert!(letter.contains("no such field for ***"), "{letter}");
    wait_until("`status` quotes the error", || {
        router
            .execute(&["status"])
            .stdout
            .contains("the database is away")
    });
}
