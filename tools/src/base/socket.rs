//! The control socket's file.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

const FILE_NAME: &str = "control.sock";
const BACKLOG: i32 = 64;

pub(crate) fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(FILE_NAME)
}

/// Listens in a data directory whose lock the caller holds, so any socket found there is stale.
pub(crate) fn listen(data_dir: &Path) -> io::Result<UnixListener> {
    match fs::remove_file(path(data_dir)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_address(data_dir, |address| socket.bind(address))?;
    // Nobody can connect before `listen`, and so nobody while the umask sets the mode.
    fs::set_permissions(path(data_dir), Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Connects. `timeout` bounds the wait for a full backlog, and each later read and write.
pub(crate) fn connect(data_dir: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(timeout))?;
    socket.set_read_timeout(Some(timeout))?;
    with_address(data_dir, |address| socket.connect(address))?;
    Ok(socket.into())
}

/// An address holds 107 bytes of path. A longer one is reached through the open directory.
fn with_address(data_dir: &Path, act: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    if let Ok(address) = SockAddr::unix(path(data_dir)) {
        return act(&address);
    }
    let directory = File::open(data_dir)?;
    let descriptor = directory.as_raw_fd();
    act(&SockAddr::unix(format!(
        "/proc/self/fd/{descriptor}/{FILE_NAME}"
    ))?)
}
