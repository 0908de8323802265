//! Writes a file whole or not at all.
//!
//! The new contents go into a temporary file beside the destination, which is then renamed. Its
//! name follows from the destination's, and its writer holds a lock on it. So the writers of one
//! file take turns, and a temporary file that nobody holds was left by an interrupted run.

mod access;
#[cfg(test)]
mod tests;

use std::fs::{self, File, Metadata};
use std::hash::Hasher;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use fs4::FileExt;
use same_file::Handle;
use tempfile::NamedTempFile;

/// Around the 16 hexadecimal digits in the name of a temporary file.
const PREFIX: &str = ".kernelgen-";
const SUFFIX: &str = ".tmp";

/// The next contents of a file. Dropping it leaves no trace.
///
/// While it lives, no other `Staged` changes the destination, so that can be read and rewritten.
pub struct Staged {
    file: NamedTempFile,
    destination: PathBuf,
}

impl Staged {
    /// Waits for any other writer of `path`. A symbolic link stays, and what it leads to is written.
    pub fn begin(path: &Path) -> io::Result<Self> {
        let replaces = existing(path)?.is_some();
        let destination = destination(path)?;
        let folder = destination.parent().expect("a destination lies in a folder");
        // A hash, since the name itself may be as long as a name can be.
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(destination.file_name().unwrap_or_default().as_encoded_bytes());
        let file = tempfile::Builder::new()
            .prefix(&format!("{PREFIX}{:016x}{SUFFIX}", hasher.finish()))
            .rand_bytes(0)
            .make_in(folder, |temporary| claim(temporary, replaces))?;
        Ok(Self { file, destination })
    }

    /// Waits until the contents are on the disk, which a file that cannot be made again is worth.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_file().sync_all()
    }

    /// Takes the place, the owner and the permissions of any file at the destination.
    pub fn replace(self) -> io::Result<()> {
        if let Some(old) = existing(&self.destination)? {
            access::inherit(self.file.as_file(), &old)?;
        }
        self.file.persist(&self.destination).map(drop).map_err(|failure| failure.error)
    }

    /// Fails if there is a file at the destination.
    pub fn create(self) -> io::Result<()> {
        self.file.persist_noclobber(&self.destination).map(drop).map_err(|failure| failure.error)
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_file_mut().flush()
    }
}

/// The one path of the file that writing to `path` changes or creates, past every link and `..`.
pub fn destination(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(absent) if absent.kind() == ErrorKind::NotFound => {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(absent);
            };
            // A path that ends in a separator means a folder.
            if !path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()) {
                return Err(absent);
            }
            let folder = fs::canonicalize(Path::new(".").join(folder))?;
            // A circle of links gives another error than `NotFound`, so this ends.
            match fs::read_link(path) {
                Ok(target) => destination(&folder.join(target)),
                Err(_) => Ok(folder.join(name)),
            }
        }
        resolved => resolved,
    }
}

/// Removes the temporary files that interrupted runs left in a folder. One that cannot be removed
/// is in nobody's way until its destination is written, which reports it.
pub fn sweep(folder: &Path) {
    let is_temporary = |name: &str| {
        let digits = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
        digits.is_some_and(|it| it.len() == 16 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_temporary) {
            let _ = remove_abandoned(&entry.path(), |file| Ok(FileExt::try_lock(file)?));
        }
    }
}

/// What is at `path`, which must be a regular file: renaming would replace a device or a pipe,
/// where writing to it was meant.
fn existing(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(metadata) if !metadata.is_file() => Err(not_regular()),
        found => found.map(Some),
    }
}

/// Creates and locks a temporary file. It is always a new one, so that nobody else has it open.
fn claim(temporary: &Path, private: bool) -> io::Result<File> {
    loop {
        match access::create_new(temporary, private) {
            Ok(file) => {
                FileExt::lock(&file)?;
                // Until it was locked, another run could take it for abandoned.
                if is_at(&file, temporary)? {
                    return Ok(file);
                }
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                remove_abandoned(temporary, FileExt::lock).map_err(|error| {
                    io::Error::other(format!("{} is in the way: {error}", temporary.display()))
                })?;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Removes a temporary file if it is still there once `lock` has it.
fn remove_abandoned(temporary: &Path, lock: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let remove = || {
        if !fs::symlink_metadata(temporary)?.is_file() {
            return Err(not_regular());
        }
        // NFS locks a file only if it is open for writing.
        let file = File::options().write(true).open(temporary)?;
        lock(&file)?;
        if is_at(&file, temporary)? { fs::remove_file(temporary) } else { Ok(()) }
    };
    match remove() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    match Handle::from_path(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => Ok(found? == Handle::from_file(file.try_clone()?)?),
    }
}

fn not_regular() -> io::Error {
    io::Error::other("it is not a regular file")
}
