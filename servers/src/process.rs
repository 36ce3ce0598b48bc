//! Child processes that end with the test.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::Value;

use crate::{Scratch, wait_for, wait_until};

const PRINTED_LINES_MAX: usize = 60;

/// A child process with captured output. Dropping it kills it, and prints its log if the test is failing.
pub struct Process {
    name: String,
    child: Child,
    /// Output goes to files, so a child never blocks on a pipe that the test does not read.
    output: Scratch,
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    /// The exit code, or `None` after death by a signal.
    pub code: Option<i32>,
    /// All of its standard output.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

impl Finished {
    /// Standard output as one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| {
            serde_json::from_str(line)
                .unwrap_or_else(|error| panic!("{error} in the line {line:?}"))
        };
        self.stdout.lines().map(parse).collect()
    }
}

impl Process {
    /// Starts `command`, with its standard input open. `name` stands for it in failures.
    #[track_caller]
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let output = Scratch::create();
        let file = |name| File::create(output.path().join(name)).expect("create an output file");
        command
            .stdin(Stdio::piped())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        let child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!(
                "cannot start {:?}: {error}; tests/run installs the servers",
                command.get_program()
            ),
        };
        Self {
            name: name.to_owned(),
            child,
            output,
        }
    }

    /// Writes to its standard input.
    pub fn write_stdin(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        stdin.write_all(text.as_bytes()).expect("write to stdin");
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.read("stderr")
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not exited yet.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Waits until its standard error contains `text`. Fails at once if it exits without saying so.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        let what = format!("{} to log {text:?}", self.name);
        let outcome = wait_for(&what, || {
            let status = self.status();
            if self.log().contains(text) {
                Some(Ok(()))
            } else {
                status.map(Err)
            }
        });
        if let Err(status) = outcome {
            panic!("waited for {what}, but it ended with {status}");
        }
    }

    /// Sends a signal, unless it has exited: its id may then belong to another process.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// Sends SIGSTOP, and waits until every thread has stopped. SIGCONT resumes it.
    #[track_caller]
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        wait_until(&format!("{} to stop", self.name), || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()));
            (threads.expect("list the threads of a child").flatten())
                .filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok())
                .all(|status| status.contains("State:\tT"))
        });
    }

    /// Makes its writes fail beyond an offset in any file, which stands in for a full disk and needs no root.
    /// `None` lifts the limit. Its log is a file too, so leave room for that.
    pub fn limit_file_size(&mut self, size_bytes: Option<u64>) {
        assert!(self.is_running(), "{} has exited", self.name);
        let inherited = getrlimit(Resource::Fsize);
        let limit = Rlimit {
            current: size_bytes.or(inherited.current),
            ..inherited
        };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit)
            .expect("set a limit of a child");
    }

    /// Closes its standard input and waits for it to exit.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.child.stdin = None;
        let status = wait_for(&format!("{} to exit", self.name), || self.status());
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }

    /// Its resident memory now.
    pub fn resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        let status = status.expect("read the status of a running child");
        let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = field
            .expect("a running child has VmRSS")
            .trim_end_matches("kB");
        kibibytes.trim().parse::<u64>().expect("VmRSS is a number") * 1024
    }

    /// What its file descriptors refer to, such as `anon_inode:[io_uring]`.
    pub fn open_files(&self) -> Vec<String> {
        fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .expect("list the files of a running child")
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .map(|target| target.display().to_string())
            .collect()
    }

    /// Where its output is kept.
    pub(crate) fn output_directory(&self) -> &std::path::Path {
        self.output.path()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a child")
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let state = match self.child.try_wait() {
            Ok(Some(status)) => status.to_string(),
            _ => "still running".to_owned(),
        };
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(PRINTED_LINES_MAX);
            eprintln!(
                "--- log of {} ({state}), from line {} ---",
                self.name,
                skipped + 1
            );
            log.lines()
                .skip(skipped)
                .for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

/// `target/debug` or its like: the test executable is in its `deps`.
pub fn profile_directory() -> std::path::PathBuf {
    let executable = std::env::current_exe().expect("the test executable has a path");
    executable
        .ancestors()
        .nth(2)
        .expect("tests run from a target directory")
        .to_owned()
}
