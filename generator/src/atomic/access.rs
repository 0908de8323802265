//! Who may read and write a file that replaces another.

use std::fs::{File, Metadata};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// A `private` file is for its owner alone. Any other has the usual permissions.
#[cfg(unix)]
pub fn create_new(path: &Path, private: bool) -> io::Result<File> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(if private { 0o600 } else { 0o666 })
        .open(path)
}

#[cfg(not(unix))]
pub fn create_new(path: &Path, _private: bool) -> io::Result<File> {
    File::create_new(path)
}

/// Gives `file` the group, the owner and the mode of `old`.
#[cfg(unix)]
pub fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    let new = file.metadata()?;
    let mut mode = old.mode() & 0o777;
    // Only its members may choose a group. What the old one was granted is not for another.
    if new.gid() != old.gid() && fchown(file, None, Some(old.gid())).is_err() {
        mode = (mode & 0o707) | ((mode & 0o007) << 3);
    }
    // A file system without modes refuses to set any.
    if new.mode() & 0o777 != mode {
        file.set_permissions(PermissionsExt::from_mode(mode))?;
    }
    // Only the superuser may give a file away. Others come to own what they replace.
    if new.uid() != old.uid() {
        let _ = fchown(file, Some(old.uid()), None);
    }
    Ok(())
}

#[cfg(not(unix))]
pub fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    file.set_permissions(old.permissions())
}
