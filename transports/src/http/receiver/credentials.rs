//! Which headers and query parameters of a request are credentials. Every service has its own, so they go by their words.

/// A name with one of these words is a credential.
const WORDS: [&str; 14] = [
    "assertion",
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "csrf",
    "hmac",
    "jwt",
    "oidc",
    "passwd",
    "sig",
    "xsrf",
];
/// These are often written together with the word before, as in `accessToken`.
const ENDINGS: [&str; 7] = [
    "apikey",
    "authkey",
    "accesskey",
    "password",
    "secret",
    "signature",
    "token",
];
/// A `key` is a credential after one of these. Others, such as a routing key, are data.
const KINDS_OF_KEY: [&str; 15] = [
    "access",
    "account",
    "admin",
    "api",
    "app",
    "application",
    "client",
    "functions",
    "license",
    "master",
    "private",
    "sas",
    "signing",
    "subscription",
    "webhook",
];

/// Whether the header or parameter of this name proves who sent the request.
pub(super) fn is_credential(name: &str) -> bool {
    let mut previous = None;
    let words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty()).any(|word| {
        let is_among =
            |word: &str, known: &[&str]| known.iter().any(|it| it.eq_ignore_ascii_case(word));
        let ends_with = |ending: &&str| {
            (word.len().checked_sub(ending.len()))
                .is_some_and(|start| word[start..].eq_ignore_ascii_case(ending))
        };
        let kind = previous.replace(word);
        is_among(word, &WORDS)
            || ENDINGS.iter().any(ends_with)
            || (word.eq_ignore_ascii_case("key")
                && kind.map_or(word == name, |kind| is_among(kind, &KINDS_OF_KEY)))
    })
}

#[cfg(test)]
mod tests {
    use super::is_credential;

    #[test]
    fn the_credentials_of_common_services_are_told_from_their_data() {
        let credentials = "authorization proxy-authorization cookie x-api-key apikey x-gitlab-token x-auth-token \
            x-hub-signature x-hub-signature-256 stripe-signature x-slack-signature x-shopify-hmac-sha256 webhook-signature \
            x-telegram-bot-api-secret-token aeg-sas-key x-functions-key ocp-apim-subscription-key x-amz-security-token \
            x-amzn-oidc-data cf-access-jwt-assertion x-signature-ed25519 access_token accessToken apiKey key sig";
        let data = "x-github-event x-gitlab-event idempotency-key x-routing-key partition_key author ce-type signal \
            webhook-id keyboard key_id traceparent x-bridge.via é";
        for (names, expected) in [(credentials, true), (data, false)] {
            for name in names.split(' ') {
                assert_eq!(is_credential(name), expected, "{name}");
            }
        }
    }
}
