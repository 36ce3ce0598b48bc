//! The server's side of PLAIN (RFC 4616) and SCRAM (RFC 5802).

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};

const SALT: &[u8] = b"salt";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("not zero");

pub struct Login<'a> {
    pub mechanism: String,
    password: &'a str,
    /// SCRAM's first two messages.
    exchanged: Option<String>,
    is_done: bool,
}

impl<'a> Login<'a> {
    pub fn new(password: &'a str) -> Self {
        Self {
            mechanism: String::new(),
            password,
            exchanged: None,
            is_done: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The answer to the client's next message, unless that is wrong.
    pub fn step(&mut self, said: &str) -> Option<String> {
        let (derivation, algorithm) = match self.mechanism.as_str() {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            "SCRAM-SHA-512" => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => {
                self.is_done =
                    self.mechanism == "PLAIN" && said.split('\0').nth(2) == Some(self.password);
                return self.is_done.then(String::new);
            }
        };
        let Some(exchanged) = &self.exchanged else {
            let (first, nonce) = (said.strip_prefix("n,,")?, said.rsplit_once(",r=")?.1);
            let answer = format!(
                "r={nonce}server,s={},i={ITERATIONS}",
                BASE64_STANDARD.encode(SALT)
            );
            self.exchanged = Some(format!("{first},{answer}"));
            return Some(answer);
        };
        let (last, proof) = said.rsplit_once(",p=")?;
        let (all, hash) = (format!("{exchanged},{last}"), algorithm.digest_algorithm());
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes())
                .as_ref()
                .to_vec()
        };
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(
            derivation,
            ITERATIONS,
            SALT,
            self.password.as_bytes(),
            &mut salted,
        );
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(hash, &client_key).as_ref(), &all);
        let expected = Vec::from_iter(
            client_key
                .iter()
                .zip(signature)
                .map(|(one, other)| one ^ other),
        );
        self.is_done = BASE64_STANDARD.encode(expected) == proof;
        (self.is_done).then(|| {
            format!(
                "v={}",
                BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &all))
            )
        })
    }
}
