//! What a route makes of one message, and its two printed forms.

use std::io::{self, Write};
use std::time::SystemTime;

use serde_json::json;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Reason};
use shardbridge_core::routing::{Disposal, DryRun, Route, Trace, Verdict};

use crate::base::text::escape;
use crate::base::unix_ms;

/// The result of a dry run.
pub(crate) struct Answer<'a> {
    route: &'a Route,
    pub run: DryRun,
}

impl<'a> Answer<'a> {
    pub fn of_message(route: &'a Route, message: Envelope) -> Self {
        Self {
            route,
            run: DryRun::of(route, message, unix_ms(SystemTime::now())),
        }
    }

    /// The answer for input that is no message.
    pub fn of_fault(route: &'a Route, reason: Reason) -> Self {
        let verdict = match route.policy.disposal(reason.code) {
            Disposal::Drop => Verdict::Filtered(reason),
            Disposal::DeadLetter => Verdict::DeadLetter {
                reason,
                binding: None,
            },
        };
        Self {
            route,
            run: DryRun {
                verdict,
                messages: Vec::new(),
                trace: Trace::default(),
            },
        }
    }

    /// Writes one line. It is streamed, as it holds the message once for each delivery.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, r#"{{"outcome":"{}","#, self.run.verdict.outcome())?;
        if let Some(reason) = self.run.verdict.reason() {
            write!(out, r#""reason":{},"#, quoted(&reason.to_string()))?;
        }
        write!(out, r#""deliveries":["#)?;
        let mut message = Vec::new();
        for (index, (binding, address, envelope)) in self.deliveries().enumerate() {
            if index > 0 {
                write!(out, ",")?;
            }
            message.clear();
            line::write(envelope, None, &mut message);
            let (binding, address) = (quoted(binding), quoted(&address));
            write!(
                out,
                r#"{{"binding":{binding},"address":{address},"message":"#
            )?;
            out.write_all(&message)?;
            write!(out, "}}")?;
        }
        write!(out, "],")?;
        if matches!(self.run.verdict, Verdict::Split(_)) {
            let pieces = (self.undelivered_pieces()).map(|(piece, outcome, reason)| json!({"piece": piece, "outcome": outcome, "reason": reason.to_string()}));
            write!(
                out,
                r#""undelivered":{},"#,
                serde_json::Value::from_iter(pieces)
            )?;
        }
        writeln!(
            out,
            r#""trace":{}}}"#,
            serde_json::to_string(&self.run.trace.steps)?
        )
    }

    /// Writes each step with its checks, and then the outcome, all indented.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for step in &self.run.trace.steps {
            // A rule's name says that it is one.
            let heading = if step.name.starts_with(step.stage) {
                step.name.clone()
            } else {
                format!("{} {}", step.stage, step.name)
            };
            writeln!(
                out,
                "  {}: {}",
                escape(heading.trim_end()),
                escape(&step.verdict)
            )?;
            for check in &step.checks {
                let mark = if check.holds { "yes" } else { "no " };
                let (test, saw) = (escape(&check.test), escape(&check.saw));
                writeln!(out, "    {mark}  {test}  (saw {saw})")?;
            }
        }
        let outcome = self.run.verdict.outcome();
        if let Some(reason) = self
            .run
            .verdict
            .reason()
            .filter(|_| self.undelivered_pieces().next().is_none())
        {
            writeln!(out, "  => {outcome}, {}", escape(&reason.to_string()))?;
        }
        for (number, outcome, reason) in self.undelivered_pieces() {
            writeln!(
                out,
                "  => piece {number}: {outcome}, {}",
                escape(&reason.to_string())
            )?;
        }
        for (binding, address, _) in self.deliveries() {
            let address = escape(&quoted(&address));
            writeln!(out, "  => {outcome} to {binding} at {address}")?;
        }
        Ok(())
    }

    /// The number, the outcome and the reason of each message of a split that goes nowhere.
    fn undelivered_pieces(&self) -> impl Iterator<Item = (usize, &str, &Reason)> {
        let pieces = self
            .run
            .messages
            .iter()
            .filter(|_| matches!(self.run.verdict, Verdict::Split(_)));
        (1..).zip(pieces).filter_map(|(number, piece)| {
            Some((number, piece.verdict.outcome(), piece.verdict.reason()?))
        })
    }

    /// The id of each selected binding, with its address and its message.
    fn deliveries(&self) -> impl Iterator<Item = (&str, String, &Envelope)> {
        self.run.deliveries().map(|(dispatch, envelope)| {
            let binding = &self.route.bindings[dispatch.binding as usize];
            let address = String::from_utf8_lossy(&dispatch.address);
            (binding.id.as_str(), address.into_owned(), envelope)
        })
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
