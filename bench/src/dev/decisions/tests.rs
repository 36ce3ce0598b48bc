use super::language::{LANGUAGES, MATCH_PATH};
use super::*;

#[test]
fn every_rule_gets_an_equal_share_of_the_messages() {
    for rule_count in [10, 10_000] {
        let mut messages = Messages::new(rule_count, 256, false);
        let (mut batch, mut rules) = (Vec::new(), Vec::new());
        while rules.len() < 10_000 {
            messages.refill(&mut batch);
            rules.extend(batch.iter().map(|message| message.rule));
        }
        let mut shares = vec![0; rule_count as usize];
        for &rule in &rules[..10_000] {
            shares[rule as usize] += 1;
        }
        assert!(shares.iter().all(|&share| share == 10_000 / rule_count));
        assert!(!rules[..10].is_sorted());
    }
}

#[test]
fn each_language_verifies_only_where_it_finds_the_region() {
    for language in LANGUAGES {
        let mut case = Case::of_route(language, &language.compile(10).unwrap(), 256);
        case.trial(Duration::ZERO).unwrap();
        case.messages = Messages::new(10, 256, !language.reads_payload);
        let error = case.trial(Duration::ZERO).unwrap_err().to_string();
        assert!(error.contains("was misrouted: Deliver"), "{error}");
    }
}

#[test]
fn a_message_that_no_rule_takes_fails_the_trial() {
    let mut case = Case::of_route(&MATCH_PATH, &MATCH_PATH.compile(10).unwrap(), 256);
    case.messages = Messages::new(11, 256, true);
    let error = case.trial(Duration::ZERO).unwrap_err().to_string();
    assert!(
        error.contains("region-00010 was misrouted: DeadLetter"),
        "{error}"
    );
}
