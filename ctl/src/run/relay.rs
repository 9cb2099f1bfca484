//! Carries a command's output to where ours goes, and hands on a copy.
//!
//! Where ours is a terminal the command gets a terminal too, so colour and layout stay as they were. It keeps our
//! standard input and controlling terminal, so keys, Ctrl-C and job control need no relaying at all.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{stderr, stdout};
use rustix::termios::{self, OptionalActions, OutputModes};

const CHUNK_BYTES: usize = 256 * 1024;
/// Less than this in a read is a progress dot or a line, so the command is far from filling its pipe.
const TRICKLE_BYTES: usize = 256;
/// This many reads empty a full pipe or terminal. What comes after them is from a process that was left behind.
const LAST_READS: usize = 64;
/// A terminal passes text on a moment after it was written.
const LAST_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

struct Stream {
    from: OwnedFd,
    to: Option<BorrowedFd<'static>>,
}

pub struct Relay {
    /// Our terminals, each with the command's.
    terminals: Vec<(BorrowedFd<'static>, OwnedFd)>,
    stop: OwnedFd,
    thread: JoinHandle<()>,
}

/// Our end and the command's.
fn channel_like(to: Option<BorrowedFd>) -> io::Result<(OwnedFd, OwnedFd)> {
    let Some((terminal, mut modes)) = to.and_then(|to| Some((to, termios::tcgetattr(to).ok()?))) else {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        _ = fcntl_setpipe_size(&ours, CHUNK_BYTES * 4);
        return Ok((ours, theirs));
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    // The real terminal turns newlines into its own form.
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&ours, termios::tcgetwinsize(terminal)?)?;
    Ok((ours, theirs))
}

fn same_file(a: BorrowedFd, b: BorrowedFd) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    identity(a) == identity(b)
}

impl Relay {
    /// Sets the command's output. `copy` gets each piece with the number of its stream; `shown` passes it on too.
    pub fn attach(
        command: &mut Command,
        shown: bool,
        copy: impl FnMut(usize, &[u8]) + Send + 'static,
    ) -> io::Result<Self> {
        // What goes to one place goes through one channel, which keeps its order.
        let targets = match shown {
            false => vec![None],
            true if same_file(stdout(), stderr()) => vec![Some(stdout())],
            true => vec![Some(stdout()), Some(stderr())],
        };
        let (mut streams, mut ends, mut terminals) = (Vec::new(), Vec::new(), Vec::new());
        for to in targets {
            let (from, end) = channel_like(to)?;
            if let Some(terminal) = to.filter(|to| termios::isatty(to)) {
                terminals.push((terminal, from.try_clone()?));
            }
            streams.push(Some(Stream { from, to }));
            ends.push(end);
        }
        let (out, err) = (ends[0].try_clone()?, ends[ends.len() - 1].try_clone()?);
        let (stopped, stop) = pipe_with(PipeFlags::CLOEXEC)?;
        let thread = std::thread::Builder::new().name("relay".into()).spawn(move || carry(streams, stopped, copy))?;
        command.stdout(out).stderr(err);
        Ok(Self { terminals, stop, thread })
    }

    /// Returns whether the command has a terminal of ours.
    pub fn resize(&self) -> bool {
        for (ours, theirs) in &self.terminals {
            _ = termios::tcgetwinsize(ours).and_then(|size| termios::tcsetwinsize(theirs, size));
        }
        !self.terminals.is_empty()
    }

    /// Passes on what is left, without waiting for a process that the command has left behind.
    pub fn finish(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

fn carry(mut streams: Vec<Option<Stream>>, stopped: OwnedFd, mut copy: impl FnMut(usize, &[u8])) {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut allowance: Option<usize> = None;
    while streams.iter().any(Option::is_some) && allowance != Some(0) {
        let open: Vec<usize> = (0..streams.len()).filter(|index| streams[*index].is_some()).collect();
        let sources = streams
            .iter()
            .flatten()
            .map(|stream| stream.from.as_fd())
            .chain(allowance.is_none().then(|| stopped.as_fd()));
        let mut waited: Vec<PollFd> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        if matches!(retry_on_intr(|| poll(&mut waited, allowance.map(|_| &LAST_WAIT))), Ok(0) | Err(_)) {
            return;
        }
        let ready: Vec<bool> = waited.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready.get(open.len()) == Some(&true) {
            allowance = Some(LAST_READS);
        }
        let mut carried = 0;
        for (index, _) in open.into_iter().zip(ready).filter(|(_, ready)| *ready) {
            let Some(stream) = &streams[index] else { continue };
            let length = retry_on_intr(|| rustix::io::read(&stream.from, &mut buffer)).unwrap_or(0);
            copy(index, &buffer[..length]);
            allowance = allowance.map(|left| left.saturating_sub(1));
            // Closing our end tells the command that its reader has gone.
            if length == 0 || stream.to.is_some_and(|to| write_all(to, &buffer[..length]).is_err()) {
                streams[index] = None;
            }
            carried += length;
        }
        if carried < TRICKLE_BYTES && allowance.is_none() {
            std::thread::sleep(super::GATHER);
        }
    }
}

fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::from_borrowed_fd(to, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
