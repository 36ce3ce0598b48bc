//! `shardbridge test`.

use shardbridge_core::plan::Plan;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use shardbridge_core::plan::cases::{Case, Difference};
use shardbridge_core::syntax::Position;

use crate::base::config_file::{self, Config};
use crate::base::failure::{Output, Usage};
use crate::base::text::{self, escape};
use crate::observe::explanation::Answer;

#[derive(Args)]
pub(super) struct Test {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

impl Test {
    pub fn execute(self) -> anyhow::Result<()> {
        let Config { plan, remarks, .. } = config_file::load(&self.config, None)?;
        config_file::print(&remarks);
        if plan.cases.is_empty() {
            bail!(Usage(format!(
                "{} has no tests; add some, as in `tests: [{{name: my case, message: {{headers: \
                 {{region: eu}}}}, expect: {{deliveries: [my-binding]}}}}]`",
                self.config.display()
            )));
        }

        let mut out = BufWriter::new(io::stdout().lock());
        let (mut failed, mut written) = (0, Ok(()));
        for case in &plan.cases {
            let answer = Answer::of_message(&case.route, case.message.clone());
            let differences = case.differences(&answer.run);
            failed += usize::from(!differences.is_empty());
            // The status must tell of a failed case even if nobody reads the output.
            written =
                written.and_then(|()| self.write(&plan, case, &answer, &differences, &mut out));
        }
        let passed = plan.cases.len() - failed;
        let written = written
            .and_then(|()| writeln!(out, "{passed} passed, {failed} failed"))
            .and_then(|()| out.flush());
        if failed > 0 {
            bail!(
                "{failed} of {} failed",
                text::counted(plan.cases.len(), "test")
            );
        }
        Ok(written.map_err(Output::from)?)
    }

    fn write(
        &self,
        plan: &Plan,
        case: &Case,
        answer: &Answer<'_>,
        differences: &[Difference],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let name = escape(&case.name);
        if differences.is_empty() {
            return writeln!(out, "ok      {name}");
        }
        writeln!(out, "FAILED  {name}")?;
        for Difference { position, message } in differences {
            let Position { file, line, column } = position;
            let included = file
                .checked_sub(1)
                .map(|index| &plan.included[usize::from(index)].path);
            let file = escape(&included.unwrap_or(&self.config).to_string_lossy());
            writeln!(out, "{file}:{line}:{column}: {}", escape(message))?;
        }
        answer.write_text(out)?;
        writeln!(out)
    }
}
