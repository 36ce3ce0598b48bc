//! For tests: what `check` says of a session with one receiver and one sender.

use std::path::Path;

use shardbridge_core::compile;
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::syntax::Severity;

/// The keys of each part, in YAML's flow style.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub transport: &'a str,
    pub session: &'a str,
    pub topics: &'a str,
    pub receiver: &'a str,
    pub sender: &'a str,
    pub address: &'a str,
}

impl Parts<'_> {
    /// Expects one diagnostic with these words, or none. The word "hunter2" stands for a secret.
    #[track_caller]
    pub fn expect(self, expected: Option<(Severity, &str)>) {
        let Self {
            transport,
            session,
            topics,
            receiver,
            sender,
            address,
        } = self;
        let yaml = format!(
            "sessions: [{{id: s, transport: {transport}, options: {{session: {{{session}}}}}}}]\n\
             receivers: [{{id: in, session_id: s, topics: [{topics}], options: {{receiver: {{{receiver}}}}}}}]\n\
             senders: [{{id: out, session_id: s, options: {{sender: {{{sender}}}}}}}]\n\
             bindings: [{{id: b, sender_id: out, address: '{address}'}}]\n\
             routes: [{{id: r, receiver_id: in, bindings: [b]}}]\n"
        );
        let extensions = Extensions::with_transports(crate::built_in());
        let found = compile::load(
            Path::new("bridge.yaml"),
            yaml.as_bytes(),
            &extensions,
            &|_| None,
        )
        .diagnostics;
        match (expected, &found[..]) {
            (None, []) => {}
            (Some((severity, words)), [only])
                if only.severity == severity && only.message.contains(words) =>
            {
                assert!(!only.message.contains("hunter2"), "{only}");
            }
            _ => panic!("expected {expected:?} of {yaml}but got {found:#?}"),
        }
    }
}
