//! Dead letters on the page.

use serde_json::json;
use shardbridge_tests::http::Webhook;
use shardbridge_tests::{Browser, Router, wait_until};

use super::{origin, signed_in, to_webhook};

/// A router with `count` letters that no rule took, and the page that lists them.
fn with_letters(target: &Webhook, count: usize) -> (Router, Browser) {
    let mut router = Router::new(to_webhook(target)).with_admin().started();
    let line = |number| {
        format!(
            "{}\n",
            json!({"source": format!("kiln-{number}"), "payload": {"celsius": 20}})
        )
    };
    router
        .process()
        .write_stdin(&String::from_iter((0..count).map(line)));
    router.wait_for_dead_letters(count);
    let browser = signed_in(&router);
    browser.click("nav [href='#dlq']");
    (router, browser)
}

#[test]
fn each_letter_shows_its_own_fields_and_an_edited_one_is_redriven() {
    let target = Webhook::start();
    let (router, browser) = with_letters(&target, 3);
    for row in 1..=3 {
        browser.click(&format!("#dlq-entries tr:nth-child({row}) .link"));
        browser.wait_for_text("#letter pre", "celsius");
        let source = browser
            .texts(&format!("#dlq-entries tr:nth-child({row}) td:nth-child(5)"))
            .remove(0);
        assert!(browser.texts("#letter dd").contains(&source), "{source}");
        browser.click("#letter-close");
    }
    let zone = browser.evaluate(
        "new Intl.DateTimeFormat(undefined, {timeZoneName: 'short'}).formatToParts().at(-1).value",
    );
    assert!(browser.texts("#dlq-entries .link")[0].ends_with(zone.as_str().unwrap()));

    browser.click("#dlq-entries .link");
    browser.wait_for_text("#letter pre", "celsius");
    browser.click("#letter-edit");
    browser.fill("#letter-message", "{\"paylod\": 1}");
    browser.click("#letter-save");
    browser.wait_for_text("#letter-error", "payload");
    browser.fill("#letter-message", "{\"payload\": {\"celsius\": 97}}");
    browser.click("#letter-save");
    browser.wait_for_text("#letter pre", "97");
    browser.click("#letter-redrive");
    browser.wait_for_text("#dlq-outcome", "1 delivered");
    assert_eq!(
        target.wait_for_accepted(1)[0].json(),
        json!({"celsius": 97})
    );
    assert_eq!(router.dead_letters().len(), 2);
}

#[test]
fn a_long_redrive_names_its_count_and_outlives_the_page() {
    let target = Webhook::start();
    let (mut router, browser) = with_letters(&target, 180);
    router.write_config(to_webhook(&target).remove("routes.main.resolver"));
    browser.click("#reload");
    browser.wait_for_text("#outcome", "The config was reloaded");

    target.hold();
    browser.click("#dlq-redrive");
    browser.wait_for_text(
        "#confirm-question",
        "Redrive 180 dead letters (the whole queue)?",
    );
    router.process().write_stdin("arrives after the question\n");
    router.wait_for_dead_letters(181);
    browser.click("#confirm-yes");
    browser.wait_for_text("#dlq-outcome", "Redriving: 0 of 180");
    browser.click("#dlq-entries .link");
    browser.click("#letter-delete");
    browser.click("#confirm-yes");
    browser.wait_for_text("#outcome", "a redrive has begun to send it");

    browser.click("nav [href='#overview']");
    browser.navigate("refresh");
    browser.wait_for_text("#dlq-outcome", "Redriving: 0 of 180");
    target.answer(200);
    browser.wait_for_text("#dlq-outcome", "Redrive: 180 delivered.");
    assert_eq!(router.dead_letters().len(), 1);
    browser.click("#dlq-outcome button");
    assert!(browser.texts("#dlq-outcome").is_empty());

    router.write_config("routes: [");
    browser.click("#reload");
    browser.wait_for_text("#outcome", "The reload failed");
}

#[test]
fn after_back_the_list_is_as_the_form_says() {
    let target = Webhook::start();
    let (router, browser) = with_letters(&target, 2);
    browser.fill("#dlq-filter [name=route]", "other");
    browser.click("#dlq-filter button");
    browser.wait_for_text("#dlq-entries", "No dead letter matches");
    browser.open(&format!("{}metrics", origin(&router)));
    browser.navigate("back");
    wait_until("the form and the list to agree", || {
        let is_filtered =
            browser.evaluate("document.querySelector('[name=route]').value") == "other";
        let shown = if is_filtered {
            "No dead letter matches"
        } else {
            "kiln-1"
        };
        browser.texts("#dlq-entries").concat().contains(shown)
    });
}
