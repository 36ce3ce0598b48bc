//! Connection strings and tokens.

use std::time::Duration;

use super::STRING;
use crate::servicebus::options::ConnectionString;
use crate::servicebus::token::Credential;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_token_is_the_one_that_microsofts_python_library_makes() {
    // From `generate_sas_token` of azure-servicebus 7.15.0.
    let expected = "SharedAccessSignature sr=sb%3A%2F%2Fcontoso.servicebus.windows.net%2Forders%2FSubscriptions%2Feu_1.a-b\
                    &sig=9NuLSsvuzanhwkhjEeucwlKsbs1LPMrK3encKV%2BeY20%3D&se=1700000000&skn=listen";
    let audience = "sb://contoso.servicebus.windows.net/orders/Subscriptions/eu_1.a-b";
    let credential = Credential::from_key("listen", "c2VjcmV0+/a2V5=");
    let token = credential.token(audience, 1_699_996_399_001, HOUR);
    assert_eq!(
        (&*token.text, token.expires_unix_s),
        (expected, 1_700_000_000)
    );

    let given = Credential::from_signature(expected)
        .unwrap()
        .token("sb://other", 0, HOUR);
    assert_eq!(
        (&*given.text, given.expires_unix_s),
        (expected, 1_700_000_000)
    );
}

#[test]
fn a_string_may_be_written_loosely() {
    let token = |credential: &Credential| credential.token("sb://a", 0, HOUR).text;
    for text in [
        STRING,
        "Endpoint=sb://ns.example;SharedAccessKeyName=send;SharedAccessKey=secret+/=;\r\n",
        " sharedaccesskey = secret+/= ; ENDPOINT=sb://NS.example/;;\n SharedAccessKeyName=send",
        "Endpoint=sb://ns.example/;SharedAccessKeyName=send;SharedAccessKey=secret+/=;TransportType=Amqp;OperationTimeout=00:01:00;EntityPath=",
    ] {
        let string = ConnectionString::parse(text).unwrap();
        assert_eq!(
            (&*string.authority, string.port, string.entity),
            ("ns.example", 5671, None)
        );
        assert_eq!(
            token(&string.credential.unwrap()),
            token(&Credential::from_key("send", "secret+/="))
        );
    }
}

#[test]
fn an_emulator_has_the_plain_port_unless_it_names_one() {
    for (authority, host, port) in [
        ("localhost", "localhost", 5672),
        ("[::1]:7000", "::1", 7000),
    ] {
        let text = STRING.replace("ns.example", authority) + ";UseDevelopmentEmulator=True";
        let string = ConnectionString::parse(&text).unwrap();
        assert!(string.is_emulator);
        assert_eq!(
            (&*string.authority, &*string.host, string.port),
            (authority, host, port)
        );
    }
}

#[test]
fn a_malformed_string_is_explained() {
    let with = |more: &str| format!("{STRING};{more}");
    for (text, words) in [
        (" ".into(), "is empty"),
        (format!("\"{STRING}\""), "remove the quotes"),
        ("secret=".into(), "has no `Endpoint`"),
        (STRING.replace("sb://", ""), "needs an `Endpoint` like"),
        (
            STRING.replace("sb://", "https://"),
            "needs an `Endpoint` like",
        ),
        (STRING.replace(';', ","), "with a `;` after it"),
        (
            STRING.replace("KeyName", "Name"),
            "no `SharedAccessKeyName`",
        ),
        (STRING.replace("secret+/=", ""), "no `SharedAccessKey`"),
        (STRING.replace('+', "\n"), "in one piece"),
        (with("secret"), "no `=` in its part 4"),
        (with("SharedAccessKey=secret"), "twice"),
        (with("SharedAccessSignature=secret"), "has both"),
        (
            "Endpoint=sb://h;SharedAccessSignature=secret".into(),
            "sr=...&sig=",
        ),
        (with("EntityPath=secret!"), "bad `EntityPath`"),
        (with("UseDevelopmentEmulator=secret"), "`true` or `false`"),
        (
            with("TransportType=AmqpWebSockets"),
            "remove `TransportType`",
        ),
        (with("Authentication=secret"), "`Managed Identity`"),
    ] {
        let error = ConnectionString::parse(&text).err().expect(words);
        assert!(
            error.contains(words) && !error.contains("secret"),
            "{error}"
        );
    }
}

#[test]
fn no_cut_moves_the_key_to_where_it_is_shown() {
    let string =
        "Endpoint=sb://ns.example;SharedAccessKey=secret=;SharedAccessKeyName=n;EntityPath=q";
    for start in 0..string.len() {
        for end in start..=string.len() {
            let shown = match ConnectionString::parse(&[&string[..start], &string[end..]].concat())
            {
                Ok(string) => format!("{} {:?}", string.authority, string.entity),
                Err(error) => error,
            };
            assert!(!shown.contains("secret"), "{start}..{end}: {shown}");
        }
    }
}

#[test]
fn a_namespace_may_be_written_as_the_portal_shows_it() {
    for text in [
        "contoso",
        "contoso.servicebus.windows.net",
        "sb://contoso.servicebus.windows.net/",
        "https://Contoso.servicebus.windows.net:443/",
    ] {
        let string = ConnectionString::of_namespace(text).unwrap();
        assert_eq!(
            (&*string.authority, string.port, string.is_emulator),
            ("contoso.servicebus.windows.net", 5671, false)
        );
    }
}
