//! The command line, with a module for each command.

mod admin;
mod check;
mod completions;
mod demo;
mod dlq;
mod engine_flags;
pub(crate) mod explain;
mod forget_backlog;
mod health;
mod init;
mod latency;
mod man;
mod pause;
mod reload;
mod remote;
mod run;
mod schema;
mod status;
mod store;
mod subscriptions;
mod table;
mod tap;
mod test;
mod top;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Routes messages between brokers by their headers and content.
#[derive(Parser)]
#[command(name = "shardbridge", version)]
#[command(after_help = "To see it work without a broker, run `shardbridge demo`.")]
pub(crate) struct Arguments {
    /// Where state is kept, in place of the config's `bridge.data_dir`
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    data_dir: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a config that takes messages from one URL to another
    Init(init::Init),
    /// Route messages until stopped
    Run(run::Run),
    /// Apply a changed config to the running router
    Reload(reload::Reload),
    /// Show a running router's state: its connections, counts, owners and tokens
    Status(status::Show),
    /// Exit with 0 if the router is ready, and with 1 if not
    Health(health::Ask),
    /// Watch a running router's rates, stalls, latencies and shards
    Top(top::Top),
    /// Stream samples of a route's messages and decisions
    Tap(tap::TapCommand),
    /// Stop a route from taking messages, until `resume` or a restart
    Pause(pause::Pause),
    /// Let a paused route go on
    Resume(pause::Pause),
    /// Export a running router's latencies, as HdrHistogram percentiles or an interval log
    Latency(latency::Latency),
    /// Create, delete and show EMS-style bridges, in a shell or from a pipe
    Admin(admin::Admin),
    /// Report a config's errors and likely mistakes, without connecting
    Check(check::Check),
    /// Show where message lines from stdin would go and why, without connecting
    Explain(explain::Explain),
    /// Run the cases under a config's `tests`, without connecting
    Test(test::Test),
    /// List, show, edit, send again, delete or import dead letters
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    /// Verify, salvage or move the outbox and the dead-letter queue
    #[command(subcommand)]
    Store(store::Store),
    /// List the recorded filters of MQTT sessions, or adopt those of an existing session
    #[command(subcommand)]
    Subscriptions(subscriptions::Subscriptions),
    /// Drop the cluster's record of a stranded backlog whose disk is gone for good
    ForgetBacklog(forget_backlog::ForgetBacklog),
    /// Route generated factory events, with no broker, and show where they went
    Demo(demo::Demo),
    /// Print a JSON Schema of the config, for editors
    Schema,
    /// Print a shell's completion script
    Completions(completions::Completions),
    /// Print the man page
    Man,
}

impl Arguments {
    pub fn execute(self) -> anyhow::Result<()> {
        let data_dir = self.data_dir.as_deref();
        match self.command {
            Command::Init(command) => command.execute(),
            Command::Health(command) => command.execute(data_dir),
            Command::Run(command) => command.execute(data_dir),
            Command::Reload(command) => command.execute(data_dir),
            Command::Status(command) => command.execute(data_dir),
            Command::Top(command) => command.execute(data_dir),
            Command::Tap(command) => command.execute(data_dir),
            Command::Pause(command) => command.execute(data_dir, true),
            Command::Resume(command) => command.execute(data_dir, false),
            Command::Latency(command) => command.execute(data_dir),
            Command::Admin(command) => command.execute(data_dir),
            Command::Check(command) => command.execute(data_dir),
            Command::Explain(command) => command.execute(),
            Command::Test(command) => command.execute(),
            Command::Schema => schema::execute(),
            Command::Completions(command) => command.execute(),
            Command::Man => man::execute(),
            Command::Dlq(command) => command.execute(data_dir),
            Command::Store(command) => command.execute(data_dir),
            Command::Subscriptions(command) => command.execute(data_dir),
            Command::ForgetBacklog(command) => command.execute(data_dir),
            Command::Demo(command) => command.execute(data_dir),
        }
    }
}
