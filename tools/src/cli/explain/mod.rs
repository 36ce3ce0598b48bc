//! `shardbridge explain`.

mod input;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use shardbridge_core::plan::Plan;
use shardbridge_core::routing::Route;
use shardbridge_core::syntax::closest;

use crate::base::config_file::{self, Config};
use crate::base::failure::{Output, Usage};
use crate::base::{logging, text};
pub(crate) use crate::observe::explanation::Answer;
use input::Input;

#[derive(Args)]
pub(super) struct Explain {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// The route to try, where the config has several
    #[arg(long, value_name = "ID")]
    route: Option<String>,

    /// Answer each line with one line of JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn execute(self) -> anyhow::Result<()> {
        let Config { plan, remarks, .. } = config_file::load(&self.config, None)?;
        config_file::print(&remarks);
        let route = self.choose_route(&plan)?;
        if io::stdin().is_terminal() {
            let example = r#"{"headers": {"region": "eu"}, "payload": {"qty": 5}}"#;
            logging::print(format!(
                "Type one message a line, such as {example}. Ctrl-D ends.\n"
            ));
        }

        let mut input = Input::new(io::stdin().lock(), &plan.settings.limits);
        let mut out = BufWriter::new(io::stdout().lock());
        let mut unreadable = 0;
        while let Some((number, message)) = input.next().context("cannot read stdin")? {
            unreadable += usize::from(message.is_err());
            let answer = match message {
                Ok(envelope) => Answer::of_message(route, envelope),
                Err(reason) => Answer::of_fault(route, reason),
            };
            self.write(number, &answer, &mut out)
                .map_err(Output::from)?;
        }
        if unreadable > 0 {
            let lines = text::counted(unreadable, "line");
            bail!("{lines} of stdin held no readable message; the output says why");
        }
        Ok(())
    }

    fn write(&self, number: u64, answer: &Answer<'_>, out: &mut impl Write) -> io::Result<()> {
        if self.json {
            answer.write_json(out)?;
        } else {
            writeln!(out, "line {number}")?;
            answer.write_text(out)?;
            writeln!(out)?;
        }
        // The writer of the input may wait for this answer before it sends more.
        out.flush()
    }

    fn choose_route<'a>(&self, plan: &'a Plan) -> Result<&'a Route, Usage> {
        const LISTED_MAX: usize = 20;
        let ids = || plan.routes.iter().map(|route| route.id.as_str());
        let mut listed = ids().take(LISTED_MAX).collect::<Vec<_>>().join(", ");
        if plan.routes.len() > LISTED_MAX {
            listed.push_str(", ...");
        }
        match (&self.route, &plan.routes[..]) {
            (_, []) => Err(Usage(
                "the config has no route and no bridge; `shardbridge admin` creates bridges".into(),
            )),
            (None, [route]) => Ok(route),
            (None, routes) => Err(Usage(format!(
                "the config has {}; choose one with `--route ID`: {listed}",
                text::counted(routes.len(), "route")
            ))),
            (Some(id), routes) => match routes.iter().find(|route| route.id == *id) {
                Some(route) => Ok(route),
                None => Err(Usage(match closest(id, ids()) {
                    Some(likely) => format!("there is no route {id:?}; did you mean {likely:?}?"),
                    None => format!("there is no route {id:?}; name one of {listed}"),
                })),
            },
        }
    }
}
