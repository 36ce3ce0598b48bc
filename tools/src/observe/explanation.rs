//! What a route makes of one message, and its two printed forms.

use std::io::{self, Write};
use std::time::SystemTime;

use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Reason};
use shardbridge_core::routing::{Dispatch, Disposal, Route, Trace, Verdict, Workspace};

use crate::base::text::escape;
use crate::base::unix_ms;

/// The result of a dry run.
pub(crate) struct Answer<'a> {
    route: &'a Route,
    pub verdict: Verdict,
    pub dispatches: Vec<Dispatch>,
    /// The message as the route left it.
    pub message: Envelope,
    trace: Trace,
}

impl<'a> Answer<'a> {
    pub fn of_message(route: &'a Route, mut message: Envelope) -> Self {
        let (mut workspace, mut trace) = (Workspace::default(), Trace::default());
        let now_ms = unix_ms(SystemTime::now());
        let verdict = route.explain(&mut message, now_ms, &mut workspace, &mut trace);
        Self {
            route,
            verdict,
            dispatches: workspace.dispatches,
            message,
            trace,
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
            verdict,
            dispatches: Vec::new(),
            message: Envelope::default(),
            trace: Trace::default(),
        }
    }

    /// Writes one line. It is streamed, as it holds the message once for each delivery.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, r#"{{"outcome":"{}","#, self.verdict.outcome())?;
        if let Some(reason) = self.verdict.reason() {
            write!(out, r#""reason":{},"#, quoted(&reason.to_string()))?;
        }
        write!(out, r#""deliveries":["#)?;
        let mut message = Vec::new();
        for (index, (binding, address)) in self.deliveries().enumerate() {
            match index {
                0 => line::write(&self.message, None, &mut message),
                _ => write!(out, ",")?,
            }
            let (binding, address) = (quoted(binding), quoted(&address));
            write!(
                out,
                r#"{{"binding":{binding},"address":{address},"message":"#
            )?;
            out.write_all(&message)?;
            write!(out, "}}")?;
        }
        writeln!(
            out,
            r#"],"trace":{}}}"#,
            serde_json::to_string(&self.trace.steps)?
        )
    }

    /// Writes each step with its checks, and then the outcome, all indented.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for step in &self.trace.steps {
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
        let outcome = self.verdict.outcome();
        if let Some(reason) = self.verdict.reason() {
            writeln!(out, "  => {outcome}, {}", escape(&reason.to_string()))?;
        }
        for (binding, address) in self.deliveries() {
            let address = escape(&quoted(&address));
            writeln!(out, "  => {outcome} to {binding} at {address}")?;
        }
        Ok(())
    }

    /// The id of each selected binding, with its address.
    fn deliveries(&self) -> impl Iterator<Item = (&str, String)> {
        self.dispatches.iter().map(|dispatch| {
            let binding = &self.route.bindings[dispatch.binding as usize];
            let address = String::from_utf8_lossy(&dispatch.address);
            (binding.id.as_str(), address.into_owned())
        })
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
