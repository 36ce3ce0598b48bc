//! Routes and messages of which one part grows while the rest stays.
//!
//! Each is the worst of its kind: the header that is read is the one that a lookup finds last, and
//! the rule that matches comes after all others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use shardbridge_core::message::Envelope;
use shardbridge_core::routing::{Route, Verdict, Workspace};

use super::language::load_route;
use super::{UNIX_MS, thread_time_ns};

const BATCH_MESSAGES: usize = 64;
/// Only the right decision renders this address.
const ADDRESS: &[u8] = b"to/eu";

/// The sizes of a route and its message.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Roughly; a payload has whole members.
    pub payload_bytes: usize,
    /// The count of headers.
    pub headers: usize,
    /// The count of rules.
    pub rules: usize,
}

impl Sizes {
    /// What each comparison starts from.
    pub const USUAL: Self = Self {
        payload_bytes: 1024,
        headers: 10,
        rules: 100,
    };
}

/// What a route does with a message.
#[derive(Clone, Copy)]
pub enum Work {
    /// Renders an address from a header.
    Template,
    /// Copies a header, and renders the address from the copy.
    HeaderTransform,
    /// Splices a header into the payload, and renders the address from there.
    PayloadTransform,
    /// Rules that each test a path for another value.
    PathRules,
    /// Rules that each test a header for another value, which the index finds.
    IndexedRules,
    /// Selectors that each compare a header with another number, and run in turn.
    RangeRules,
    /// Rules that each have another regular expression, and run in turn.
    RegexRules,
}

impl Work {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Template => "template",
            Self::HeaderTransform => "transform to a header",
            Self::PayloadTransform => "transform to a path",
            Self::PathRules => "rules on a path",
            Self::IndexedRules => "indexed rules",
            Self::RangeRules => "range selectors",
            Self::RegexRules => "regex rules",
        }
    }

    /// The test of a rule. Only that of rule 0 holds.
    fn test(self, rule: usize) -> Option<String> {
        Some(match self {
            Self::PathRules => format!("match: [{{field: $.zone, operator: eq, value: z{rule}}}]"),
            Self::IndexedRules => format!("headers: {{zone: z{rule}}}"),
            Self::RangeRules => format!("selector: 'load > {rule}'"),
            Self::RegexRules => {
                format!("match: [{{field: zone, operator: regex, value: '^z+{rule}$'}}]")
            }
            Self::Template | Self::HeaderTransform | Self::PayloadTransform => return None,
        })
    }

    fn config(self, rule_count: usize) -> String {
        let target = match self {
            Self::HeaderTransform => Some("header.copy"),
            Self::PayloadTransform => Some("$.copy"),
            _ => None,
        };
        let mut yaml = String::from(
            "\
receivers: [{id: in, transport: unplugged}]
senders: [{id: out, transport: unplugged}]
routes:
  - id: growth
    receiver_id: in
",
        );
        let mut bindings = format!(
            "{{id: right, sender_id: out, address: 'to/{{{}}}'}}",
            target.unwrap_or("area")
        );
        if self.test(0).is_some() {
            bindings += ", {id: wrong, sender_id: out, address: wrong}";
            yaml +=
                "    bindings: [right, wrong]\n    resolver:\n      type: rules\n      rules:\n";
            for rule in (0..rule_count).rev() {
                let binding = if rule == 0 { "right" } else { "wrong" };
                let line = |test| format!("        - {{binding_id: {binding}, {test}}}\n");
                yaml.extend(self.test(rule).map(line));
            }
        } else {
            yaml += "    bindings: [right]\n";
        }
        if let Some(target) = target {
            yaml += &format!(
                "    processors: [copy]
processors: [{{id: copy, type: transform, mappings: [{{source: area, target: {target}}}]}}]\n"
            );
        }
        yaml + &format!("bindings: [{bindings}]\n")
    }
}

/// A route with its message, which can be tried any number of times.
pub struct Probe {
    yaml: String,
    route: Arc<Route>,
    message: Envelope,
    workspace: Workspace,
}

impl Probe {
    /// Loads the route.
    pub fn new(work: Work, sizes: Sizes) -> Result<Self> {
        let yaml = work.config(sizes.rules);
        Ok(Self {
            route: load_route(work.name(), &yaml)?,
            yaml,
            message: message(sizes),
            workspace: Workspace::default(),
        })
    }

    /// The CPU time of loading the config once more.
    pub fn load_ns(&self) -> Result<f64> {
        let start_ns = thread_time_ns();
        let _route = load_route("growth.yaml", &self.yaml)?;
        Ok((thread_time_ns() - start_ns) as f64)
    }

    /// Decides for about `duration` after one batch of warm-up, and gives the CPU time per message.
    pub fn decide_ns(&mut self, duration: Duration) -> Result<f64> {
        self.decide_batch()?;
        let end = Instant::now() + duration;
        let (mut spent_ns, mut count) = (0, 0);
        while spent_ns == 0 || Instant::now() < end {
            spent_ns += self.decide_batch()?;
            count += BATCH_MESSAGES;
        }
        Ok(spent_ns as f64 / count as f64)
    }

    fn decide_batch(&mut self) -> Result<i64> {
        let mut batch = vec![self.message.clone(); BATCH_MESSAGES];
        let start_ns = thread_time_ns();
        for envelope in &mut batch {
            let verdict = self.route.decide(envelope, UNIX_MS, &mut self.workspace);
            match (&verdict, &self.workspace.dispatches[..]) {
                (Verdict::Deliver, [only]) if only.address[..] == *ADDRESS => {}
                (_, dispatches) => bail!("a message was misrouted: {verdict:?}, {dispatches:?}"),
            }
        }
        Ok(thread_time_ns() - start_ns)
    }
}

fn message(sizes: Sizes) -> Envelope {
    let mut payload = String::from("{");
    while payload.len() < sizes.payload_bytes {
        payload += &format!(r#""k{:06}":"reading","#, payload.len());
    }
    let mut envelope = Envelope::new(payload + r#""zone":"z0"}"#);
    envelope.push_header("area", "eu");
    envelope.push_header("zone", "z0");
    envelope.push_header("load", 1_i64);
    // Names of the same length, so that a lookup has to compare each.
    for number in 3..sizes.headers {
        envelope.push_header(&format!("{number:04}"), "filler");
    }
    envelope
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_decision_fails_the_trial() {
        let mut probe = Probe::new(Work::IndexedRules, Sizes::USUAL).unwrap();
        probe.decide_ns(Duration::ZERO).unwrap();
        probe.message.set_header("zone", "z1");
        let error = probe.decide_ns(Duration::ZERO).unwrap_err().to_string();
        assert!(error.contains("misrouted: Deliver"), "{error}");
    }
}
